//! The examples, run from their own files.

use crate::harness::assert_mentions;
use std::path::Path;
use std::process::Command;

/// Runs an example, which must end as its README says, and returns what it printed.
fn run(name: &str, arguments: &[&str], ending: &str) -> String {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name);
    let binaries = Path::new(env!("CARGO_BIN_EXE_morhub")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    assert!(std::fs::read_to_string(example.join("README.md")).unwrap().contains(ending));
    let output =
        Command::new(example.join("run.sh")).args(arguments).env_clear().env("PATH", &path).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success() && printed.trim_end().ends_with(ending), "{output:?}");
    printed
}

#[test]
#[ignore = "needs sqlite3: run scripts/test"]
fn both_updates_of_one_order_survive() {
    for way in ["trigger", "staging"] {
        run("orders", &[way], "orders:    A-1|2 New Street|packed\nwarehouse: A-1|2 New Street|packed");
    }
}

#[test]
#[ignore = "needs sqlite3: run scripts/test"]
fn the_warehouse_ends_on_the_exact_stock() {
    let printed = run("warehouse", &[], "shop: 3, till: 3");
    assert_mentions(
        &printed,
        &["3 (1 reserved)", "reading[", "    | value: money (amount = 49.9, currency = EUR)"],
    );
}
