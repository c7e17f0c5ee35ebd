//! Random access.

use shardctl::arrow_array::cast::AsArray;
use shardctl::{Dataset, ErrorKind};

use super::{convert, ids_of};
use crate::support::{Sandbox, documents};

#[test]
fn take_gives_the_samples_asked_for_with_any_memory() {
    let sandbox = Sandbox::new();
    convert(&sandbox, "data", 0..600, "");
    convert(&sandbox, "data", 600..1000, "--append");
    let (data, mut random) = (Dataset::open(sandbox.path("data")).unwrap(), fastrand::Rng::with_seed(2));
    for lookup in [data.lookup(), data.lookup().memory(0).columns(["text", "id"]).unwrap()] {
        for count in [0, 1, 1, 2, 300] {
            let wanted: Vec<u64> = (0..count).map(|_| random.u64(..1000)).collect();
            let batch = lookup.take(&wanted).unwrap();
            assert_eq!((ids_of(&batch), batch.schema()), (wanted.clone(), lookup.schema()));
            for (text, id) in batch["text"].as_string::<i32>().iter().zip(wanted) {
                assert_eq!(text, documents(id..id + 1)[0]["text"].as_str());
            }
        }
        assert_eq!(lookup.take(&[0, 1000]).unwrap_err().kind(), ErrorKind::Usage);
    }
}

#[test]
fn a_pinned_name_opens_the_same_version_later() {
    let sandbox = Sandbox::new();
    convert(&sandbox, "data", 0..5, "");
    let name = sandbox.path("data@1");
    let pinned = Dataset::open(&name).unwrap().pinned(&name);
    convert(&sandbox, "data", 5..9, "--append");
    assert_eq!(Dataset::open(pinned).unwrap().len(), 5);
}
