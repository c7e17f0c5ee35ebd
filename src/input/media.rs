//! Which names are those of images, sound and video.

const IMAGES: &[&str] = &[
    "apng", "avif", "bmp", "dcm", "dds", "exr", "fits", "gif", "hdr", "heic", "heif", "ico", "j2k", "jfif",
    "jp2", "jpe", "jpeg", "jpg", "jxl", "pbm", "pcx", "pgm", "png", "pnm", "ppm", "psd", "qoi", "svg", "tga",
    "tif", "tiff", "webp",
];
const SOUNDS: &[&str] = &[
    "aac", "aif", "aiff", "amr", "au", "caf", "flac", "m4a", "mp3", "oga", "ogg", "opus", "sph", "w64",
    "wav", "wma",
];
const VIDEOS: &[&str] =
    &["3gp", "avi", "flv", "m4v", "mkv", "mov", "mp4", "mpeg", "mpg", "ogv", "webm", "wmv"];

/// What a file with this extension holds, in any case: `image`, `audio` or `video`.
pub(super) fn kind(extension: &str) -> Option<&'static str> {
    let is_among = |known: &[&str]| known.iter().any(|known| known.eq_ignore_ascii_case(extension));
    [("image", IMAGES), ("audio", SOUNDS), ("video", VIDEOS)]
        .into_iter()
        .find_map(|(kind, known)| is_among(known).then_some(kind))
}

pub(super) fn is_media(path: &str) -> bool {
    path.rsplit_once('.').and_then(|(_, extension)| kind(extension)).is_some()
}
