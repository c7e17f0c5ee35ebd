//! Zip and tar archives as folders. Nothing is extracted, so a member's name is only ever text.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::sync::Arc;

use flate2::CrcReader;
use rawzip::{CompressionMethod, ReaderAt, ZipLocator};

use super::{Finder, Listing};
use crate::base::error::{At, Error, Result};
use crate::base::text::{listed, size};
use crate::input::compression::{Codec, unpack};
use crate::input::file::Reader;
use crate::input::source::{Source, Stream, cut_short};
use crate::input::webdataset::members;
use crate::input::{Format, InputOptions};

/// Any archive may expand to this size, however small it is.
const HARMLESS_BYTES: u64 = 256 << 20;
/// It pays to jump over a member of a tar archive from this size on, and not to read through it.
const JUMP_BYTES: u64 = 128 << 10;

/// Where a file lies in its archive.
#[derive(Clone)]
pub(super) struct Member {
    stored: Range<u64>,
    codec: Option<Codec>,
    /// The CRC-32 of its content. Tar has none.
    checksum: Option<u32>,
}

impl Member {
    /// Its content, which has `size` bytes.
    pub fn source(&self, archive: &Source, name: &str, size: u64) -> Source {
        let stored = archive.slice(name, self.stored.clone());
        let Self { codec, checksum: Some(checksum), .. } = *self else { return stored };
        stored.with_transform(move |stored| {
            let content = match codec {
                Some(codec) => codec.decompress(stored)?,
                None => stored,
            };
            Ok(Box::new(Checked { content: CrcReader::new(content), left: size, checksum }))
        })
    }
}

/// A member of a zip archive, which fails unless it has the size and the checksum that the archive states.
struct Checked {
    content: CrcReader<Stream>,
    left: u64,
    checksum: u32,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let damaged = |how| Error::data(format!("the member of the zip archive is damaged: {how}")).into();
        let read = self.content.read(buffer)?;
        let Some(left) = self.left.checked_sub(read as u64) else {
            return Err(damaged("it is longer than the archive says"));
        };
        self.left = left;
        if left == 0 && self.content.crc().sum() != self.checksum {
            Err(damaged("its checksum is wrong"))
        } else if read == 0 && left > 0 && !buffer.is_empty() {
            Err(damaged("it is shorter than the archive says"))
        } else {
            Ok(read)
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Zip,
    Tar,
}

impl Kind {
    /// Many formats are archives inside, such as workbooks and checkpoints, so the name has to say so too.
    pub fn by_name(path: &Path) -> Option<Self> {
        match path.extension() {
            Some(extension) if extension.eq_ignore_ascii_case("zip") => Some(Self::Zip),
            _ => {
                (Format::from_name(&path.to_string_lossy()) == Some(Format::Webdataset)).then_some(Self::Tar)
            }
        }
    }

