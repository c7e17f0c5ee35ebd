//! The jobs of all inputs in order, with the next few parts already being read.

use std::sync::{Arc, mpsc};

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::{Decoded, Inputs};
use crate::base::error::{At, Result};
use crate::base::parallel::{BYTES_A_THREAD, Job, LIGHTEST_JOB, Limit, Pool, look_ahead, spawn_alone};

/// Which chunk, of which part, of which input.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(super) struct Address {
    pub input: usize,
    part: usize,
    chunk: usize,
}

type AddressedJobs = Box<dyn Iterator<Item = Result<(Address, Job<Decoded>)>> + Send>;

impl Inputs {
    /// The jobs from `start` on.
    pub(super) fn jobs(&self, start: Address, pool: &Pool) -> AddressedJobs {
        let open_parts = Limit { items: pool.threads() + 1, bytes: u64::MAX, slow_start: false };
        let (inputs, pool) = (self.clone(), pool.clone());
        let parts = (start.input..self.inputs.len()).flat_map(move |input| {
            let (pool, is_scanned) = (pool.clone(), inputs.inputs[input].is_scanned);
            inputs.parts(input, start).into_iter().map(move |jobs| Ok((0, prefetch(&pool, jobs, is_scanned))))
        });
        let started = look_ahead(open_parts, parts);
        // Starting a part cannot fail: its errors come among its jobs.
        Box::new(started.flatten().flatten())
    }

    /// The parts of one input, without what lies before `start`.
    fn parts(&self, input: usize, start: Address) -> Vec<AddressedJobs> {
        let name = &self.inputs[input].name;
        let parts = match (self.inputs[input].open)(&self.options).at(name) {
            Ok(contents) => contents.parts,
            Err(error) => return vec![Box::new(std::iter::once(Err(error)))],
        };
        let first = if input == start.input { start.part } else { 0 };
        let addressed = parts.into_iter().enumerate().skip(first).map(|(part, contents)| {
            let (name, jobs) = (name.clone(), contents.jobs.enumerate());
            let jobs = jobs.map(move |(chunk, job)| Ok((Address { input, part, chunk }, job.at(&name)?)));
            Box::new(jobs.filter(move |job| !matches!(job, Ok((address, _)) if *address < start))) as _
        });
        addressed.collect()
    }
}

/// Makes `jobs` on the pool, since that is work too, as in a Parquet file.
///
/// It gives its thread back whenever it is far enough ahead, so many parts can share a small pool.
/// A part that `is_scanned` sets the pace of all else, and must not queue behind the jobs that it has made.
fn prefetch(pool: &Pool, jobs: AddressedJobs, is_scanned: bool) -> AddressedJobs {
    let most_bytes = u32::try_from(BYTES_A_THREAD).unwrap_or(u32::MAX);
    let (room, (sender, receiver)) = (Arc::new(Semaphore::new(most_bytes as usize)), mpsc::channel());
    let make = async move {
        for job in jobs {
            let (address, job) = job?;
            let bytes = u32::try_from(job.weight.max(LIGHTEST_JOB)).unwrap_or(u32::MAX).min(most_bytes);
            let permit = room.clone().acquire_many_owned(bytes).await;
            if sender.send((address, job, permit)).is_err() {
                break;
            }
            // A huge job takes all the room, and the next is not read until it has been taken.
            drop(room.acquire().await);
        }
        Ok(())
    };
    let making = if is_scanned { spawn_alone("shardctl-scan", make) } else { pool.spawn(make) };
    let made = receiver.into_iter().map(|(address, job, _permit)| Ok((address, job)));
    Box::new(made.chain(std::iter::once(making).filter_map(|making| making.wait().err().map(Err))))
}
