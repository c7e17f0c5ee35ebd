//! The compressions of Spark, Hadoop and Arrow.

use std::io::Write;

use serde_json::json;

use super::{read, refused};
use crate::support::{documents, to_lines};

/// One run of two blocks, each behind its length.
fn hadoop(bytes: &[u8], compress: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let length = |bytes: &[u8]| (bytes.len() as u32).to_be_bytes().to_vec();
    let blocks =
        bytes.chunks(bytes.len().div_ceil(2)).map(compress).flat_map(|block| [length(&block), block]);
    [length(bytes)].into_iter().chain(blocks).flatten().collect()
}

#[test]
fn each_is_read_to_its_end_and_refused_when_cut() {
    let samples = documents(0..600);
    let text = to_lines(&samples).into_bytes();
    let in_halves = |compress: &dyn Fn(&[u8]) -> Vec<u8>| -> Vec<u8> {
        text.chunks(text.len().div_ceil(2)).flat_map(compress).collect()
    };
    let lz4_frame = |bytes: &[u8]| {
        let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
        encoder.write_all(bytes).map(|()| encoder.finish().unwrap()).unwrap()
    };
    let snappy_frames = |bytes: &[u8]| {
        let mut encoder = snap::write::FrameEncoder::new(Vec::new());
        encoder.write_all(bytes).map(|()| encoder.into_inner().unwrap()).unwrap()
    };
    let snappy = |bytes: &[u8]| snap::raw::Encoder::new().compress_vec(bytes).unwrap();
    let mut deflate = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut brotli = brotli::CompressorWriter::new(Vec::new(), 4096, 1, 20);
    deflate.write_all(&text).and_then(|()| brotli.write_all(&text)).unwrap();
    for (extension, bytes) in [
        ("lz4", in_halves(&lz4_frame)),
        ("lz4", in_halves(&|half| hadoop(half, lz4_flex::block::compress))),
        ("snappy", in_halves(&|half| hadoop(half, snappy))),
        ("snappy", snappy(&text)),
        ("sz", in_halves(&snappy_frames)),
        ("deflate", deflate.finish().unwrap()),
        ("br", brotli.into_inner()),
    ] {
        let name = format!("a.jsonl.{extension}");
        assert_eq!(read(&name, &bytes, "--strict"), json!(samples), "{name}");
        for cut in [4, bytes.len() / 3] {
            refused(&name, &bytes[..bytes.len() - cut], "--on-error skip", &[&name]);
        }
        assert_eq!(read(&name, &text, ""), json!(samples), "a download may have unpacked {name}");
    }
}

/// Such a file is decompressed on a thread of its own.
#[test]
fn a_long_file_gives_its_faults_in_their_places() {
    let samples = documents(0..10_000);
    let stored = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        encoder.write_all(text.as_bytes()).map(|()| encoder.finish().unwrap()).unwrap()
    };
    let (text, name) = (to_lines(&samples), "a.jsonl.gz");
    let mut bytes = stored(&text);
    assert!(bytes.len() > 3 << 20);
    assert_eq!(read(name, &bytes, "--threads 1"), json!(samples));
    refused(name, stored(&format!("{text}{{\n{text}")), "", &["a.jsonl.gz:10001"]);
    for length in [bytes.len() / 2, bytes.len() - 1] {
        refused(name, &bytes[..length], "--on-error skip", &[name, "ends inside its gzip data"]);
    }
    let checksum = bytes.len() - 8;
    bytes[checksum] ^= 1;
    refused(name, &bytes, "--on-error skip", &[name, "the gzip data is damaged"]);
}
