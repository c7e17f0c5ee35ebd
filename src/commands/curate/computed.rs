//! Added columns whose values a program computes, which may take days and be cut off.
//!
//! The values wait among the dataset's progress files, and become tracks only when all are there. So the shards
//! do not depend on when the work was saved.

use std::ffi::OsStr;
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use shardctl_format::{Hash, Samples, Schema};

use super::join::Staged;
use super::room::Room;
use super::{CurateOptions, Curation, Target, add_columns};
use crate::base::batch::split_by_size;
use crate::base::error::{Error, Result};
use crate::base::parallel::each_or_error;
use crate::dataset::Dataset;
use crate::storage::{Store, UNFINISHED_FOLDER, unfinished_names};
use crate::write::lost_race;

/// Values are saved at either of these, or when they are an eighth of those that have been.
const MOST_UNSAVED_BYTES: usize = 64 << 20;
const LONGEST_UNSAVED: Duration = Duration::from_secs(60);

/// For the Python package: takes a row of new columns for each sample, in order.
#[doc(hidden)]
pub struct ComputedColumns {
    source: Dataset,
    /// It holds no lock, so that others can read and name meanwhile.
    curation: Curation,
    /// Starts the name of each file. The rest is the numbers of its first sample and of the one after its last.
    prefix: String,
    files: Vec<String>,
    saved: u64,
    saved_at: Instant,
    /// Arrow streams of one batch each, and their rows.
    unsaved: (Vec<u8>, u64),
    schema: Option<Schema>,
}

impl ComputedColumns {
    /// Goes on with the values that were saved under the same `key` for the same samples.
    ///
    /// `source` was opened from `location`. Without a `name` it must be the current version.
    pub fn start(
        source: &Dataset,
        location: &OsStr,
        key: &str,
        name: Option<String>,
        overwrite: bool,
    ) -> Result<Self> {
        let options = CurateOptions::new(source.root(location), Target { name, overwrite });
        let curation = Curation::open_with(options, false, source.context())?;
        curation.refuse_taken_name()?;
        if curation.options.target.name.is_none() && curation.current().id() != source.id() {
            let error = Error::usage(
                "these are not the samples of the current version, which the result would replace",
            );
            return Err(error
                .at(source.store().locate(""))
                .with_help("give the result a name, or open the dataset again"));
        }
        let prefix = format!(
            "{UNFINISHED_FOLDER}/columns-{}-",
            Hash::of(format!("{} {key}", source.id()).as_bytes()).short()
        );
        let mut computed = Self {
            source: source.clone(),
            curation,
            prefix,
            files: Vec::new(),
            saved: 0,
            saved_at: Instant::now(),
            unsaved: Default::default(),
            schema: None,
        };
        for file in unfinished_names(computed.store(), |name| name.starts_with(&computed.prefix))? {
            let end = file
                .strip_prefix(&format!("{}{:020}-", computed.prefix, computed.saved))
                .and_then(|end| end.parse().ok());
            if let Some(end) = end.filter(|end| *end <= source.len()) {
                computed.saved = end;
                computed.files.push(file);
            }
        }
        Ok(computed)
    }

    fn store(&self) -> &dyn Store {
        self.curation.destination.store.as_ref()
    }

    /// The number of the first sample that has no values yet.
    pub fn done(&self) -> u64 {
        self.saved + self.unsaved.1
    }

    /// Adds the values of the next samples.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (samples, schema) = Samples::from_batch(batch)?;
        samples.hash()?;
        add_columns::check(&self.source, &schema)?;
        self.schema = Some(self.schema.as_ref().map_or(Ok(schema.clone()), |known| known.join(&schema))?);
        let mut writer = StreamWriter::try_new(&mut self.unsaved.0, batch.schema_ref())?;
        writer.write(batch).and_then(|()| writer.finish())?;
        self.unsaved.1 += batch.num_rows() as u64;
        let is_due = self.unsaved.0.len() >= MOST_UNSAVED_BYTES || self.saved_at.elapsed() >= LONGEST_UNSAVED;
        if is_due || self.unsaved.1 >= self.saved / 8 { self.save() } else { Ok(()) }
    }

    /// Makes the values so far outlast this process.
    pub fn save(&mut self) -> Result<()> {
        if self.unsaved.1 > 0 {
            let (file, bytes) =
                (format!("{}{:020}-{:020}", self.prefix, self.saved, self.done()), &self.unsaved.0);
            self.store().put(&file, [&Hash::of(bytes).0[..], bytes].concat().into())?;
            self.files.push(file);
            (self.saved, self.saved_at, self.unsaved) = (self.done(), Instant::now(), Default::default());
        }
        Ok(())
    }

    /// Publishes the result, and gives the hash of its manifest.
    pub fn finish(mut self) -> Result<String> {
        self.save()?;
        let mut curation = Curation::open(self.curation.options.clone(), self.source.context())?;
        if curation.options.target.name.is_none() && curation.current().id() != self.source.id() {
            return Err(lost_race(self.store()));
        }
        // Its files may have been compacted or erased meanwhile.
        curation.source = if curation.current().id() == self.source.id() {
            curation.current().clone()
        } else {
            curation.checked(&self.source)?
        };
        let (mut rows, mut joined) =
            (Room::of(&curation).queue()?, self.schema.take().filter(|_| self.files.is_empty()));
        for batch in self.files.iter().flat_map(|file| each_or_error(self.read(file))) {
            for (_, records) in split_by_size(&batch?) {
                let (samples, schema) = Samples::from_batch(&records)?;
                joined = Some(joined.map_or(Ok(schema.clone()), |known| known.join(&schema))?);
                rows.push(&samples)?;
            }
        }
        let staged = Staged::in_order(rows, joined.unwrap_or_default(), &curation)?;
        let all = 0..curation.source.snapshot()?.rows();
        let written =
            add_columns::write(&curation, &staged.join(&curation.source)?, staged.value_columns()?, all)?;
        let hash = curation.publish(add_columns::apply(&curation.source, vec![written])?)?.manifest_hash;
        self.store().delete(&unfinished_names(self.store(), |name| name.starts_with(&self.prefix))?)?;
        Ok(hash.to_string())
    }

    /// The batches in `file`. One that is damaged is deleted, so that the next try computes them again.
    fn read(&self, file: &String) -> Result<Vec<RecordBatch>> {
        let found = self.store().read(file, u64::MAX)?.map(|found| found.bytes).unwrap_or_default();
        let Some((_, mut streams)) =
            found.split_at_checked(32).filter(|(hash, rest)| *hash == Hash::of(rest).0)
        else {
            self.store().delete(std::slice::from_ref(file))?;
            let error = Error::data("saved values are missing or damaged").at(self.store().locate(file));
            return Err(error.with_help("run it again, and they are computed anew"));
        };
        let mut batches = Vec::new();
        while !streams.is_empty() {
            batches.extend(StreamReader::try_new(&mut streams, None)?.collect::<Result<Vec<_>, _>>()?);
        }
        Ok(batches)
    }
}
