//! The two laws of joins, on random values: writing what was read changes nothing, and after a write, reading gives what
//! was written.

use super::shapes::{ADDRESSES, CHILDREN, FLAT, PAIRS, Shape, release_flat_brake};
use crate::harness::{App, Engine, on_every_engine};
use fastrand::Rng;

on_every_engine!(for_addresses, for_pairs, for_children);

const PEOPLE: usize = 25;
const ROUNDS: usize = 4;

fn for_addresses(engine: Engine) {
    check_laws(engine, &ADDRESSES);
}

fn for_pairs(engine: Engine) {
    check_laws(engine, &PAIRS);
}

fn for_children(engine: Engine) {
    check_laws(engine, &CHILDREN);
}

/// Few values, so that records often want the same rows. A country without a city is not among them.
fn random_values(random: &mut Rng) -> [&'static str; 4] {
    let mut pick = |values: &[&'static str]| values[random.usize(..values.len())];
    let city = pick(&["null", "'London'", "'london'", "'Åre'"]);
    let country = if city == "null" { "null" } else { pick(&["null", "'Canada'", "'Côte d''Ivoire'"]) };
    [pick(&["null", "'Ann'", "'a.b'"]), pick(&["null", "'1 High St'", "'50% [?]'"]), city, country]
}

/// A new row never has the e-mail address of a deleted one, whose record it would bring back.
fn edit_at_random(flat: &App, random: &mut Rng, round: usize) {
    let mut statements = Vec::new();
    for n in 0..PEOPLE {
        let email = format!("'p{n:02}x{round}@example.test'");
        let person = format!("email like 'p{n:02}%'");
        let [name, street, city, country] = random_values(random);
        let is_there = flat.count(&format!("people where {person}")) > 0;
        statements.push(match (is_there, random.u8(..8)) {
            (false, _) => format!("insert into people (email, name, street, city, country) values ({email}, {name}, {street}, {city}, {country})"),
            (true, 0) => format!("delete from people where {person}"),
            (true, 1..4) => format!("update people set street = {street} where {person}"),
            (true, _) => format!("update people set name = {name}, city = {city}, country = {country} where {person}"),
        });
    }
    flat.execute(&statements.join(";"));
}

fn check_laws(engine: Engine, shape: &Shape) {
    let (site, [a, b]) = shape.empty(engine, "");
    release_flat_brake(&site);
    let mut random = Rng::with_seed(engine.pick(1, 2, 3));
    for round in 0..ROUNDS {
        edit_at_random(&a, &mut random, round);
        let written = a.rows(FLAT);
        site.sync();
        assert_eq!(b.rows(shape.query), written, "round {round}");
        assert_eq!(a.rows(FLAT), written, "round {round} has echoed");
    }
    site.morhub("verify").exits(0);

    // A system that is installed afresh is read whole, and is then given all that has been read.
    let before = [a.dump(), b.dump()];
    site.morhub("uninstall b").exits(0);
    site.grant();
    site.morhub("install b").exits(0);
    site.sync();
    assert_eq!([a.dump(), b.dump()], before);
}
