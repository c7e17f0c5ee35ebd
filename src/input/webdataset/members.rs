//! The members of a tar archive. Nothing is ever extracted, so a name is only text.

use tar::{EntryType, Header, PaxExtensions};

use crate::base::error::{Error, Result};
use crate::input::blob::{self, Blob, Origin, Purpose};
use crate::input::file::Reader;
use crate::input::source::cut_short;

const BLOCK: usize = 512;
/// Far more than a long name and its attributes need.
const LARGEST_EXTENSION: u64 = 1 << 20;
pub const MEMBER: &str = "a member of the tar archive";

pub struct Member {
    pub name: Vec<u8>,
    pub size: u64,
    /// Whether it has content of its own, which a link has not.
    pub is_file: bool,
}

/// Whether `head` starts with a tar header.
pub fn starts(head: &[u8]) -> bool {
    head.first_chunk().is_some_and(is_header)
}

fn is_header(block: &[u8; BLOCK]) -> bool {
    let sum = |bytes: &[u8]| bytes.iter().map(|byte| u32::from(*byte)).sum::<u32>();
    // The sum counts its own field as spaces.
    let expected = sum(block) - sum(&block[148..156]) + sum(&[b' '; 8]);
    Header::from_byte_slice(block).cksum().is_ok_and(|stated| stated == expected)
}

/// The next member that is not a folder. [`load_content`] or [`skip_content`] must follow.
pub fn next(reader: &mut Reader) -> Result<Option<Member>> {
    let (mut name, mut size, mut after_end_mark) = (None, None, false);
    loop {
        // Reading on past an end mark finds archives that were concatenated, and checks a gzip trailer.
        if reader.at_end()? {
            return if after_end_mark { Ok(None) } else { Err(cut_short("without tar's end mark")) };
        }
        let (start, block) = (reader.position, reader.array::<BLOCK>("a tar header")?);
        after_end_mark = block == [0; BLOCK];
        if after_end_mark {
            continue;
        } else if !is_header(&block) {
            return Err(Error::data(format!(
                "the archive is damaged: there is no tar header at byte {start}"
            )));
        }
        let header = Header::from_byte_slice(&block);
        let (kind, own_size) = (header.entry_type(), header.entry_size()?);
        if kind.is_gnu_longname() || kind.is_pax_local_extensions() {
            if own_size > LARGEST_EXTENSION {
                return Err(Error::data(format!("the tar header at byte {start} declares a huge name")));
            }
            let mut content = Vec::new();
            reader.append(own_size, &mut content, MEMBER)?;
            reader.skip(padding(own_size), MEMBER)?;
            if kind.is_gnu_longname() {
                name = content.split(|byte| *byte == 0).next().map(<[u8]>::to_vec);
                continue;
            }
            for extension in PaxExtensions::new(&content) {
                // Extended attributes may hold line feeds, which this parser takes for damage.
                let Ok(extension) = extension else { continue };
                match extension.key_bytes() {
                    b"path" => name = Some(extension.value_bytes().to_vec()),
                    b"size" => size = extension.value().ok().and_then(|size| size.parse().ok()),
                    key if key.starts_with(b"GNU.sparse.") => return Err(sparse(start)),
                    _ => {}
                }
            }
            continue;
        }
        match kind {
            EntryType::GNUSparse => return Err(sparse(start)),
            EntryType::GNULongLink | EntryType::XGlobalHeader => skip_content(reader, own_size)?,
            EntryType::Directory => (name, size) = (None, None),
            _ => {
                let name = name.unwrap_or_else(|| header.path_bytes().into_owned());
                let is_file = kind.is_file() || kind.is_contiguous();
                return Ok(Some(Member { name, size: size.unwrap_or(own_size), is_file }));
            }
        }
    }
}

fn sparse(start: u64) -> Error {
    Error::data(format!("the member at byte {start} is a sparse file, which is not supported"))
        .with_help("pack the archive again without --sparse")
}

pub fn load_content(reader: &mut Reader, size: u64, purpose: Purpose) -> Result<Blob> {
    let options = reader.options.clone();
    let content = blob::load(size, Origin::Streamed(reader), purpose, &options).wait()?;
    reader.skip(padding(size), MEMBER).map(|()| content)
}

pub fn skip_content(reader: &mut Reader, size: u64) -> Result<()> {
    reader.skip(size.saturating_add(padding(size)), MEMBER)
}

pub fn padding(size: u64) -> u64 {
    size.wrapping_neg() % BLOCK as u64
}
