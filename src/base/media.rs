//! Images, sound and video in binary values: their formats, and the sizes and pixels of images.

use std::io::{BufRead, Cursor, Seek};

use imagesize::ImageType;
use infer::MatcherType;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::error::{Error, ErrorKind, Result};
use super::panics::catch_bad_data;
use super::text::size;

/// [`Format::of`] looks at no more bytes than this.
pub(crate) const HEAD_BYTES: usize = 512;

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
        let found = infer::get(head)?;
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
