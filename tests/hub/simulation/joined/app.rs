//! The three applications' tables, and the statements with which each makes an edit.

use crate::simulation::cluster::new_database;
use crate::simulation::sqlite::connect;
use crate::simulation::trace::Clock;
use rusqlite::Connection;
use std::collections::BTreeMap;

pub const SYSTEMS: [&str; 3] = ["flat", "chained", "paired"];
/// Has its sets as JSON lists.
const FLAT: usize = 0;
/// Has an address that points at a shared city, and a row for each member.
const CHAINED: usize = 1;

/// By name, each one's `street` and `city`, and its members like `tags a` with empty text.
pub type People = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Clone, Debug)]
pub enum Edit {
    AddPerson(String),
    AddClub(String),
    RenumberClub(String, u64),
    Delete(String),
    Change { name: String, property: &'static str, value: Option<String> },
    Toggle { name: String, set: &'static str, member: String, is_in: bool },
}

const MEMBERSHIPS: &str = "CREATE TABLE membership (person INTEGER, club INTEGER REFERENCES club ON UPDATE CASCADE, PRIMARY KEY (person, club));";
const CLUBS: &str = "SELECT p.name, 'clubs ' || c.name, '' FROM person p JOIN membership ON person = p.id JOIN club c ON c.id = club";

const TABLES: [&str; 3] = [
    "CREATE TABLE person ({id}, name TEXT, street TEXT, city TEXT, tags TEXT, clubs TEXT)",
    "CREATE TABLE city ({id}, city TEXT); CREATE TABLE address ({id}, street TEXT, city INTEGER REFERENCES city);
     CREATE TABLE person ({id}, name TEXT, address INTEGER REFERENCES address); CREATE TABLE tag ({id}, person INTEGER, tag TEXT)",
    "CREATE TABLE person ({id}, name TEXT); CREATE TABLE meta ({id}, person INTEGER, k TEXT, v TEXT)",
];

const MAPS: [&str; 3] = [
    "fields = { name = 'name', street = 'street', city = 'city', tags = 'tags', clubs = 'clubs' }",
    "join.home = { table = 'address', via = 'address' }
     join.town = { table = 'city', via = 'home.city', lookup = true, create = true }
     join.tagging = { table = 'tag', on = 'person' }
     join.member = { table = 'membership', on = 'person' }
     fields = { name = 'name', street = 'home.street', city = 'town.city', tags = 'tagging.tag', clubs = 'member.club' }",
    "join.meta = { table = 'meta', on = 'person', pairs = ['k', 'v'], where = \"k <> 'tags'\" }
     join.tagging = { table = 'meta', on = 'person', where = \"k = 'tags'\", insert = { k = 'tags' } }
     join.member = { table = 'membership', on = 'person' }
     fields = { name = 'name', street = 'meta.street', city = 'meta.city', tags = 'tagging.v', clubs = 'member.club' }",
];

/// Each gives the entries of [`People`].
const VALUES: [&str; 3] = [
    "SELECT name, 'street', street FROM person UNION ALL SELECT name, 'city', city FROM person
     UNION ALL SELECT name, 'tags ' || value, '' FROM person, json_each(tags)
     UNION ALL SELECT p.name, 'clubs ' || c.name, '' FROM person p, json_each(clubs) JOIN club c ON c.id = value",
    "SELECT name, 'street', street FROM person JOIN address a ON a.id = address
     UNION ALL SELECT name, 'city', c.city FROM person JOIN address a ON a.id = address JOIN city c ON c.id = a.city
     UNION ALL SELECT name, 'tags ' || tag, '' FROM person p JOIN tag ON person = p.id",
    "SELECT name, iif(k = 'tags', 'tags ' || v, k), iif(k = 'tags', '', v) FROM person p JOIN meta ON person = p.id",
];

pub fn config(polled: Option<usize>) -> String {
    let system = |system: usize| {
        let name = SYSTEMS[system];
        let capture = if polled == Some(system) { "poll" } else { "trigger" };
        format!(
            "[systems.{name}]
             url = 'sqlite://{name}'
             map.club = {{ table = 'club', fields = {{ name = 'name' }} }}
             [systems.{name}.map.person]
             table = 'person'
             brake = false
             capture = '{capture}'
             {}\n",
            MAPS[system]
        )
    };
    "[types.club]
     match = [['name']]
     properties = { name = 'string' }
     [types.person]
     match = [['name']]
     properties = { name = 'string', street = 'string', city = 'string', tags = { type = 'string', set = true }, clubs = { ref = 'club', set = true } }\n"
        .to_owned()
        + &String::from_iter((0..SYSTEMS.len()).map(system))
}

fn id_of(table: &str, name: &str) -> String {
    format!("(SELECT id FROM {table} WHERE name = '{name}')")
}

fn delete(system: usize, name: &str) -> String {
    let id = id_of("person", name);
    let joined = match system {
        FLAT => String::new(),
        CHAINED => format!(
            "PRAGMA defer_foreign_keys = ON; DELETE FROM address WHERE id = (SELECT address FROM person WHERE id = {id});
             DELETE FROM tag WHERE person = {id}; DELETE FROM membership WHERE person = {id};"
        ),
        _ => format!("DELETE FROM meta WHERE person = {id}; DELETE FROM membership WHERE person = {id};"),
    };
    format!("{joined} DELETE FROM person WHERE id = {id}")
}

fn change(system: usize, name: &str, property: &str, value: Option<&str>) -> String {
    let id = id_of("person", name);
    let text = value.map_or("NULL".to_owned(), |value| format!("'{value}'"));
    match system {
        FLAT => format!("UPDATE person SET {property} = {text} WHERE id = {id}"),
        CHAINED => {
            let (lookup, cell) = match (property, value) {
                ("city", Some(_)) => {
                    (format!("INSERT INTO city (city) VALUES ({text});"), "last_insert_rowid()")
                }
                _ => (String::new(), text.as_str()),
            };
            format!(
                "INSERT INTO address (street) SELECT NULL FROM person WHERE id = {id} AND address IS NULL;
                 UPDATE person SET address = last_insert_rowid() WHERE id = {id} AND address IS NULL;
                 {lookup} UPDATE address SET {property} = {cell} WHERE id = (SELECT address FROM person WHERE id = {id})"
            )
        }
        _ => format!(
            "DELETE FROM meta WHERE person = {id} AND k = '{property}';
             INSERT INTO meta (person, k, v) SELECT {id}, '{property}', {text} WHERE {text} NOTNULL"
        ),
    }
}

fn toggle(system: usize, name: &str, set: &str, member: &str, is_in: bool) -> String {
    let id = id_of("person", name);
    let member = if set == "tags" { format!("'{member}'") } else { id_of("club", member) };
    match (system, set, is_in) {
        (FLAT, _, true) => format!(
            "UPDATE person SET {set} = json_insert(ifnull({set}, '[]'), '$[#]', {member}) WHERE id = {id}"
        ),
        (FLAT, _, false) => {
            format!(
                "UPDATE person SET {set} = (SELECT json_group_array(value) FROM json_each({set}) WHERE value <> {member}) WHERE id = {id}"
            )
        }
        (_, "clubs", true) => format!("INSERT INTO membership VALUES ({id}, {member})"),
        (_, "clubs", false) => format!("DELETE FROM membership WHERE person = {id} AND club = {member}"),
        (CHAINED, _, true) => format!("INSERT INTO tag (person, tag) VALUES ({id}, {member})"),
        (CHAINED, _, false) => format!("DELETE FROM tag WHERE person = {id} AND tag = {member}"),
        (_, _, true) => format!("INSERT INTO meta (person, k, v) VALUES ({id}, 'tags', {member})"),
        (_, _, false) => format!("DELETE FROM meta WHERE person = {id} AND k = 'tags' AND v = {member}"),
    }
}

fn renumber(system: usize, name: &str, new: u64) -> String {
    let id = id_of("club", name);
    let lists = format!(
        "UPDATE person SET clubs = (SELECT json_group_array(iif(value = {id}, {new}, value)) FROM json_each(clubs))
         WHERE {id} IN (SELECT value FROM json_each(clubs));"
    );
    format!("{} UPDATE club SET id = {new} WHERE id = {id}", if system == FLAT { &lists } else { "" })
}

pub struct App {
    system: usize,
    address: String,
    clock: Clock,
    db: Connection,
}

impl App {
    pub fn new(system: usize, clock: Clock) -> Self {
        let address = new_database();
        let db = connect(&address, clock.clone(), 0);
        let tables = format!("CREATE TABLE club ({{id}}, name TEXT); {MEMBERSHIPS} {}", TABLES[system]);
        db.execute_batch(&tables.replace("{id}", "id INTEGER PRIMARY KEY AUTOINCREMENT")).unwrap();
        Self { system, address, clock, db }
    }

    pub fn connect(&self) -> Connection {
        connect(&self.address, self.clock.clone(), 0)
    }

    pub fn make(&self, edit: &Edit) {
        let sql = match edit {
            Edit::AddPerson(name) => format!("INSERT INTO person (name) VALUES ('{name}')"),
            Edit::AddClub(name) => format!("INSERT INTO club (name) VALUES ('{name}')"),
            Edit::RenumberClub(name, new) => renumber(self.system, name, *new),
            Edit::Delete(name) => delete(self.system, name),
            Edit::Change { name, property, value } => change(self.system, name, property, value.as_deref()),
            Edit::Toggle { name, set, member, is_in } => toggle(self.system, name, set, member, *is_in),
        };
        self.db.execute_batch(&format!("BEGIN; {sql}; COMMIT")).unwrap();
    }

    fn query<T: for<'r> TryFrom<&'r rusqlite::Row<'r>, Error = rusqlite::Error>>(&self, sql: &str) -> Vec<T> {
        let mut statement = self.db.prepare_cached(sql).unwrap();
        statement.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
    }

    pub fn clubs(&self) -> Vec<String> {
        self.query("SELECT name FROM club ORDER BY 1").into_iter().map(|(name,)| name).collect()
    }

    pub fn people(&self) -> People {
        let names = self.query::<(String,)>("SELECT name FROM person");
        let mut people = People::from_iter(names.into_iter().map(|(name,)| (name, BTreeMap::new())));
        let values = self
            .query::<(String, String, Option<String>)>(&format!("{} UNION ALL {CLUBS}", VALUES[self.system]));
        for (name, key, value) in values {
            people.entry(name).or_default().extend(value.map(|value| (key, value)));
        }
        people
    }

    /// How many joined rows have no person.
    pub fn orphans(&self) -> usize {
        let lost = |table: &str| format!("SELECT 1 FROM {table} WHERE person NOT IN (SELECT id FROM person)");
        let own = match self.system {
            FLAT => return 0,
            CHAINED => format!(
                "{} UNION ALL SELECT 1 FROM address WHERE id NOT IN (SELECT ifnull(address, 0) FROM person)",
                lost("tag")
            ),
            _ => lost("meta"),
        };
        self.query::<(i64,)>(&format!("{own} UNION ALL {}", lost("membership"))).len()
    }
}
