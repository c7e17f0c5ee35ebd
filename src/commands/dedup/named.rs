//! `dedup --name`: the samples that stay, as a selection of the dataset that they are in.

use shardctl_format::Bitmap;

use super::report::Report;
use super::sources::{self, Sources};
use super::{Request, Summary};
use crate::base::error::{Error, Result};
use crate::commands::curate::{CurateOptions, Curated, Curation, Subset, Target};
use crate::storage::Context;
use crate::storage::scratch::sort::Merge;

/// Gives what was published too, unless the gate fails.
pub(crate) fn dedup_as_name(
    request: &mut Request,
    target: Target,
    context: &Context,
) -> Result<(Summary, Option<Curated>)> {
    let one_dataset = || {
        Error::usage("--name needs one dataset as the input")
            .with_help("-o writes a new dataset from any inputs")
    };
    // Nothing is written, so the other columns need not be read.
    request.options.needed = Some(request.rules.on.clone()).filter(|on| !on.is_empty());
    let work = request.work(context);
    sources::refuse_overwriting(request)?;
    let sources = Sources::discover(request, &work)?;
    let (read, [location]) = (sources.again.only_dataset().ok_or_else(one_dataset)?, &request.inputs[..])
    else {
        return Err(one_dataset());
    };
    let curation = Curation::open(
        CurateOptions { dry_run: request.dry_run, ..CurateOptions::new(location, target) },
        context,
    )?;
    // Running it again is no error, and only the result can tell that.
    if let Err(taken) = curation.refuse_taken_name() {
        context.observer.note(&format!("{taken}, so without --overwrite the result must be the same"));
    }
    let mut report = request.report.as_deref().map(Report::create).transpose()?;
    let (removals, summary) = work.decide(&sources, report.as_mut())?;
    report.map_or(Ok(()), Report::finish)?;
    if read.id() != curation.source.id() {
        return Err(sources::changed());
    } else if summary.skipped > 0 {
        return Err(
            Error::data("--name cannot leave out bad records").with_help("-o writes a dataset without them")
        );
    } else if request.fails_gate(&summary) {
        return Ok((summary, None));
    }
    let (mut removals, mut removed) =
        (Merge::<2>::new(&work.work_files, [&removals], work.memory / 4)?, Bitmap::default());
    while let Some([sample, _]) = removals.next()? {
        removed.insert(sample);
    }
    let kept = Subset::of(&curation.source, Bitmap::of_range(0..read.len()).without(&removed))?;
    let curated = curation.publish(kept.snapshot(&curation.source)?)?;
    Ok((summary, Some(curated)))
}
