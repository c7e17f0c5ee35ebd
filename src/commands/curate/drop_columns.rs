//! `remove --columns`: a column's tracks are dropped or written again, so that its values cannot come back.

use shardctl_format::manifest::Snapshot;
use shardctl_format::track::Holds;
use shardctl_format::{Bitmap, Content, Samples};

use super::Curation;
use super::room::Room;
use crate::base::error::{Error, Result};
use crate::base::large;
use crate::dataset::Dataset;
use crate::read::{self, OpenPiece, Wanted};
use crate::write::{NewValues, Patch, Patched};

/// `source` without those of `columns` that it has.
pub(super) fn without(source: &Dataset, columns: &[String], curation: &Curation) -> Result<Snapshot> {
    let (mut snapshot, layout) = (source.start_descendant(Bitmap::default())?, source.outline().layout());
    snapshot.schema.columns.retain(|column| !columns.contains(&column.name));
    if snapshot.schema.columns.is_empty() {
        return Err(Error::usage("a dataset must keep at least one column").at(source.store().locate("")));
    }
    let is_left = Vec::from_iter(
        (0..=snapshot.parts.len())
            .map(|part| snapshot.schema.columns.iter().any(|column| layout.part_of(&column.name) == part)),
    );
    let mut shared = columns.to_vec();
    shared.retain(|name| source.columns().column(name).is_some() && is_left[layout.part_of(name)]);
    if !shared.is_empty() {
        curation
            .context()
            .observer
            .note("other columns were written together with these, so their values are hashed again");
        rewrite(source, &shared, &mut snapshot, curation)?;
    }

    // The parts that are left move up, and the first of them is now the one that lists no columns.
    let mut tracks = snapshot.spans_by_track();
    tracks.retain(|(track, _)| is_left[track.role.part]);
    tracks.iter_mut().for_each(|(track, _)| {
        track.role.part = is_left[..track.role.part].iter().filter(|left| **left).count()
    });
    snapshot.parts.iter_mut().for_each(|part| part.columns.retain(|name| !columns.contains(name)));
    snapshot.extents.retain(|extent| columns.iter().all(|name| *name != *extent.column));
    snapshot.parts.retain(|part| !part.columns.is_empty());
    if !is_left[0] {
        snapshot.content = snapshot.parts.remove(0).content;
    }
    snapshot.set_tracks(tracks);
    snapshot.drop_unused_shards();
    Ok(snapshot)
}

/// Takes `columns` out of the tracks of `snapshot`, whose schema lacks them already, and hashes their parts again.
fn rewrite(source: &Dataset, columns: &[String], snapshot: &mut Snapshot, curation: &Curation) -> Result<()> {
    let (layout, all) = (source.outline().layout(), 0..snapshot.rows());
    let mut new =
        NewValues { rows: snapshot.selected(), values: None, hashes: vec![None; snapshot.parts.len() + 1] };
    curation.context().observer.begin("hashing", None);
    for part in (0..new.hashes.len()).filter(|part| columns.iter().any(|name| layout.part_of(name) == *part))
    {
        let mut left = snapshot.schema.clone();
        left.columns.retain(|column| layout.part_of(&column.name) == part);
        let is_stored =
            snapshot.tracks.iter().any(|track| track.role.part == part && track.role.holds == Holds::Hashes);
        let wanted = Wanted::columns(source.outline(), &left).streamed();
        let hash = move |piece: OpenPiece| {
            let hashes = large::hash(&piece.samples()?.project(|name| left.column(name).is_some()));
            Ok((hashes.map_err(|error| piece.placed(error))?, piece.piece.stored_bytes()))
        };
        let (mut content, mut stored) = (Content::default(), Room::of(curation).queue()?);
        for hashed in read::map_pieces(source, wanted, 0..source.len(), hash) {
            let (hashes, bytes) = hashed?;
            hashes.iter().for_each(|hash| content.push(hash));
            is_stored.then(|| stored.push(&Samples::of_hashes(&hashes))).transpose()?;
            curation.context().observer.advance(bytes);
        }
        snapshot.contents_mut().nth(part).into_iter().for_each(|own| *own = content);
        new.hashes[part] = Some(stored.finish(&Samples::hash_schema()));
    }
    let patch = Patch::plan(source, &Bitmap::of_range(all.clone()), columns, &all)?;
    Patched::apply(vec![patch.write(&new, columns, &snapshot.schema, &curation.destination)?], snapshot);
    Ok(())
}
