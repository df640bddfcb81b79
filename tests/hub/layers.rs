//! Imports run one way: a module uses only those of lower layers.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up. The modules of one layer do not use each other.
const ADAPTER: &[&[&str]] = &[
    &["error"],
    &["mapping"],
    &["connector"],
    &["state", "joins"],
    &["binding", "transaction", "connectors"],
    &["brake", "guarded_delete", "inspect", "uninstall"],
    &["capture"],
    &["apply"],
    &["session"],
    &["adapter"],
];

const SCHEMAS: &[&[&str]] = &[&["model"], &["config"], &["protocol"], &["documents"]];

const MASTER: &[&[&str]] = &[
    &["error"],
    &["rules", "command"],
    &["store"],
    &["query"],
    &["ingest"],
    &["operations", "feed", "housekeeping"],
    &["master"],
];

/// The command line is above the HTTP server only because `run` starts that.
const BINARY: &[&[&str]] =
    &[&["failure", "wording"], &["project"], &["runtime"], &["service"], &["http"], &["cli"]];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter((path.extension() == Some("rs".as_ref())).then(|| path.to_owned())),
    }
}

/// The first segments of the paths that begin with `crate::`, outside comments and unit tests.
fn used_modules(source: &str) -> Vec<String> {
    let product = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = String::from_iter(product.lines().filter(|line| !line.trim_start().starts_with("//")));
    let first_word =
        |path: &str| path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next().map(str::to_owned);
    let mut used = Vec::new();
    for path in code.split("crate::").skip(1) {
        match path.strip_prefix('{') {
            Some(list) => used.extend(list.split(';').next().unwrap().split(',').filter_map(first_word)),
            None => used.extend(first_word(path)),
        }
    }
    used
}

#[track_caller]
fn assert_layered(folder: &str, layers: &[&[&str]]) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let layer = |module: &str| layers.iter().position(|layer| layer.contains(&module));
    let mut faults = Vec::new();
    for file in sources(&root) {
        let name = file.strip_prefix(&root).unwrap();
        let module = name.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let own = layer(module).unwrap_or_else(|| panic!("{folder}/{module} is in no layer"));
        for used in used_modules(&fs::read_to_string(&file).unwrap()) {
            if used != module && layer(&used).is_some_and(|other| other >= own) {
                faults.push(format!("{} uses {used}", name.display()));
            }
        }
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn in_the_system_adapters() {
    assert_layered("system-adapters/src", ADAPTER);
}

#[test]
fn in_the_schemas() {
    assert_layered("schemas/src", SCHEMAS);
}

#[test]
fn in_the_master() {
    assert_layered("master-adapter/src", MASTER);
}

#[test]
fn in_the_binary() {
    assert_layered("src", BINARY);
}
