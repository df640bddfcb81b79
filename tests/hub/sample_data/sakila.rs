//! Sakila on MariaDB keeps a customer in four tables, and Chinook on PostgreSQL in one. Its films have two sets.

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

pub const IN_RENTAL: &str = "select email, first_name, last_name, address, city, country, nullif(phone, '')
    from customer join address using (address_id) join city using (city_id) join country using (country_id)";
pub const IN_MUSIC: &str = "select email, first_name, last_name, address, city, country, phone from customer";

/// The files make a database of their own, and a view names that.
pub fn sakila(file: &str) -> String {
    let unpacked = Command::new("gzip").arg("-dc").arg(data(file)).output().unwrap().stdout;
    let sql = String::from_utf8(unpacked).unwrap().replace(" sakila.", " ");
    let is_kept = |line: &&str| !line.ends_with(" sakila;");
    Vec::from_iter(sql.lines().filter(is_kept)).join("\n")
}

fn add_rental(site: &Site, maps: &str) -> App {
    let rental = site.add(Engine::MySql, "rental", "select 1", maps);
    for file in ["sakila/sakila-schema.sql.gz", "sakila/sakila-data.sql.gz"] {
        load(Engine::MySql, &rental, &sakila(file));
    }
    site.grant();
    rental
}

pub fn sorted(app: &App, query: &str) -> Vec<String> {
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
    let rental = add_rental(&site, RENTAL_MAPS);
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

const FILM_TYPES: &str = r#"[hub]
[types.actor.properties]
first = "string"
last = "string"
[types.film.properties]
title = "string"
actors = { ref = "actor", set = true }
features = { type = "string", set = true }
"#;

const FILM_MAPS: &str = r#"
actor = { table = "actor", fields = { first = "first_name", last = "last_name" } }
film.table = "film"
film.insert = { language_id = 1 }
film.join.cast = { table = "film_actor", on = "film_id" }
film.fields = { title = "title", actors = "cast.actor_id", features = "special_features" }"#;

const CINEMA: &str = "create table actor (actor_id {id}, first_name text, last_name text);
    create table film (film_id {id}, title text, special_features text[], language_id int);
    create table film_actor (film_id bigint references film, actor_id bigint references actor, primary key (film_id, actor_id));
    alter sequence actor_actor_id_seq restart 5000";

const CASTS: &str = "select title, first_name, last_name from film join film_actor using (film_id) join actor using (actor_id)";

#[test]
#[ignore = "needs MariaDB and PostgreSQL: run scripts/test"]
fn films_keep_their_actors_in_step_under_concurrent_edits() {
    let site = Site::empty();
    site.configure(FILM_TYPES);
    let cinema = site.add(Engine::Postgres, "cinema", CINEMA, FILM_MAPS);
    let rental = add_rental(&site, FILM_MAPS);
    site.morhub("check").exits(0);
    let hub = site.run();
    site.sync();
    assert_eq!((sorted(&cinema, CASTS), cinema.count("film_actor")), (sorted(&rental, CASTS), 5462));

    let titles =
        rental.rows("select distinct title from film join film_actor using (film_id) order by 1 limit 100");
    let add = |app: &App, name: &str, title: &str| {
        app.execute(&format!(
            "insert into film_actor (film_id, actor_id) select film_id, actor_id from film, actor where title = '{title}' and first_name = '{name}'"
        ));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            rental.execute("insert into actor (first_name, last_name) values ('Rental', 'Star')");
            titles.iter().for_each(|title| add(&rental, "Rental", title));
        });
        cinema.execute("insert into actor (first_name, last_name) values ('Cinema', 'Star')");
        for title in &titles {
            let film = format!("film_id = (select film_id from film where title = '{title}')");
            cinema.execute(&format!(
                "delete from film_actor where {film} and actor_id = (select min(actor_id) from film_actor where {film});
                update film set special_features = array_append(special_features, 'Trailers') where {film}"
            ));
            add(&cinema, "Cinema", title);
        }
    });
    site.sync();
    assert_eq!((sorted(&cinema, CASTS), cinema.count("film_actor")), (sorted(&rental, CASTS), 5462 + 100));
    assert_eq!(
        rental.count(&format!(
            "film where title <= '{}' and find_in_set('Trailers', special_features)",
            titles[99]
        )),
        100
    );
    site.morhub("verify").exits(0);
    hub.terminate().exits(0);
}
