//! Two applications that keep customers and their orders.

use super::{App, Engine, Site};

pub const TYPES: &str = r#"
[types.customer]
match = [["email"]]
[types.customer.properties]
name = "string"
email = "email"
phone = "phone"
city = "string"
credit = "decimal"
[types.order.properties]
customer = { ref = "customer" }
number = "string"
total = "decimal""#;

pub const TABLES: &str = "
create table customers (id {id}, name varchar(40), email varchar(60) unique, phone varchar(20),
    city varchar(40), credit decimal(12, 3), note varchar(40), writes integer default 0);
create table orders (id {id}, customer_id bigint, order_no varchar(20), total varchar(30),
    foreign key (customer_id) references customers (id) on update cascade);";

pub const MAPS: &str = r#"
customer.table = "customers"
customer.fields = { name = "name", email = "email", phone = "phone", city = "city", credit = "credit" }
order.table = "orders"
order.fields = { customer = "customer_id", number = "order_no", total = "total" }"#;

pub const CUSTOMERS: &str = "select name, phone, city from customers order by name";
pub const ORDERS: &str =
    "select order_no, name from orders left join customers c on c.id = customer_id order by order_no";

/// Both are empty, and have never been synced.
pub fn empty(engine: Engine) -> (Site, [App; 2]) {
    Site::new(engine, TYPES, [(TABLES, MAPS); 2])
}

/// Both have the customer Birch, as 1 and as 70, and are in step.
pub fn with_birch(engine: Engine) -> (Site, [App; 2]) {
    let (site, [a, b]) = empty(engine);
    a.execute(
        "insert into customers (name, email, phone, city) values ('Birch', 'birch@x.no', '111', 'Oslo')",
    );
    b.execute("insert into customers (id, email, note) values (70, 'birch@x.no', 'only in b')");
    site.sync();
    (site, [a, b])
}

/// A query for the numbers `n` from 1 to `last`.
pub fn numbers(last: usize) -> String {
    let digits = Vec::from_iter((0..10).map(|digit| format!("select {digit} as d"))).join(" union all ");
    let places = 0..=last.ilog10();
    let sum = String::from_iter(places.clone().map(|at| format!(" + d{at}.d * {}", 10_usize.pow(at))));
    let tables = Vec::from_iter(places.map(|at| format!("({digits}) d{at}"))).join(", ");
    format!("(select 1{sum} as n from {tables} where 1{sum} <= {last}) numbers")
}

#[track_caller]
pub fn assert_both(apps: [&App; 2], sql: &str, expected: &[&str]) {
    for app in apps {
        assert_eq!(app.rows(sql), expected, "{sql} in {}", app.url());
    }
}

/// Checks that the hub goes quiet, and that an unrelated customer still flows there and back.
#[track_caller]
pub fn assert_healthy(site: &Site, [a, b]: [&App; 2]) {
    site.assert_quiet(&[a, b]);
    a.execute("insert into customers (id, name, email) values (5000, 'Other', 'other@x.no')");
    site.morhub("sync");
    b.execute("update customers set phone = '999' where email = 'other@x.no'");
    site.morhub("sync");
    assert_both([a, b], "select phone from customers where email = 'other@x.no'", &["999"]);
}

/// Birch has come from `a`, as version 1. There are also the programs `web` and `till`.
pub fn with_programs() -> (Site, [App; 2]) {
    let (site, apps) = empty(Engine::Sqlite);
    apps[0].execute(
        "insert into customers (name, email, phone, city) values ('Birch', 'birch@x.no', '111', 'Oslo')",
    );
    site.sync();
    site.extend("[systems.web]\n[systems.till]");
    (site, apps)
}

/// A Request Update about `web`'s customer 17, unless `keys` say otherwise.
pub fn from_web(keys: serde_json::Value) -> serde_json::Value {
    let mut document = serde_json::json!({ "system": "web", "type": "customer", "native_id": "17" });
    document.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    document
}
