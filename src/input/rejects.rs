//! The file that keeps bad records.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::base::error::{At, Error, Result};

/// Records as they were, one a line, so that they can be fixed and converted.
pub(super) struct RejectsFile {
    path: PathBuf,
    file: File,
}

impl RejectsFile {
    /// Opens the file, and keeps the `length` bytes that an earlier try wrote.
    pub fn open(path: &Path, length: u64) -> Result<Self> {
        let mut file =
            File::options().create(true).write(true).truncate(false).open(path).at(path.display())?;
        let metadata = file.metadata().at(path.display())?;
        if metadata.is_file() {
            if metadata.len() < length {
                let error = Error::usage("the file lacks records that the unfinished run had put there")
                    .at(path.display());
                return Err(error.with_help("run the command again, and it starts afresh"));
            }
            file.set_len(length).and_then(|()| file.seek(SeekFrom::End(0))).at(path.display())?;
        }
        Ok(Self { path: path.into(), file })
    }

    /// Adds `records`, unbuffered: a shard that is recorded as finished may come right after them.
    pub fn write<'a>(&mut self, records: impl Iterator<Item = &'a [u8]>) -> Result<u64> {
        let lines: Vec<u8> = records.flat_map(|record| [record, b"\n"]).collect::<Vec<_>>().concat();
        self.file.write_all(&lines).at(self.path.display())?;
        Ok(lines.len() as u64)
    }
}
