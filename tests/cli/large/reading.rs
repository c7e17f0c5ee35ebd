//! Large values as bytes in every reader, and as files.

use std::io::{Read, Seek, SeekFrom};

use shardctl::arrow_array::cast::AsArray;
use shardctl::stream::{Loader, StreamOptions};
use shardctl::{Dataset, ErrorKind};

use super::{MB, has, mixed, noise, with_dataset};

#[test]
fn lookups_and_streams_give_the_bytes() {
    let (sandbox, values) =
        (with_dataset(&mixed(), "--shard-size 2MB"), Vec::from_iter(mixed().into_values()));
    let dataset = Dataset::open(sandbox.path("ds")).unwrap();
    let lookup = dataset.lookup().columns(["data"]).unwrap();
    assert!(lookup.take(&[0]).unwrap().column(0).as_binary::<i32>().value(0) == values[0]);
    assert!(dataset.stats().bytes < 20_000, "a small value does not fetch the large one in its block");
    for numbers in [&[1][..], &[7, 3, 0, 3, 4, 5, 2, 6]] {
        let batch = lookup.take(numbers).unwrap();
        assert!(
            batch
                .column(0)
                .as_binary::<i32>()
                .iter()
                .flatten()
                .eq(numbers.iter().map(|at| &values[*at as usize][..]))
        );
    }
    let loader = Loader::new(&dataset, StreamOptions::new(3).shuffle(true).memory(4 << 20)).unwrap();
    let mut seen = 0;
    for (number, batch) in (0..).zip(loader.start().unwrap()) {
        let expected = loader.sample_numbers(0, number).into_iter().map(|(_, at)| &values[at as usize][..]);
        assert!(
            batch.unwrap()["data"].as_binary::<i32>().iter().flatten().inspect(|_| seen += 1).eq(expected)
        );
    }
    assert_eq!(seen, 8);
}

#[test]
fn any_value_is_a_file_of_which_only_what_is_read_is_fetched() {
    let mut files = mixed();
    files.insert("z.mp4".into(), noise(9, 30 * MB));
    let sandbox = with_dataset(&files, "--shard-size 2MB");
    let (dataset, mut random) = (Dataset::open(sandbox.path("ds")).unwrap(), fastrand::Rng::with_seed(1));
    let (mut file, mut clip) = (dataset.open_value(8, "data").unwrap().unwrap(), vec![0; MB]);
    file.seek(SeekFrom::End(-12_345_678)).unwrap();
    clip.chunks_mut(32 << 10).for_each(|part| file.read_exact(part).unwrap());
    assert!(clip == files["z.mp4"][30 * MB - 12_345_678..][..MB]);
    assert!(dataset.stats().bytes < 2 * MB as u64, "{:?}", dataset.stats());

    for (sample, value) in (0..).zip(files.values()) {
        let mut file = dataset.open_value(sample, "data").unwrap().unwrap();
        assert_eq!(file.size(), value.len() as u64);
        for _ in 0..40 {
            let (start, bits) = (random.usize(..value.len() + 10), random.u32(1..22));
            let mut bytes = vec![0; random.usize(..1 << bits)];
            file.seek(SeekFrom::Start(start as u64)).unwrap();
            let (count, rest) = (file.read(&mut bytes).unwrap(), value.get(start..).unwrap_or_default());
            assert!(bytes[..count] == rest[..bytes.len().min(rest.len())], "{sample}: {start}");
        }
        assert!(file.seek(SeekFrom::End(-1 - value.len() as i64)).is_err());
    }
    for (sample, column, cause) in
        [(9, "data", "no sample 9"), (0, "path", "only a binary"), (0, "x", "no column")]
    {
        let error = dataset.open_value(sample, column).unwrap_err();
        assert!(error.kind() == ErrorKind::Usage && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn damage_to_a_chunk_is_found_by_its_samples_and_repaired() {
    let sandbox = with_dataset(&mixed(), "");
    sandbox.run("convert in --format files -o other --shard-size 2MB").ok();
    let shard = sandbox.shards("ds").pop().unwrap();
    sandbox.flip_byte(&shard, MB);
    let report = sandbox.run("verify ds --deep --json").exits(1, &[]).json();
    let samples = Vec::from_iter(
        report["problems"].as_array().unwrap().iter().map(|problem| &problem["samples"]["start"]),
    );
    assert_eq!(samples, [1, 3]);
    sandbox.run("cat ds").exits(1, &["checksum", "samples 1..2"]);
    let mut file = Dataset::open(sandbox.path("ds")).unwrap().open_value(3, "data").unwrap().unwrap();
    for _ in 0..2 {
        assert!(file.read(&mut vec![0; 2 * MB]).unwrap_err().to_string().contains("checksum"));
        assert_eq!(file.stream_position().unwrap(), 0);
    }
    file.seek(SeekFrom::Start(2 * MB as u64)).unwrap();
    file.read_exact(&mut vec![0; MB]).unwrap();
    sandbox.run("verify ds --repair-from other").ok();
    has(&sandbox, "ds", &mixed());
}
