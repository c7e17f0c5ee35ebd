//! Small writers of the formats that are read.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use serde_json::{Value, json};

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// `bytes` in each compression, with its extension.
pub fn compressed(bytes: &[u8]) -> [(&'static str, Vec<u8>); 4] {
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    bzip2.write_all(bytes).unwrap();
    [
        ("gz", gzip(bytes)),
        ("zst", zstd::encode_all(bytes, 1).unwrap()),
        ("bz2", bzip2.finish().unwrap()),
        ("xz", liblzma::encode_all(bytes, 0).unwrap()),
    ]
}

/// An archive with these members, whatever their names.
pub fn tar(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in members {
        archive.append_pax_extensions([("path", name.as_bytes())]).unwrap();
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, "short", *content).unwrap();
    }
    archive.into_inner().unwrap()
}

/// A length-delimited field of a protocol buffer.
pub fn field(tag: u8, content: &[u8]) -> Vec<u8> {
    let mut bytes = vec![tag << 3 | 2];
    prost::encode_length_delimiter(content.len(), &mut bytes).unwrap();
    [&bytes, content].concat()
}

/// An `Example` with a small number in `id`, and `text`.
pub fn example(id: u8, text: &str) -> Vec<u8> {
    let entry = |name: &str, kind, list: &[u8]| {
        field(1, &[field(1, name.as_bytes()), field(2, &field(kind, &field(1, list)))].concat())
    };
    field(1, &[entry("text", 1, text.as_bytes()), entry("id", 3, &[id])].concat())
}

pub fn checked(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()].concat()
}

pub fn tfrecord(payloads: &[Vec<u8>]) -> Vec<u8> {
    let record =
        |payload: &Vec<u8>| [checked(&(payload.len() as u64).to_le_bytes()), checked(payload)].concat();
    payloads.iter().flat_map(record).collect()
}

/// The index and the shard `0.mds` for columns of a name and an encoding, all of variable size.
pub fn mds(columns: &[(&str, &str)], samples: &[Vec<&[u8]>]) -> (Value, Vec<u8>) {
    let length = |length: usize| (length as u32).to_le_bytes();
    let (mut header, mut body) = (length(samples.len()).to_vec(), b"{}".to_vec());
    for values in samples {
        header.extend(length(4 * samples.len() + 8 + body.len()));
        body.extend(values.iter().flat_map(|value| length(value.len())));
        body.extend(values.concat());
    }
    header.extend(length(4 * samples.len() + 8 + body.len()));
    let (names, encodings): (Vec<_>, Vec<_>) = columns.iter().copied().unzip();
    let shard = json!({
        "format": "mds", "column_names": names, "column_encodings": encodings,
        "column_sizes": vec![Value::Null; columns.len()], "samples": samples.len(),
        "raw_data": {"basename": "0.mds"}, "compression": null, "zip_data": null,
    });
    (json!({"shards": [shard], "version": 2}), [header, body].concat())
}

/// The batch of samples that [`crate::support::documents`] made.
pub fn batch(samples: &[Value]) -> RecordBatch {
    let ids: Int64Array = samples.iter().map(|sample| sample["id"].as_i64()).collect();
    let texts: StringArray = samples.iter().map(|sample| sample["text"].as_str()).collect();
    RecordBatch::try_from_iter([("id", Arc::new(ids) as ArrayRef), ("text", Arc::new(texts))]).unwrap()
}

pub fn arrow_stream(samples: &[Value]) -> Vec<u8> {
    let mut writer = arrow_ipc::writer::StreamWriter::try_new(Vec::new(), &batch(samples).schema()).unwrap();
    samples.chunks(2).for_each(|chunk| writer.write(&batch(chunk)).unwrap());
    writer.into_inner().unwrap()
}

pub fn arrow_file(samples: &[Value]) -> Vec<u8> {
    let mut writer = arrow_ipc::writer::FileWriter::try_new(Vec::new(), &batch(samples).schema()).unwrap();
    samples.chunks(2).for_each(|chunk| writer.write(&batch(chunk)).unwrap());
    writer.into_inner().unwrap()
}

/// Uncompressed, in small pages.
pub fn parquet(samples: &[Value]) -> Vec<u8> {
    let properties = parquet::file::properties::WriterProperties::builder()
        .set_data_page_size_limit(16 << 10)
        .set_dictionary_enabled(false)
        .build();
    let batch = batch(samples);
    let mut writer =
        parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

pub fn csv(samples: &[Value]) -> String {
    let rows = samples.iter().map(|sample| format!("{},{}\n", sample["id"], sample["text"]));
    std::iter::once("id,text\n".to_owned()).chain(rows).collect()
}

/// A zip archive of deflated members, whatever their names.
pub fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let (mut archive, mut list) = (Vec::new(), Vec::new());
    let (short, long) = (|n: usize| (n as u16).to_le_bytes(), |n: usize| (n as u32).to_le_bytes());
    for (name, content) in members {
        // Between its header and its length, gzip has the deflated bytes and their CRC-32.
        let gzip = gzip(content);
        let (packed, checksum) = gzip[10..gzip.len() - 4].split_at(gzip.len() - 18);
        let start = [20, 0, 0, 8, 8, 0, 0, 0, 33, 0];
        let header =
            [&start, checksum, &long(packed.len()), &long(content.len()), &short(name.len()), &[0; 2]]
                .concat();
        list.extend(
            [b"PK\x01\x02\x14\0", &header[..], &[0; 10], &long(archive.len()), name.as_bytes()].concat(),
        );
        archive.extend([b"PK\x03\x04", &header[..], name.as_bytes(), packed].concat());
    }
    let count = short(members.len());
    let end = [&b"PK\x05\x06\0\0\0\0"[..], &count, &count, &long(list.len()), &long(archive.len()), &[0; 2]]
        .concat();
    [archive, list, end].concat()
}
