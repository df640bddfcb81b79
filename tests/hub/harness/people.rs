//! Two applications that keep people, under maps that differ by a few keys.

use super::{App, Engine, Site};

pub const TYPES: &str = r#"
[types.person]
match = [["email"]]
[types.person.properties]
email = "email"
name = "string"
city = "string"
phone = "string""#;

pub const TABLE: &str = "
create table people (id {id}, email varchar(60), name varchar(40), city varchar(40), phone varchar(20),
    kind varchar(10), active integer default 1, changed varchar(30), city_changed varchar(30));";

pub const PEOPLE: &str = "select name, city from people order by name";
pub const POLL: &str = "capture = 'poll'\nevery = '50ms'";
pub const ANN: &str =
    "insert into people (email, name, city, phone, kind) values ('ann@x.no', 'Ann', 'Oslo', '1', 'c')";
pub const BO: &str =
    "insert into people (email, name, city, phone, kind) values ('bo@x.no', 'Bo', 'Rome', '2', 'c')";

/// The map of `people`, with one more key on each line of `keys`. Such a key may map a field in its own way.
pub fn map(keys: &str) -> String {
    let plain = ["email", "name", "city", "phone"].into_iter();
    let plain = plain.filter(|field| !keys.contains(&format!("fields.{field}")));
    let lines =
        plain.map(|field| format!("fields.{field} = '{field}'")).chain(keys.lines().map(str::to_owned));
    lines.fold("person.table = 'people'\n".to_owned(), |map, line| format!("{map}person.{line}\n"))
}

/// Both are empty, and have never been synced.
pub fn empty(engine: Engine, keys: [&str; 2]) -> (Site, [App; 2]) {
    Site::new(engine, TYPES, [(TABLE, &map(keys[0])), (TABLE, &map(keys[1]))])
}

/// The first scan of `a` has found Ann as 1 and Bo as 2.
pub fn with_two(engine: Engine, keys: [&str; 2]) -> (Site, [App; 2]) {
    let (site, [a, b]) = empty(engine, keys);
    a.execute(&format!("{ANN}; {BO}"));
    site.sync();
    (site, [a, b])
}

/// Inserts people who are named after their IDs.
pub fn crowd(ids: std::ops::RangeInclusive<usize>) -> String {
    let rows = Vec::from_iter(ids.map(|id| format!("({id}, '{id}@x.no', 'P{id}', 'Oslo')")));
    format!("insert into people (id, email, name, city) values {}", rows.join(", "))
}
