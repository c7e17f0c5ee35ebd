//! Writing parity files. The shards are read once, a stripe at a time, and hashed on the way.

use std::ops::Range;
use std::sync::Arc;

use shardctl_format::erasure;
use shardctl_format::manifest::{Group, Shard};

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::observer::Unobserved;
use crate::base::parallel::{Limit, Pending, look_ahead};
use crate::dataset::parity::stripe_bytes;
use crate::storage::{Context, Store, TreeHash};

/// The stripes that are under way, counted by the bytes of their shards and of their parity.
const AHEAD: Limit = Limit { items: 64, bytes: 64 << 20, slow_start: false };

/// The parity of one range of a group.
struct Stripe {
    parity: Vec<Vec<u8>>,
    /// Of that range of each shard, and then of each parity file.
    hashes: Vec<TreeHash>,
    read_bytes: u64,
}

/// Gives each of `groups` so many parity `files`, and hands it to `stored` when they are durable.
///
/// No file appears unless all shards of its group have their hashes.
pub(crate) fn write_parity(
    context: &Context,
    store: &dyn Store,
    groups: &[Vec<Shard>],
    files: usize,
    mut stored: impl FnMut(Group) -> Result<()>,
) -> Result<()> {
    let ranges = |shards: &[Shard]| {
        let (size, step) = (Group::file_size(shards), stripe_bytes(store, shards.len()));
        (0..size.div_ceil(step)).map(move |number| number * step..size.min((number + 1) * step))
    };
    let started = groups
        .iter()
        .flat_map(|shards| ranges(shards).map(move |range| Ok(start(context, store, shards, files, range))));
    let mut stripes = look_ahead(AHEAD, started);
    for shards in groups {
        let paths = Group::paths(shards, files);
        let create = |path: &String| store.create_as(path, Group::file_size(shards), Arc::new(Unobserved));
        let mut outputs = paths.iter().map(create).collect::<Result<Vec<_>>>()?;
        let mut hashes = vec![TreeHash::default(); shards.len() + files];
        for stripe in stripes.by_ref().take(ranges(shards).count()) {
            let stripe = stripe?.wait().map_err(with_advice)?;
            hashes.iter_mut().zip(stripe.hashes).for_each(|(hash, more)| hash.append(more));
            outputs
                .iter_mut()
                .zip(stripe.parity)
                .try_for_each(|(output, bytes)| output.write(bytes.into()))?;
            context.observer.advance(stripe.read_bytes);
        }
        if let Some((shard, _)) = shards.iter().zip(&hashes).find(|(shard, hash)| shard.hash != hash.finish())
        {
            return Err(with_advice(
                Error::data("the shard does not match its hash").at(store.locate(&shard.file())),
            ));
        }
        outputs.into_iter().zip(&paths).try_for_each(|(output, path)| output.finish(path))?;
        stored(Group {
            shards: shards.clone(),
            hashes: hashes[shards.len()..].iter().map(TreeHash::finish).collect(),
        })?;
    }
    Ok(())
}

/// Starts the work on one stripe, and gives its weight too.
fn start(
    context: &Context,
    store: &dyn Store,
    shards: &[Shard],
    files: usize,
    Range { start, end }: Range<u64>,
) -> (u64, Pending<Stripe>) {
    let fetch =
        |shard: &Shard| (start < shard.size).then(|| store.fetch(&shard.file(), start..end.min(shard.size)));
    let (fetches, file_size) = (Vec::from_iter(shards.iter().map(fetch)), Group::file_size(shards));
    let sizes = Vec::from_iter(shards.iter().map(|shard| shard.size));
    let read_bytes = sizes.iter().map(|size| end.min(*size).saturating_sub(start)).sum();
    let work = async move {
        let (mut data, mut hashes) = (Vec::new(), Vec::new());
        for (fetch, size) in fetches.into_iter().zip(sizes) {
            let bytes = if let Some(fetch) = fetch { fetch.await? } else { Default::default() };
            hashes.push(if start < size {
                TreeHash::of_stretch(&bytes, start, size)
            } else {
                TreeHash::default()
            });
            data.push(bytes);
        }
        let parity = erasure::encode(&data, files, usize::try_from(end - start).unwrap_or_default())?;
        hashes.extend(parity.iter().map(|bytes| TreeHash::of_stretch(bytes, start, file_size)));
        Ok(Stripe { parity, hashes, read_bytes })
    };
    (read_bytes + files as u64 * (end - start), context.pool.spawn(work))
}

fn with_advice(error: Error) -> Error {
    if error.kind() != ErrorKind::Data {
        return error;
    }
    error.with_help(
        "parity is made only from intact shards: run `shardctl verify --repair`, and then this command again; \
        `shardctl protect --parity 0` does without parity",
    )
}
