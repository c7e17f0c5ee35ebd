"""The tracks of a manifest, and which of them has a column."""

from dataclasses import dataclass, field

from files import Json, require

REST, HASHES = "rest", "hashes"


@dataclass
class Track:
    part: int
    holds: str | dict[str, str]
    light: bool
    rows: range = range(0)
    spans: list[Json] = field(default_factory=list)

    @property
    def column(self) -> str | None:
        """The column that has this track to itself. None for `REST` and `HASHES`."""
        return self.holds["column"] if isinstance(self.holds, dict) else None


def read_tracks(manifest: Json, place: object) -> list[Track]:
    """The tracks, each with its own spans."""
    implied = {"part": 0, "holds": REST, "light": False, "first": 0, "count": manifest["samples"]}
    spans, tracks = iter(manifest["spans"]), []
    for listed in manifest.get("tracks", [implied] if manifest["samples"] else []):
        rows = range(listed["first"], listed["first"] + listed["count"])
        track, missing = Track(listed["part"], listed["holds"], listed["light"], rows), len(rows)
        while missing > 0 and (span := next(spans, None)):
            track.spans.append(span)
            missing -= span["count"]
        require(missing == 0, place, "the spans do not add up")
        stored_bytes = sum(span["stored_bytes"] for span in track.spans)
        require(stored_bytes == listed.get("stored_bytes", stored_bytes), place, "a track has other stored_bytes")
        tracks.append(track)
    require(next(spans, None) is None, place, "the spans do not add up")
    return tracks


def count_rows(tracks: list[Track], parts: int, place: object) -> int:
    """The number of rows, each of which must lie once in the rest of every part."""
    rows = max((track.rows.stop for track in tracks), default=0)
    for part in range(parts):
        rests = [track.rows for track in tracks if (track.part, track.holds) == (part, REST)]
        starts, ends = [rest.start for rest in rests], [rest.stop for rest in rests]
        require([*starts, rows] == [0, *ends], place, f"the rest of part {part} does not have every row once")
    return rows


def track_of(name: str, part: int, tracks: list[Track]) -> Track:
    """The track that a column of `part` lies in, among the `tracks` of one row."""
    own = [track for track in tracks if track.column == name]
    return (own or [track for track in tracks if (track.part, track.holds) == (part, REST)])[0]
