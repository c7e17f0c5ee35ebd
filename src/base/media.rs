//! Images, sound and video in binary values: their formats, and the sizes and pixels of images.

use std::io::{BufRead, Cursor, Read, Seek, SeekFrom};

use imagesize::ImageType;
use infer::MatcherType;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::error::{Error, ErrorKind, Result};
use super::panics::catch_bad_data;
use super::text::size;

/// [`Format::of`] looks at no more bytes than this.
pub(crate) const HEAD_BYTES: usize = 512;
/// Each box of an MP4 may cost a request. Only a fragmented one has more than a few.
const MOST_BOXES: usize = 32;

/// The format of a media file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Format {
    /// Such as `png`, `jpeg`, `mp4` or `flac`.
    pub name: &'static str,
    pub is_image: bool,
}

impl Format {
    /// The format of the value that starts with `head`, if that is an image, sound, video or a PDF.
    pub fn of(head: &[u8]) -> Option<Self> {
        let head = &head[..head.len().min(HEAD_BYTES)];
        let image = |name| Some(Self { name, is_image: true });
        // `infer` does not know these three.
        match imagesize::image_type(head) {
            Ok(ImageType::Pnm) => return image("pnm"),
            Ok(ImageType::Exr) => return image("exr"),
            Ok(ImageType::Qoi) => return image("qoi"),
            _ => {}
        }
        let Some(found) = infer::get(head) else {
            // It knows only the commonest brands of MP4.
            return (head.get(4..8) == Some(b"ftyp")).then_some(Self { name: "mp4", is_image: false });
        };
        match (found.matcher_type(), found.extension()) {
            (_, "jpg") => image("jpeg"),
            (_, "tif") => image("tiff"),
            (MatcherType::Image, name) => image(name),
            (MatcherType::Audio | MatcherType::Video, name) | (_, name @ "pdf") => {
                Some(Self { name, is_image: false })
            }
            _ => None,
        }
    }

    /// Whether [`decode`] takes it.
    pub fn is_decoded(self) -> bool {
        matches!(self.name, "png" | "jpeg" | "webp")
    }
}

/// The width and height that the header of an image states.
pub(crate) fn image_size(image: impl BufRead + Seek) -> Option<(u32, u32)> {
    let found = catch_bad_data(|| imagesize::reader_size(image).map_err(Error::data)).ok()?;
    found.width.try_into().ok().zip(found.height.try_into().ok())
}

/// The format of `file`, which has `length` bytes, or what its header shows to be wrong with it.
pub(crate) fn check_header(file: &mut (impl BufRead + Seek), length: u64) -> Result<Result<Format, String>> {
    let mut head = Vec::with_capacity(HEAD_BYTES);
    file.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    let Some(format) = Format::of(&head) else {
        return Ok(Err(match &head[..head.len().min(16)] {
            [] => "it is empty".into(),
            start => format!("it is not a known kind of media: it starts with `{}`", start.escape_ascii()),
        }));
    };
    let stated = match head.first_chunk::<8>() {
        // A WAV that was written to a pipe states a length of about 2 or 4 GiB, which stands for "unknown".
        Some(&[b'R', b'I', b'F', b'F', a, b, c, d]) if d < 0x7f => {
            u64::from(u32::from_le_bytes([a, b, c, d])) + 8
        }
        Some([.., b'f', b't', b'y', b'p']) => match walk_boxes(file, length)? {
            (end, false) if end <= length => {
                return Ok(Err(format!("the {} is unfinished: it has no `moov` or `meta` box", format.name)));
            }
            (end, _) => end,
        },
        _ => 0,
    };
    // Some writers count a last byte of padding that they leave out.
    if stated > length + u64::from(head.starts_with(b"RIFF") && length % 2 == 1) {
        return Ok(Err(format!(
            "the {} is cut short: it has {length} bytes, and its headers state {stated}",
            format.name
        )));
    }
    file.rewind()?;
    let states_size = format.is_image && !format.is_decoded() && imagesize::image_type(&head).is_ok();
    if states_size && image_size(file).is_none_or(|(width, height)| width == 0 || height == 0) {
        return Ok(Err(format!("the header of the {} states no size", format.name)));
    }
    Ok(Ok(format))
}

