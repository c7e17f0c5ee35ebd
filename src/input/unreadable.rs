//! Formats that hold many records and cannot be read, so that they are not taken for text or for one sample.

use crate::base::error::Error;

const TO_PARQUET: &str = "write its rows out as Parquet with a tool that reads it";
const UNPACK: &str = "unpack it";
const TO_CSV: &str = "save the sheet as CSV";

pub(super) struct Unreadable {
    pub what: &'static str,
    /// Whether a file of it is never meant as one sample.
    pub is_rows: bool,
    extensions: &'static [&'static str],
    /// How its files start.
    mark: Option<&'static [u8]>,
    advice: &'static str,
}

const fn rows(
    what: &'static str,
    extensions: &'static [&'static str],
    mark: Option<&'static [u8]>,
) -> Unreadable {
    Unreadable { what, is_rows: true, extensions, mark, advice: TO_PARQUET }
}

const fn container(
    what: &'static str,
    extensions: &'static [&'static str],
    mark: &'static [u8],
    advice: &'static str,
) -> Unreadable {
    Unreadable { what, is_rows: false, extensions, mark: Some(mark), advice }
}

const ALL: &[Unreadable] = &[
    rows("an ORC table", &["orc"], Some(b"ORC")),
    rows("an Avro table", &["avro"], Some(b"Obj\x01")),
    rows("a Hadoop SequenceFile", &["sequencefile"], Some(b"SEQ\x06")),
    rows("a Vortex table", &["vortex"], Some(b"VTXF")),
    rows("a Lance table", &["lance"], None),
    rows("an ArrayRecord file", &["array_record", "arrayrecord", "riegeli"], None),
    rows("an FFCV dataset", &["beton"], None),
    container("an HDF5 file", &["h5", "hdf5"], b"\x89HDF\r\n", TO_PARQUET),
    container("a SQLite database", &["sqlite", "sqlite3"], b"SQLite format 3\0", TO_PARQUET),
    container("a RecordIO file", &["rec"], b"\x0a\x23\xd7\xce", TO_PARQUET),
    container(
        "a zip archive or a workbook",
        &["zip", "xlsx", "ods"],
        b"PK\x03\x04",
        "name a zip archive itself as the input, with the extension .zip, or save the sheet as CSV",
    ),
    container("a workbook", &["xls"], b"\xd0\xcf\x11\xe0", TO_CSV),
    container("a 7z archive", &["7z"], b"7z\xbc\xaf", UNPACK),
];

impl Unreadable {
    pub fn error(&self) -> Error {
        let error = Error::data(format!("the file is {}, which cannot be read", self.what));
        error.with_help(format!("{}; --format files makes one sample of each file", self.advice))
    }
}

/// `name` is in lower case.
pub(super) fn by_name(name: &str) -> Option<&'static Unreadable> {
    let extension = super::Format::without_compression(name).rsplit_once('.')?.1.split('-').next()?;
    ALL.iter().find(|format| format.extensions.contains(&extension))
}

pub(super) fn by_mark(head: &[u8]) -> Option<&'static Unreadable> {
    let found = ALL.iter().find(|format| format.mark.is_some_and(|mark| head.starts_with(mark)))?;
    // Text can start with `ORC` too.
    (!found.is_rows || head.iter().take(64).any(|byte| *byte < b'\t')).then_some(found)
}

/// Which tool keeps the file elsewhere, if `head` is only its pointer to it.
pub(super) fn pointer(head: &[u8]) -> Option<Error> {
    let (what, help) = match head {
        _ if head.starts_with(b"version https://git-lfs") => ("a Git LFS pointer", "run `git lfs pull`"),
        _ if head.starts_with(b"/annex/objects/") => ("a git-annex pointer", "run `git annex get`"),
        _ => return None,
    };
    Some(Error::data(format!("the file is {what}, and not what it stands for")).with_help(help))
}
