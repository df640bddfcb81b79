//! The examples, run from their own files.

use std::path::Path;
use std::process::Command;

#[test]
#[ignore = "needs sqlite3: run scripts/test"]
fn both_updates_of_one_order_survive() {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/orders");
    let binaries = Path::new(env!("CARGO_BIN_EXE_morhub")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let ending = "orders:    A-1|2 New Street|packed\nwarehouse: A-1|2 New Street|packed\n";
    assert!(std::fs::read_to_string(example.join("README.md")).unwrap().contains(ending));
    for way in ["trigger", "staging"] {
        let output =
            Command::new(example.join("run.sh")).arg(way).env_clear().env("PATH", &path).output().unwrap();
        assert!(output.status.success() && output.stdout.ends_with(ending.as_bytes()), "{way}: {output:?}");
    }
}