/// Where the boxes of an MP4 or its kin end, going by the lengths that they start with, and whether the one that
/// describes the others is among them. A recording that was cut off lacks it.
fn walk_boxes(file: &mut (impl Read + Seek), length: u64) -> Result<(u64, bool)> {
    let (mut end, mut is_described) = (0u64, false);
    for _ in 0..MOST_BOXES {
        if end.saturating_add(8) > length {
            break;
        }
        let mut header = [0; 16];
        file.seek(SeekFrom::Start(end))?;
        file.read_exact(&mut header[..if length - end < 16 { 8 } else { 16 }])?;
        let [a, b, c, d, _, _, _, _, long @ ..] = header;
        let bytes = match u32::from_be_bytes([a, b, c, d]) {
            0 => length - end,
            1 => u64::from_be_bytes(long),
            short => short.into(),
        };
        // Cameras append data that is not a box.
        if bytes < 8 || !header[4..8].iter().all(u8::is_ascii_alphanumeric) {
            break;
        }
        is_described |= matches!(&header[4..8], b"moov" | b"meta");
        end = end.saturating_add(bytes);
    }
    Ok((end, is_described))
}

/// A decoded image, row by row, with one byte a channel.
pub(crate) struct Pixels {
    pub width: u32,
    pub height: u32,
    /// Grey, grey and alpha, RGB or RGBA.
    pub channels: usize,
    pub bytes: Vec<u8>,
}

/// Decodes all of a PNG, JPEG or WebP, and gives its pixels. Of an animation, it gives one frame.
///
/// Damage is an error of the kind `Data`. If the pixels would take over `most_bytes`, the kind is `Usage`.
pub(crate) fn decode(image: &[u8], most_bytes: usize) -> Result<Pixels> {
    catch_bad_data(|| match Format::of(image).map(|format| format.name) {
        Some("png") => decode_png(image, most_bytes),
        Some("jpeg") => decode_jpeg(image, most_bytes),
        Some("webp") => decode_webp(image, most_bytes),
        _ => Err(Error::data("it is not a PNG, JPEG or WebP")),
    })
}

impl Pixels {
    fn blank((width, height): (u32, u32), channels: usize, most_bytes: usize) -> Result<Self> {
        let bytes = (u64::from(width) * u64::from(height)).saturating_mul(channels as u64);
        let length = usize::try_from(bytes).ok().filter(|length| *length <= most_bytes).ok_or_else(|| {
            let (bytes, most) = (size(bytes), size(most_bytes as u64));
            Error::usage(format!("its {width} x {height} pixels take {bytes}, and the limit is {most}"))
        })?;
        Ok(Self { width, height, channels, bytes: vec![0; length] })
    }
}

fn damaged(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::wrap(ErrorKind::Data, error)
}

fn decode_png(image: &[u8], most_bytes: usize) -> Result<Pixels> {
    let mut decoder = png::Decoder::new(Cursor::new(image));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    decoder.ignore_checksums(false);
    let mut reader = decoder.read_info().map_err(damaged)?;
    let mut pixels = Pixels::blank(reader.info().size(), reader.output_color_type().0.samples(), most_bytes)?;
    reader.next_frame(&mut pixels.bytes).map_err(damaged)?;
    reader.finish().map_err(damaged)?;
    Ok(pixels)
}

fn decode_jpeg(image: &[u8], most_bytes: usize) -> Result<Pixels> {
    // Unless it is strict, the decoder paints grey what is missing.
    let options = DecoderOptions::default().set_strict_mode(true).jpeg_set_out_colorspace(ColorSpace::RGB);
    let options = options.set_max_width(usize::MAX).set_max_height(usize::MAX);
    let mut decoder = zune_jpeg::JpegDecoder::new_with_options(Cursor::new(image), options);
    decoder.decode_headers().map_err(damaged)?;
    let info = decoder.info().expect("the headers have been decoded");
    let mut pixels = Pixels::blank((info.width.into(), info.height.into()), 3, most_bytes)?;
    decoder.decode_into(&mut pixels.bytes).map_err(damaged)?;
    Ok(pixels)
}

fn decode_webp(image: &[u8], most_bytes: usize) -> Result<Pixels> {
    let mut decoder = image_webp::WebPDecoder::new(Cursor::new(image)).map_err(damaged)?;
    let mut pixels = Pixels::blank(decoder.dimensions(), 3 + usize::from(decoder.has_alpha()), most_bytes)?;
    if decoder.is_animated() {
        for _ in 0..decoder.num_frames() {
            decoder.read_frame(&mut pixels.bytes).map_err(damaged)?;
        }
    } else {
        decoder.read_image(&mut pixels.bytes).map_err(damaged)?;
    }
    Ok(pixels)
}
