//! Applications that write while morhub does.

use super::shapes::{ADDRESSES, CHILDREN, FLAT, PAIRS, POLL, Shape, crowd};
use crate::harness::{App, Engine, on_every_engine};
use fastrand::Rng;

on_every_engine!(no_edit_of_an_address_is_lost, no_edit_of_a_pair_is_lost, no_edit_of_a_child_is_lost);

const PEOPLE: usize = 6;
const EDITS: usize = 120;

fn no_edit_of_an_address_is_lost(engine: Engine) {
    let update = "update addresses set street = '{value}' where id = (select address_id from customers where id = {id})";
    race(engine, &ADDRESSES, &[update]);
}

fn no_edit_of_a_pair_is_lost(engine: Engine) {
    let update =
        "update meta set meta_value = '{value}' where user_id = {id} and meta_key = 'billing-street'";
    let replace = "delete from meta where user_id = {id} and meta_key = 'billing-street';
        insert into meta (user_id, meta_key, meta_value) values ({id}, 'billing-street', '{value}')";
    race(engine, &PAIRS, &[update, replace]);
}

fn no_edit_of_a_child_is_lost(engine: Engine) {
    race(engine, &CHILDREN, &["update homes set street = '{value}' where party = {id}"]);
}

/// One side edits streets by one of `edits`, and the other the cities in the same rows. The last of each must win.
fn race(engine: Engine, shape: &Shape, edits: &[&str]) {
    for keys in ["", POLL] {
        let (site, [a, b]) = shape.empty(engine, &format!("person.brake = false\n{keys}"));
        a.execute(&crowd(PEOPLE));
        site.sync();
        let _hub = site.run();
        let [cities, streets] = std::thread::scope(|scope| {
            let flat = scope
                .spawn(|| edit(&a.connect(), &["update people set city = '{value}' where id = {id}"], 1));
            let joined = edit(&b.connect(), edits, 2);
            [flat.join().unwrap(), joined]
        });
        let expected =
            Vec::from_iter((0..PEOPLE).map(|n| format!("P{n}|{}|{}|Norway", streets[n], cities[n])));
        let expected = Vec::from_iter(expected.iter().map(String::as_str));
        a.wait_for(FLAT, &expected);
        b.wait_for(shape.query, &expected);
    }
}

/// Returns each person's last value.
fn edit(app: &App, statements: &[&str], seed: u64) -> Vec<String> {
    let mut random = Rng::with_seed(seed);
    let mut last = vec![String::new(); PEOPLE];
    for n in 0..EDITS {
        let person = if n < PEOPLE { n } else { random.usize(..PEOPLE) };
        last[person] = format!("v{n}");
        let statement = statements[random.usize(..statements.len())];
        app.execute(&statement.replace("{value}", &last[person]).replace("{id}", &(person + 1).to_string()));
    }
    last
}