    pub fn by_content(source: &Source) -> Result<Option<Self>> {
        let (_, head) = unpack(source.clone())?;
        Ok(if is_zip(&head) { Some(Self::Zip) } else { members::starts(&head).then_some(Self::Tar) })
    }
}

pub(in crate::input) fn is_zip(head: &[u8]) -> bool {
    head.starts_with(b"PK\x03\x04") || head.starts_with(b"PK\x05\x06")
}

/// The files of an archive in their stored order, and the names of its links and devices.
#[derive(Default)]
struct Members {
    files: Vec<(Box<Path>, u64, Member)>,
    others: Vec<Box<Path>>,
}

impl Members {
    fn add(&mut self, name: &[u8], file: Option<(u64, Member)>, options: &InputOptions) {
        // Old archives have their names in the encoding of the machine that made them.
        let decoded = options
            .encoding
            .filter(|_| str::from_utf8(name).is_err())
            .map(|encoding| encoding.decode(name).0);
        let name = decoded.as_ref().map_or(name, |name| name.as_bytes());
        let steps = Path::new(OsStr::from_bytes(name)).components().filter(|step| *step != Component::CurDir);
        let path = std::path::PathBuf::from_iter(steps).into_boxed_path();
        match file {
            Some((size, member)) => self.files.push((path, size, member)),
            None => self.others.push(path),
        }
    }
}

/// The folder that `source` stands for, and what to warn of.
pub(super) fn open(source: Source, kind: Kind, options: &InputOptions) -> Result<(Listing, Vec<String>)> {
    let (name, fingerprint) = (source.name.clone(), source.fingerprint);
    let (stored, ratio) = (source.stored_size.unwrap_or_default(), options.media.max_expansion);
    let limit = stored.saturating_mul(ratio).max(HARMLESS_BYTES);
    let too_large = || {
        let cause = format!("the archive expands to more than {ratio} times its size of {}", size(stored));
        Error::data(cause).at(&name).with_help("if you trust it, --max-expansion raises the limit")
    };
    let (mut archive, _) = unpack(source)?;
    if archive.size().is_none() {
        archive = archive.with_transform(move |stream| Ok(Box::new(stream.take(limit.saturating_add(1)))));
    }
    let mut archive = archive.local_copy()?;
    archive.fingerprint = fingerprint;
    if archive.size() > Some(limit.max(stored)) {
        return Err(too_large());
    }
    let Members { files, others } = match kind {
        Kind::Zip => zip_members(&archive, options),
        Kind::Tar => tar_members(&archive, options),
    }
    .at(&name)?;
    // No member can give more than it states, so this holds also where members overlap.
    if files.iter().fold(0u64, |sum, (_, size, _)| sum.saturating_add(*size)) > limit.max(stored) {
        return Err(too_large());
    }
    let (listing, repeated) = Listing::of_archive(archive, files);
    let warning = |what: &str, paths: &[Box<Path>]| {
        (!paths.is_empty()).then(|| format!("{what}: {}", listed(paths.iter().map(|path| path.display()))))
    };
    let warnings = [
        warning("passed over the members that are links or devices", &others),
        warning("the archive has these names more than once, and only the last of each is read", &repeated),
    ];
    Ok((listing, warnings.into_iter().flatten().collect()))
}

struct ZipBytes<'a>(&'a Source);

impl ReaderAt for ZipBytes<'_> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let size = self.0.size().unwrap_or_default();
        let bytes = self.0.read_at(offset.min(size)..offset.saturating_add(buffer.len() as u64).min(size))?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }
}

fn zip_error(error: rawzip::Error) -> Error {
    let damaged = Error::data(format!("the zip archive is damaged: {error}"));
    match error.into_kind() {
        rawzip::ErrorKind::MissingEndOfCentralDirectory => cut_short("without zip's list of members"),
        rawzip::ErrorKind::IO(error) if error.kind() != io::ErrorKind::UnexpectedEof => error.into(),
        _ => damaged,
    }
}

