//! Sakila on MariaDB keeps a customer in four tables, and Chinook on PostgreSQL in one.

use super::data;
use crate::harness::dump::load;
use crate::harness::{App, Engine, Site};
use std::process::Command;

const TYPES: &str = r#"[hub]
[types.customer]
match = [["email"]]
properties = { email = "email", first = "string", last = "string", street = "string", city = "string", country = "string", phone = "phone" }
"#;

const RENTAL_MAPS: &str = r#"
customer.table = "customer"
customer.insert = { store_id = 1, create_date = { now = true } }
customer.join.address = { table = "address", via = "address_id", insert = { district = "", address = "", phone = "" } }
customer.join.city = { table = "city", via = "address.city_id", lookup = true, create = true }
customer.join.country = { table = "country", via = "city.country_id", lookup = true, create = true }
[systems.rental.map.customer.fields]
email = "email"
first = "first_name"
last = "last_name"
street = "address.address"
phone = { column = "address.phone", null = [""] }
city = "city.city"
country = "country.country""#;

const MUSIC_MAPS: &str = r#"
customer.table = "customer"
customer.fields = { email = "email", first = "first_name", last = "last_name", street = "address", city = "city", country = "country", phone = "phone" }"#;

const IN_RENTAL: &str = "select email, first_name, last_name, address, city, country, nullif(phone, '')
    from customer join address using (address_id) join city using (city_id) join country using (country_id)";
const IN_MUSIC: &str = "select email, first_name, last_name, address, city, country, phone from customer";

/// The files make a database of their own, and a view names that.
fn sakila(file: &str) -> String {
    let unpacked = Command::new("gzip").arg("-dc").arg(data(file)).output().unwrap().stdout;
    let sql = String::from_utf8(unpacked).unwrap().replace(" sakila.", " ");
    let is_kept = |line: &&str| !line.ends_with(" sakila;");
    Vec::from_iter(sql.lines().filter(is_kept)).join("\n")
}

fn sorted(app: &App, query: &str) -> Vec<String> {
    let mut rows = app.rows(query);
    rows.sort();
    rows
}

#[test]
#[ignore = "needs MariaDB and PostgreSQL: run scripts/test"]
fn customers_keep_their_addresses_in_step_under_concurrent_edits() {
    let site = Site::empty();
    site.configure(TYPES);
    let chinook = std::fs::read_to_string(data("chinook/Chinook_PostgreSql_SerialPKs.sql")).unwrap();
    let music =
        site.add(Engine::Postgres, "music", chinook.split_once("\\c chinook_serial;").unwrap().1, MUSIC_MAPS);
    let rental = site.add(Engine::MySql, "rental", "select 1", RENTAL_MAPS);
    for file in ["sakila/sakila-schema.sql.gz", "sakila/sakila-data.sql.gz"] {
        load(Engine::MySql, &rental, &sakila(file));
    }
    site.grant();
    site.morhub("check").exits(0);
    let before = [sorted(&rental, IN_RENTAL), sorted(&music, IN_MUSIC)].concat();
    let hub = site.run();
    site.sync();
    let customers = sorted(&rental, IN_RENTAL);
    assert_eq!(customers, sorted(&music, IN_MUSIC));
    assert!(customers.len() == 599 + 59 && before.iter().all(|row| customers.contains(row)));
    assert_eq!(rental.count("country where country = 'Norway'"), 1, "Sakila had no such country");

    let emails = music.rows("select email from customer order by customer_id limit 100");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for (n, email) in emails.iter().enumerate() {
                let own = format!("(select address_id from customer where email = '{email}')");
                rental.execute(&format!(
                    "update address set address = '{n} Rental Rd' where address_id = {own}"
                ));
            }
        });
        for (n, email) in emails.iter().enumerate() {
            let country = ["Canada", "Atlantis"][n % 2];
            music.execute(&format!("update customer set city = 'London', country = '{country}', phone = '555{n}' where email = '{email}'"));
        }
    });
    site.sync();
    assert_eq!(sorted(&rental, IN_RENTAL), sorted(&music, IN_MUSIC));
    assert_eq!(
        music.count("customer where address like '% Rental Rd' and city = 'London' and phone like '555%'"),
        100
    );
    assert_eq!(rental.count("city where city = 'London'"), 3, "in the United Kingdom, Canada and Atlantis");
    site.morhub("verify").exits(0);
    hub.terminate().exits(0);
}
