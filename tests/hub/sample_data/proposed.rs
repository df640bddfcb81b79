//! What `init` proposes for Sakila on MariaDB and Chinook on PostgreSQL works as it stands.

use super::data;
use super::sakila::{IN_MUSIC, IN_RENTAL, sakila, sorted};
use crate::harness::dump::load;
use crate::harness::{App, Engine, Site};

#[test]
#[ignore = "needs MariaDB and PostgreSQL: run scripts/test"]
fn customers_get_their_addresses_without_an_edit() {
    let site = Site::empty();
    let music = App::open(Engine::Postgres, site.folder(), "music");
    let chinook = std::fs::read_to_string(data("chinook/Chinook_PostgreSql_SerialPKs.sql")).unwrap();
    music.execute(chinook.split_once("\\c chinook_serial;").unwrap().1);
    let rental = App::open(Engine::MySql, site.folder(), "rental");
    for file in ["sakila/sakila-schema.sql.gz", "sakila/sakila-data.sql.gz"] {
        load(Engine::MySql, &rental, &sakila(file));
    }
    music.grant_all();
    rental.grant_all();
    let before = [sorted(&rental, IN_RENTAL), sorted(&music, IN_MUSIC)].concat();

    let urls = [("RENTAL", rental.url()), ("MUSIC", music.url())];
    site.morhub_with(&urls, "init rental=${RENTAL} music=${MUSIC}").exits(0).prints(&[
        "It syncs customer.",
        "joined: rental.address, rental.city, rental.country",
        "New rows of rental.customer get store_id =",
    ]);
    assert!(!site.config().contains("on_write"), "MariaDB sets last_update itself");
    for command in ["check", "plan", "sync", "verify"] {
        site.morhub_with(&urls, command).exits(0);
    }
    let customers = sorted(&rental, IN_RENTAL);
    assert_eq!(customers, sorted(&music, IN_MUSIC));
    assert!(customers.len() == 599 + 59 && before.iter().all(|row| customers.contains(row)));
    assert_eq!(rental.count("customer where create_date > now() - interval 1 day"), 59);
}
