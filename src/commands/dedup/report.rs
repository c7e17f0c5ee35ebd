//! What was removed and why: in sum, and one by one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use tempfile::TempPath;

use super::Work;
use super::pair::{Likeness, Relation};
use crate::base::error::{At, Error, Result};
use crate::storage::scratch::sort::{Merge, Sorter};
use crate::storage::scratch::work_files::WorkFiles;

const SHOWN_CLUSTERS: usize = 5;
const SHOWN_EXAMPLES: usize = 3;

/// A line of the report. The inputs are numbered from 0, and so are the samples of `--against`.
#[derive(Clone, Serialize)]
pub(crate) struct Removal {
    pub removed: u64,
    pub kept: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<u64>,
    #[serde(flatten)]
    pub likeness: Likeness,
    /// The first run of words that it shares with the reference.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub words: String,
}

/// A line of the report: the bytes `start..end` were cut out of the text of sample `cut`.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Cut {
    pub cut: u64,
    pub start: u64,
    pub end: u64,
    /// The sample, and the byte in it, at which the beginning of the passage occurs earlier.
    pub first: u64,
    pub first_start: u64,
}

#[derive(Serialize)]
pub(crate) struct CutExample {
    #[serde(flatten)]
    pub cut: Cut,
    /// The start of what was cut.
    #[serde(skip)]
    pub excerpt: Option<String>,
}

/// What `--passages` did.
#[derive(Default, Serialize)]
pub(crate) struct Cuts {
    pub cuts: u64,
    pub bytes: u64,
    /// The samples that stay with a shorter text.
    pub shortened: u64,
    /// The samples that were removed because nothing was left of their text.
    pub emptied: u64,
    pub examples: Vec<CutExample>,
}

#[derive(Serialize)]
pub(crate) struct Example {
    #[serde(flatten)]
    pub removal: Removal,
    /// The start of what was compared: of the removed sample, and of the other.
    #[serde(skip)]
    pub excerpts: [Option<String>; 2],
}

/// The removals whose similarity is at least `from`, and less than that of the next bar.
#[derive(Serialize)]
pub(crate) struct Bar {
    pub from: f64,
    pub removed: u64,
}

/// A survivor, and how many duplicates of it were removed.
#[derive(Serialize)]
pub(crate) struct Cluster {
    pub kept: u64,
    pub removed: u64,
}

/// How many samples `--against` has, and how many of them could be looked for.
#[derive(Serialize)]
pub(crate) struct Against {
    pub samples: u64,
    pub usable: u64,
    pub blank: u64,
    /// Those that can only match a whole value, although `--near` or `--ngram` looks inside values.
    pub too_short: u64,
}

#[derive(Default, Serialize)]
pub(crate) struct Summary {
    pub samples: u64,
    pub kept: u64,
    pub removed: u64,
    /// Of the removed, those that occur in `--against`.
    pub leaked: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<Against>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passages: Option<Cuts>,
    /// The bad records that were left out.
    pub skipped: u64,
    pub bytes: u64,
    pub saved_bytes: u64,
    pub histogram: Vec<Bar>,
    pub clusters: Vec<Cluster>,
    pub examples: Vec<Example>,
}

impl Summary {
    pub fn removed_fraction(&self) -> f64 {
        self.removed as f64 / self.samples.max(1) as f64
    }
}

/// The file of `--report`. It takes its name when it is complete.
pub(super) struct Report {
    path: PathBuf,
    file: BufWriter<File>,
    /// Absent for a pipe, a device or a link, which are written in place.
    temporary: Option<TempPath>,
}

impl Report {
    pub fn create(path: &Path) -> Result<Self> {
        let (file, temporary) = if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            (File::create(path).at(path.display())?, None)
        } else {
            let folder = Path::new(".").join(path.parent().unwrap_or(path));
            let file =
                tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
            let (file, temporary) = file.map_err(Error::environment).at(path.display())?.into_parts();
            (file, Some(temporary))
        };
        Ok(Self { path: path.into(), file: BufWriter::new(file), temporary })
    }

    fn write(&mut self, line: &impl Serialize) -> Result<()> {
        let written = serde_json::to_writer(&mut self.file, line).map_err(std::io::Error::from);
        written.and_then(|()| self.file.write_all(b"\n")).at(self.path.display())
    }

    pub fn finish(self) -> Result<()> {
        let Some(temporary) = self.temporary else { return Ok(()) };
        temporary.persist(&self.path).map_err(|failure| failure.error).at(self.path.display())
    }
}

