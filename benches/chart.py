"""Draws docs/performance.svg from the first table of races in docs/performance.md."""

import html
import math
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).resolve().parent.parent / "docs"
HEADING = "## Beside the fastest peer"
WIDTH, ROW, TOP, LABELS, LEVEL, DOUBLING = 860, 22, 52, 420, 600, 60
AHEAD, BEHIND = "#2a7ab0", "#d9822b"


class Race(NamedTuple):
    job: str
    peer: str
    lead: float


def races() -> list[Race]:
    section = (DOCS / "performance.md").read_text().partition(HEADING)[2].partition("\n## ")[0]
    table = next(part for part in section.split("\n\n") if part.startswith("|"))
    rows = [line.replace("`", "").split("|")[1:-1] for line in table.splitlines() if line.startswith("| ")]
    return [Race(job.strip(), peer.strip(), float(theirs) / float(ours)) for job, ours, peer, theirs, *_ in rows[1:]]


def text(x: float, y: float, content: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{html.escape(content)}</text>'


def place(lead: float) -> float:
    return LEVEL + DOUBLING * math.log2(lead)


def bar(race: Race, top: int) -> list[str]:
    left, right = sorted([LEVEL, place(race.lead)])
    colour = AHEAD if race.lead >= 1 else BEHIND
    return [
        text(LABELS, top + 12, f"{race.job} · {race.peer}", "end"),
        f'<rect x="{left:.0f}" y="{top}" width="{right - left:.1f}" height="{ROW - 7}" fill="{colour}"/>',
        text(right + 5, top + 12, f"{race.lead:.2g}×"),
    ]


def main() -> None:
    found = races()
    height = TOP + ROW * len(found) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif"'
        ' font-size="12">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(WIDTH / 2, 18, "The peer's time over shardctl's: to the right of 1×, shardctl is faster", "middle"),
    ]
    for lead in 0.25, 0.5, 1, 2, 4, 8:
        colour = "#444" if lead == 1 else "#ddd"
        parts.append(f'<path d="M{place(lead):.0f} {TOP - 6}V{height - 6}" stroke="{colour}"/>')
        parts.append(text(place(lead), TOP - 12, f"{lead}×", "middle"))
    for number, race in enumerate(found):
        parts += bar(race, TOP + ROW * number)
    (DOCS / "performance.svg").write_text("\n".join([*parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
