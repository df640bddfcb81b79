//! Three ways in which applications spread a person over tables, each beside a flat table.

use crate::harness::{App, Engine, Site};

pub const TYPES: &str = r#"
[types.person]
match = [["email"]]
properties = { email = "email", name = "string", street = "string", city = "string", country = "string" }"#;

pub const FLAT_TABLE: &str = "create table people (id {id}, email varchar(80), name varchar(80), street varchar(80), city varchar(80), country varchar(80))";
pub const FLAT_MAP: &str = r#"person.table = "people"
person.fields = { email = "email", name = "name", street = "street", city = "city", country = "country" }"#;
pub const FLAT: &str = "select name, street, city, country from people order by email";

pub const POLL: &str = "person.capture = \"poll\"\nperson.every = \"50ms\"";

pub struct Shape {
    pub tables: &'static str,
    pub map: &'static str,
    /// Gives what [`FLAT`] does.
    pub query: &'static str,
}

/// A person points at an address, which points at shared cities and countries.
pub const ADDRESSES: Shape = Shape {
    tables: "create table countries (id {id}, country varchar(40) not null);
        create table cities (id {id}, city varchar(40) not null, country_id bigint, foreign key (country_id) references countries (id));
        create table addresses (id {id}, street varchar(20) not null, district varchar(20) not null, note varchar(20), city_id bigint,
            foreign key (city_id) references cities (id));
        create table customers (id {id}, email varchar(80), name varchar(80), address_id bigint,
            foreign key (address_id) references addresses (id))",
    map: r#"person.table = "customers"
person.join.address = { table = "addresses", via = "address_id", insert = { street = "", district = "none" } }
person.join.city = { table = "cities", via = "address.city_id", lookup = true, create = true, insert = { city = "" } }
person.join.country = { table = "countries", via = "city.country_id", lookup = true, create = true }
person.fields = { email = "email", name = "name", street = "address.street", city = "city.city", country = "country.country" }"#,
    query: "select name, nullif(street, ''), nullif(city, ''), country from customers p left join addresses a on a.id = p.address_id
        left join cities c on c.id = a.city_id left join countries n on n.id = c.country_id order by email",
};

/// A table of keys and values, without a foreign key.
pub const PAIRS: Shape = Shape {
    tables: "create table users (id {id}, email varchar(80));
        create table meta (id {id}, user_id bigint not null, meta_key varchar(80), meta_value text)",
    map: r#"person.table = "users"
person.join.meta = { table = "meta", on = "user_id", pairs = ["meta_key", "meta_value"], insert = { role = "guest" } }
person.fields = { email = "email", name = "meta.name", street = "meta['billing-street']", city = "meta.city", country = "meta.country" }"#,
    query: "select (select meta_value from meta where user_id = u.id and meta_key = 'name' order by id limit 1),
        (select meta_value from meta where user_id = u.id and meta_key = 'billing-street' order by id limit 1),
        (select meta_value from meta where user_id = u.id and meta_key = 'city' order by id limit 1),
        (select meta_value from meta where user_id = u.id and meta_key = 'country' order by id limit 1) from users u order by email",
};

/// Child rows of several kinds, of which the first of each counts.
pub const CHILDREN: Shape = Shape {
    tables: "create table parties (id {id}, name varchar(80));
        create table contacts (id {id}, party bigint not null, kind varchar(20) not null, place integer, detail varchar(80), note varchar(20),
            foreign key (party) references parties (id) on delete cascade);
        create table homes (id {id}, party bigint not null, street varchar(80), city varchar(80), country varchar(80),
            foreign key (party) references parties (id) on delete cascade)",
    map: r#"person.table = "parties"
person.join.mail = { table = "contacts", on = "party", where = "kind = 'email'", first = ["place"], insert = { kind = "email" } }
person.join.home = { table = "homes", on = "party" }
person.fields = { email = "mail.detail", name = "name", street = "home.street", city = "home.city", country = "home.country" }"#,
    query: "select name, street, city, country from parties p left join homes h on h.id = (select min(id) from homes where party = p.id)
        order by (select min(detail) from contacts where party = p.id and kind = 'email')",
};

pub const ANN_AND_BO: [&str; 2] = ["Ann|1 High St|London|Canada", "Bo|2 Low St|London|England"];

impl Shape {
    /// `keys` are added to its map.
    pub fn empty(&self, engine: Engine, keys: &str) -> (Site, [App; 2]) {
        Site::new(engine, TYPES, [(FLAT_TABLE, FLAT_MAP), (self.tables, &format!("{}\n{keys}", self.map))])
    }

    /// Has [`ANN_AND_BO`] on both sides, with the IDs 1 and 2.
    pub fn with_two(&self, engine: Engine, keys: &str) -> (Site, [App; 2]) {
        let (site, [a, b]) = self.empty(engine, keys);
        a.execute(
            "insert into people (email, name, street, city, country) values
            ('ann@example.test', 'Ann', '1 High St', 'London', 'Canada'), ('bo@example.test', 'Bo', '2 Low St', 'London', 'England')",
        );
        site.sync();
        self.assert_both([&a, &b], &ANN_AND_BO);
        (site, [a, b])
    }

    #[track_caller]
    pub fn assert_both(&self, [a, b]: [&App; 2], expected: &[&str]) {
        assert_eq!(a.rows(FLAT), expected, "in the flat table");
        assert_eq!(b.rows(self.query), expected, "in the joined tables");
    }
}

/// The statement for so many people in the flat table, who all live in one city.
pub fn crowd(count: usize) -> String {
    let rows = (0..count).map(|n| format!("('p{n}@example.test', 'P{n}', '{n} Long St', 'Oslo', 'Norway')"));
    format!(
        "insert into people (email, name, street, city, country) values {}",
        Vec::from_iter(rows).join(", ")
    )
}

/// For a test that empties the flat table, or one of its columns.
pub fn release_flat_brake(site: &Site) {
    site.reconfigure("person.table = \"people\"", "person.table = \"people\"\nperson.brake = false");
}