fn zip_members(source: &Source, options: &InputOptions) -> Result<Members> {
    let (mut buffer, size) =
        (vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE], source.size().unwrap_or_default());
    let archive = ZipLocator::new().locate_in_reader(ZipBytes(source), &mut buffer, size);
    let archive = archive.map_err(|(_, error)| zip_error(error))?;
    let (mut members, mut entries, mut count) = (Members::default(), archive.entries(&mut buffer), 0);
    while let Some(entry) = entries.next_entry().map_err(zip_error)? {
        count += 1;
        let mut name = entry.file_path().as_bytes().to_vec();
        // Some Windows tools write their own separator. In other encodings that byte may be half a character.
        if str::from_utf8(&name).is_ok() {
            name.iter_mut().filter(|byte| **byte == b'\\').for_each(|byte| *byte = b'/');
        }
        if name.ends_with(b"/") {
            continue;
        } else if entry.mode().is_symlink() {
            members.add(&name, None, options);
            continue;
        }
        let unreadable = |how: String| {
            Error::data(format!(
                "the member `{}` is {how}, which cannot be read",
                String::from_utf8_lossy(&name)
            ))
            .with_help("unpack the archive")
        };
        let codec = match entry.compression_method() {
            _ if entry.flags().is_encrypted() => return Err(unreadable("encrypted".into())),
            CompressionMethod::STORE => None,
            CompressionMethod::DEFLATE => Some(Codec::Deflate),
            CompressionMethod::BZIP2 => Some(Codec::Bzip2),
            CompressionMethod::ZSTD => Some(Codec::Zstd),
            CompressionMethod::XZ => Some(Codec::Xz),
            other => return Err(unreadable(format!("compressed by method {other}"))),
        };
        let (start, end) = archive.get_entry(entry.wayfinder()).map_err(zip_error)?.compressed_data_range();
        if end > size {
            return Err(cut_short(format!("before byte {end}")));
        }
        let member = Member { stored: start..end, codec, checksum: Some(entry.crc32()) };
        members.add(&name, Some((entry.uncompressed_size_hint(), member)), options);
    }
    // Writers without Zip64 let a count of more than 16 bits wrap around, so only too few members are damage.
    if count < archive.entries_hint() {
        return Err(Error::data("the zip archive is damaged: it has fewer members than it says"));
    }
    Ok(members)
}

fn tar_members(source: &Source, options: &InputOptions) -> Result<Members> {
    let (mut found, mut reader) =
        (Members::default(), Reader::of(source.clone(), Arc::default(), Arc::default())?);
    while let Some(members::Member { name, size, is_file }) = members::next(&mut reader)? {
        let stored = reader.position..reader.position.saturating_add(size);
        if size < JUMP_BYTES {
            members::skip_content(&mut reader, size)?;
        } else {
            reader.jump(size.saturating_add(members::padding(size)), members::MEMBER)?;
        }
        found.add(&name, is_file.then_some((size, Member { stored, codec: None, checksum: None })), options);
    }
    Ok(found)
}

/// The members of a zip archive that is a format of its own, in the order of their names.
pub(in crate::input) fn zip_sources(source: Source, options: &InputOptions) -> Result<Vec<(String, Source)>> {
    let source = if source.is_pipe() { source.seekable()? } else { source };
    let (listing, _) = open(source, Kind::Zip, options)?;
    Ok(listing.files.iter().map(|file| (file.path.display().to_string(), listing.source(file))).collect())
}

impl Finder<'_> {
    /// The files of `listing` as archives, if each is one and the options let it stand for a folder.
    pub(super) fn archives(&self, listing: &Listing) -> Result<Option<Vec<(Source, Kind)>>> {
        // Unless an option says otherwise, a tar archive is a WebDataset.
        let opens_tar = self.options.format.is_some_and(|format| format != Format::Webdataset)
            || self.options.media.group_by_stem
            || self.options.media.path_pattern.is_some();
        let kinds = listing
            .files
            .iter()
            .map(|file| Kind::by_name(&file.path).filter(|kind| *kind == Kind::Zip || opens_tar));
        let Some(kinds) = kinds.collect::<Option<Vec<_>>>().filter(|_| !listing.is_archive()) else {
            return Ok(None);
        };
        let check = |(file, kind)| {
            let source = listing.source(file);
            Ok((Kind::by_content(&source)? == Some(kind)).then_some((source, kind)))
        };
        listing.files.iter().zip(kinds).map(check).collect()
    }

    pub(super) fn open_archive(&self, source: Source, kind: Kind) -> Result<Listing> {
        let (listing, warnings) = open(source, kind, self.options)?;
        self.warn(&listing, warnings).map(|()| listing)
    }

    pub(super) fn add_archives(&mut self, archives: Vec<(Source, Kind)>) -> Result<()> {
        for (source, kind) in archives {
            if self.options.format == Some(Format::Files) {
                let note = "is read as a folder; if its own folder is the input, it is one sample";
                self.context.observer.note(&format!("{} {note}", source.name));
            }
            self.add_folder(self.open_archive(source, kind)?)?;
        }
        Ok(())
    }
}
