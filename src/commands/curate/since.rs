//! The samples that were appended after an earlier version.

use shardctl_format::Bitmap;
use shardctl_format::manifest::Ancestor;

use super::Subset;
use crate::base::error::{Error, ErrorKind, Result};
use crate::dataset::location::Suffix;
use crate::dataset::{Dataset, versions};

/// Those samples of `dataset` that were appended after `version`, which is what may follow an `@`.
pub(super) fn since(dataset: &Dataset, version: &str) -> Result<Subset> {
    let (dataset, place) = (dataset.for_scanning(), dataset.store().locate(""));
    let suffix = Suffix::parse(version).ok_or_else(|| {
        Error::usage(format!("{version:?} is not the number, the hash or the name of a version"))
    })?;
    let earlier = dataset.at(versions::load(dataset.store().as_ref(), Some(&suffix))?);
    if let Some(appended) = appended(&dataset, &earlier)? {
        return Ok(appended);
    }
    if let Some((whole, removed)) = chosen_from(&dataset)?
        && appended(&whole, &earlier)?.is_some()
    {
        let old = earlier.len() - removed.count(&(0..earlier.len()));
        return Subset::of(&dataset, Bitmap::of_range(old..dataset.len()));
    }
    let cause = format!("version {} was not made from @{version} by appending alone", dataset.version());
    let help = "no sample or column may be removed, changed or overwritten between the two; `shardctl diff` compares them";
    Err(Error::usage(cause).at(place).with_help(help))
}

/// What `later` has beyond `earlier`, if nothing else has changed.
///
/// The digests decide, since compacting and uploading move the samples that stay the same into other shards.
fn appended(later: &Dataset, earlier: &Dataset) -> Result<Option<Subset>> {
    let (new, old) = (later.snapshot()?, earlier.snapshot()?);
    // Curating adds an ancestor. The digests would not show it if it touched only appended samples.
    let was_curated = new.ancestors.first().is_some_and(|latest| Some(latest) != old.ancestors.first());
    let has_same_parts =
        new.parts.iter().map(|part| &part.columns).eq(old.parts.iter().map(|part| &part.columns));
    if later.id() == earlier.id() {
        return Ok(Some(Subset::empty(later)));
    } else if was_curated || !has_same_parts || later.len() <= earlier.len() {
        return Ok(None);
    }
    let tail = Subset::of(later, Bitmap::of_range(earlier.len()..later.len()))?;
    let joined = old.contents().copied().zip(tail.contents()).map(|(mut content, more)| {
        content.append(more);
        content
    });
    Ok(joined.eq(new.contents().copied()).then_some(tail))
}

/// For a name or a selection in memory: the version that it was made from, and the samples that it lacks of that.
fn chosen_from(dataset: &Dataset) -> Result<Option<(Dataset, Bitmap)>> {
    let (history, ancestors) = (dataset.manifest().history(), &dataset.snapshot()?.ancestors);
    if history.parent.is_some() || ancestors.is_empty() {
        return Ok(None);
    }
    let whole = match versions::load(dataset.store().as_ref(), Some(&Suffix::Number(history.version))) {
        Err(error) if error.kind() == ErrorKind::Usage => {
            let cause = format!(
                "these samples were chosen from version {}, which is no longer kept",
                history.version
            );
            return Err(Error::usage(cause).at(dataset.store().locate("")));
        }
        loaded => dataset.at(loaded?),
    };
    Ok(Ancestor::find(ancestors, whole.manifest().id()).map(|ancestor| (whole, ancestor.removed)))
}