/// Sums up the samples as they are kept or removed.
pub(super) struct Tally<'a> {
    summary: Summary,
    report: Option<&'a mut Report>,
    bars: BTreeMap<u64, u64>,
    /// The first removals of samples that differ from their survivors, and of those that do not.
    examples: [Vec<Removal>; 2],
    /// Records of a survivor and a removed sample.
    survivors: Sorter<2>,
    /// The latest sample that was shortened.
    last_cut: Option<u64>,
    work_files: WorkFiles,
}

impl<'a> Tally<'a> {
    pub fn new(work: &Work, report: Option<&'a mut Report>) -> Result<Self> {
        let work_files = WorkFiles::private(&work.scratch);
        let sorter = Sorter::new(&work_files, 1, work.memory / 4, &work.context.pool)?;
        let passages = work.rules.passages.as_ref().map(|_| Cuts::default());
        let (summary, (bars, examples)) = (Summary { passages, ..Summary::default() }, Default::default());
        Ok(Self { summary, report, bars, examples, survivors: sorter, last_cut: None, work_files })
    }

    pub fn count(&mut self, size: u64) {
        self.summary.samples += 1;
        self.summary.bytes += size;
    }

    pub fn remove(&mut self, removal: Removal, size: u64) -> Result<()> {
        self.summary.removed += 1;
        self.summary.saved_bytes += size;
        *self.bars.entry(removal.likeness.similarity.twentieth()).or_default() += 1;
        let examples = &mut self.examples[usize::from(removal.likeness.relation == Relation::Identical)];
        if examples.len() < SHOWN_EXAMPLES {
            examples.push(removal.clone());
        }
        match removal.kept {
            Some(kept) => self.survivors.push([kept, removal.removed])?,
            None if removal.against.is_some() => self.summary.leaked += 1,
            None => self.summary.passages.get_or_insert_default().emptied += 1,
        }
        self.report.as_mut().map_or(Ok(()), |report| report.write(&removal))
    }

    /// Counts a cut. One that takes the whole text is followed by the sample's removal, which has its bytes.
    pub fn cut(&mut self, cut: Cut, is_whole_text: bool) -> Result<()> {
        let cuts = self.summary.passages.get_or_insert_default();
        cuts.cuts += 1;
        cuts.bytes += cut.end - cut.start;
        if !is_whole_text {
            self.summary.saved_bytes += cut.end - cut.start;
            cuts.shortened += u64::from(self.last_cut.replace(cut.cut) != Some(cut.cut));
        }
        if cuts.examples.len() < SHOWN_EXAMPLES {
            cuts.examples.push(CutExample { cut, excerpt: None });
        }
        self.report.as_mut().map_or(Ok(()), |report| report.write(&cut))
    }

    pub fn finish(self, work: &Work) -> Result<Summary> {
        if let Some(report) = self.report {
            report.file.flush().at(report.path.display())?;
        }
        let mut survivors = Merge::<2>::new(&self.work_files, [&self.survivors.finish()?], work.memory / 4)?;
        let mut clusters = Vec::new();
        while let Some(kept) = survivors.peek() {
            let mut removed = 0;
            while survivors.next_of(kept)?.is_some() {
                removed += 1;
            }
            clusters.push(Cluster { kept, removed });
            clusters.sort_by_key(|cluster| Reverse(cluster.removed));
            clusters.truncate(SHOWN_CLUSTERS);
        }
        let bar = |(twentieth, removed)| Bar { from: twentieth as f64 / 20.0, removed };
        let example = |removal| Example { removal, excerpts: [None, None] };
        Ok(Summary {
            kept: self.summary.samples - self.summary.removed,
            histogram: self.bars.into_iter().map(bar).collect(),
            clusters,
            examples: self.examples.into_iter().flatten().take(SHOWN_EXAMPLES).map(example).collect(),
            ..self.summary
        })
    }
}
