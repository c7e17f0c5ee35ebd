//! Archives, NumPy arrays and Megatron's pairs, as `convert` reads them.

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use serde_json::json;

use super::fuzz;
use super::inputs::convert;
use super::mutate::{self, pick};
use crate::inputs::writers::{tar, zip};

#[rustfmt::skip]
const NUMPY_WORDS: &[&[u8]] = &[
    b"(", b")", b"[", b"]", b",", b"'", b"()", b"0", b"0, ", b"1, ", b"-1", b"4294967296", b"18446744073709551615", b"True",
    b"<U0", b"<U1", b"|S0", b"|V3", b"|O", b">f2", b"<M8[D]", b"<m8[s]", b"('', '|V1'), ", b"('a', '|u1'), ", b"\xe9",
];

/// A `.npy` file of two rows and 24 bytes. With `random`, its header is damaged, and has the right length.
fn npy(choice: usize, random: Option<&mut Rng>) -> Vec<u8> {
    let (types, is_fortran, shape) = [
        ("'<i2'", "False", "2, 2, 3"),
        ("'>f4'", "True", "2, 3"),
        ("'<U3'", "False", "2,"),
        ("[('a', '|b1'), ('', '|V1'), ('b', '|S1', (2,)), ('c', [('d', '<M8[s]')])]", "False", "2,"),
    ][choice];
    let mut header =
        format!("{{'descr': {types}, 'fortran_order': {is_fortran}, 'shape': ({shape}), }}").into_bytes();
    random.into_iter().for_each(|random| {
        // The keys come first, and any change to them is refused.
        let start = if random.bool() { 10 } else { header.len() - shape.len() - 4 };
        let mut changed = header.split_off(start);
        mutate::text(random, &mut changed, NUMPY_WORDS);
        header.extend(changed);
    });
    let values = [b'A', 0, 0, 0].repeat(6);
    [&b"\x93NUMPY\x01\0"[..], &(header.len() as u16).to_le_bytes(), &header, &values].concat()
}

/// The index of three sequences of `uint16` in two documents. It is 97 bytes long, and describes 12.
fn megatron_index() -> Vec<u8> {
    let long = |numbers: &[u64]| Vec::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes()));
    let lengths = [2u32, 0, 4].map(u32::to_le_bytes).concat();
    [&b"MMIDIDX\0\0"[..], &long(&[1]), &[8], &long(&[3, 3]), &lengths, &long(&[0, 4, 4, 0, 2, 3]), &[0, 1, 0]]
        .concat()
}

const MEMBERS: [(&str, &[u8]); 3] =
    [("cat/a.bin", b"first, first, first"), ("cat/empty.bin", b""), ("dog/b.bin", b"second")];

#[test]
fn the_undamaged_files_are_read() {
    let sandbox = crate::support::Sandbox::new();
    for choice in 0..4 {
        sandbox.write("in.npy", npy(choice, None));
        assert_eq!(convert(&sandbox, "in.npy").unwrap().len(), 2, "{choice}");
    }
    sandbox.write("in.idx", megatron_index());
    sandbox.write("in.bin", [7; 12]);
    sandbox.write("in.zip", zip(&MEMBERS));
    for arguments in ["in.idx", "in.zip --format files"] {
        assert_eq!(convert(&sandbox, arguments).unwrap().len(), 3, "{arguments}");
    }
}

#[test]
fn numpy_with_a_damaged_header() {
    fuzz(|sandbox, random| {
        let mut file = npy(random.usize(..4), Some(random));
        if random.u8(..4) == 0 {
            file = npy(random.usize(..4), None);
            mutate::binary(random, &mut file);
        }
        let name = *pick(random, &["in.npy", "in.npz"]);
        let archive = zip(&[("sound.npy", &npy(0, None)), ("other.npy", &file)]);
        sandbox.write(name, if name == "in.npy" { file } else { archive });
        convert(sandbox, &format!("{name} --rejects bad"));
    });
}

#[test]
fn megatron_with_a_damaged_index_gives_every_token_or_none() {
    fuzz(|sandbox, random| {
        let mut index = megatron_index();
        mutate::binary(random, &mut index);
        let has_its_type = index.get(17) == Some(&8);
        sandbox.write("in.idx", index);
        sandbox.write("in.bin", [1u16, 2, 3, 4, 5, 6].map(u16::to_le_bytes).concat());
        if let Some(samples) = convert(sandbox, "in.idx --format megatron").filter(|_| has_its_type) {
            let tokens = samples.iter().flat_map(|sample| sample["tokens"].as_array().unwrap());
            assert_eq!(json!(Vec::from_iter(tokens)), json!([1, 2, 3, 4, 5, 6]));
        }
    });
}

#[test]
fn a_damaged_zip_archive_gives_no_other_bytes() {
    fuzz(|sandbox, random| {
        let mut archive = zip(&MEMBERS);
        mutate::binary(random, &mut archive);
        sandbox.write("in.zip", &archive);
        for sample in convert(sandbox, "in.zip --format files").into_iter().flatten() {
            let data = BASE64_STANDARD.decode(sample["data"].as_str().unwrap()).unwrap();
            // Without its mark it is a file like any other.
            let is_whole = !archive.starts_with(b"PK\x03\x04") && data == archive;
            assert!(is_whole || MEMBERS.iter().any(|(_, bytes)| data == *bytes), "{sample}");
        }
    });
}

#[test]
fn an_archive_with_odd_names() {
    let words: &[&[u8]] =
        &[b".", b"/", b"../", b"./", b"\\", b"\xc3\xa9", b"\x1b[2J", b"", b"k=v/", b".jsonl", b".zip", b"\0"];
    fuzz(|sandbox, random| {
        let mut names = MEMBERS.map(|(name, _)| name.as_bytes().to_vec());
        let changed = &mut names[random.usize(..3)];
        mutate::text(random, changed, words);
        let names = names.each_ref().map(|name| String::from_utf8_lossy(name));
        let members = Vec::from_iter(names.iter().zip(MEMBERS).map(|(name, (_, bytes))| (&**name, bytes)));
        let name = *pick(random, &["in.zip", "in.tar"]);
        sandbox.write(name, if name == "in.zip" { zip(&members) } else { tar(&members) });
        let flags = ["--format files", "--format files --group-by-stem", "--format imagefolder", ""];
        if convert(sandbox, &format!("{name} {}", pick(random, &flags))).is_some() {
            super::survive_cleanly(sandbox, "export ds -o deep/out --format files");
            assert!(sandbox.files("deep").keys().all(|file| file.starts_with("out/")));
        }
    });
}
