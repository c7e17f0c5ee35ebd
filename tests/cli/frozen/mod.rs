//! The files that stand for what users have stored and written. They never change, and every build must read them.

mod format_1;
pub mod format_2;

use serde_json::json;
use shardctl_format::Hash;

use crate::support::{Sandbox, fixture};

/// If a test of these files fails, fix the code. New promises go into a new folder.
#[test]
fn no_frozen_file_has_changed() {
    for (folder, expected) in [
        ("format-1", "1f8945e8fbf3b7bf"),
        ("format-2", "d30c07cb28f94b54"),
        ("first-release", "2339644591c62dc8"),
    ] {
        let files = Sandbox::new().files(fixture(folder).to_str().unwrap());
        let stored = files.iter().filter(|(name, _)| !name.contains("__pycache__"));
        let listing = json!(Vec::from_iter(stored.map(|(name, bytes)| (name, Hash::of(bytes)))));
        assert_eq!(Hash::of(listing.to_string().as_bytes()).short(), expected, "fixtures/{folder}");
    }
}
