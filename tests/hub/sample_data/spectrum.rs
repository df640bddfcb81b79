//! Max Ogden's csv-spectrum: files that CSV readers get wrong.

use super::data;
use crate::harness::Site;
use serde_json::{Map, Value};
use std::fs;

#[test]
#[ignore = "needs MORHUB_SAMPLE_DATA"]
fn every_file_reads_as_expected() {
    let files =
        Vec::from_iter(fs::read_dir(data("csv-spectrum/csvs")).unwrap().map(|file| file.unwrap().path()));
    assert_eq!(files.len(), 11);
    for file in files {
        let expected = data("csv-spectrum/json").join(file.file_name().unwrap()).with_extension("json");
        let mut expected: Vec<Map<String, Value>> =
            serde_json::from_slice(&fs::read(expected).unwrap()).unwrap();
        let entries = |value: fn(&str) -> &str| {
            Vec::from_iter(expected[0].keys().map(|name| format!("{name} = '{}'", value(name)))).join(", ")
        };
        let (site, bytes) = (Site::empty(), fs::read_to_string(&file).unwrap());
        site.configure(&format!(
            "types.row.properties = {{ {} }}
            systems.files = {{ url = 'csv://.', map.row = {{ path = 'in.csv', key = ['{}'], fields = {{ {} }} }} }}",
            entries(|_| "string"),
            bytes.split(',').next().unwrap(),
            entries(|name| name)
        ));
        crate::csv::drop_file(&site, "in.csv", bytes, 60);
        site.sync();
        let mut read = Vec::from_iter(
            site.json("export row").iter().map(|udm| udm["properties"].as_object().unwrap().clone()),
        );
        [&mut read, &mut expected].into_iter().for_each(|rows| rows.sort_by_key(morhub_schemas::to_json));
        assert_eq!(read, expected, "{}", file.display());
    }
}
