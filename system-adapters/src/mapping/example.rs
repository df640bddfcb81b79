//! A table for unit tests: `people (id, email, name, city)`, matched by `email`.

use super::{Class, Column, Description, Native, Row, Subject, SyncedSources, Table, bind};
use morhub_schemas::config::Config;

pub fn people() -> Table {
    let config = Config::parse(
        r#"
        [types.person]
        match = [["email"]]
        properties = { email = "email", name = "string", city = "string" }
        [systems.crm]
        url = "sqlite://crm.db"
        map.person = { table = "people", fields = { email = "email", name = "name", city = "city" } }
        "#,
    )
    .unwrap();
    let column = |name: &str| Column { name: name.to_owned(), class: Class::Text, ..Column::default() };
    let description = Description {
        name: "people".to_owned(),
        columns: ["id", "email", "name", "city"].map(column).into(),
        primary_key: vec!["id".to_owned()],
        unique: vec![vec!["id".to_owned()]],
        ..Description::default()
    };
    let (table, mistakes) = bind(Subject::new(&config, "crm", "person"), description, &SyncedSources::new());
    assert_eq!(mistakes, [""; 0]);
    table
}

/// The row with ID 1 and the values in `"EMAIL NAME CITY"`, where `-` is NULL.
pub fn person(table: &Table, values: &str) -> Row {
    let mut row = vec![Native::Text("1".to_owned()); table.watched_len];
    for (name, value) in ["email", "name", "city"].into_iter().zip(values.split(' ')) {
        let at = table.place_of(name).unwrap();
        row[at] = if value == "-" { Native::Null } else { Native::Text(value.to_owned()) };
    }
    row
}
