//! The JSON Schemas of the public documents. The files in `schemas/` are written from these.

use crate::config;
use crate::documents::RequestUpdate;
use crate::model::{Udm, Value};
use crate::protocol::RequestResult;
use schemars::schema_for;

/// Each schema, with the name of its file.
pub fn all() -> [(&'static str, Value); 4] {
    let mut config = config::schema();
    config["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    config["title"] = "morhub.toml".into();
    [
        ("request-update.schema.json", schema_for!(RequestUpdate).to_value().into()),
        ("result.schema.json", schema_for!(RequestResult).to_value().into()),
        ("udm.schema.json", schema_for!(Udm).to_value().into()),
        ("morhub-toml.schema.json", config),
    ]
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::{env, fs};

    #[test]
    fn the_files_are_current() {
        for (name, schema) in super::all() {
            let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
            let text = format!("{schema:#}\n");
            if env::var_os("MORHUB_WRITE_SCHEMAS").is_some() {
                fs::write(&path, &text).unwrap();
            }
            let stale = format!("{name} is stale: run `MORHUB_WRITE_SCHEMAS=1 cargo test -p morhub-schemas`");
            assert!(fs::read_to_string(path).unwrap() == text, "{stale}");
        }
    }
}
