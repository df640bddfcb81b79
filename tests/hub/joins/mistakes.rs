//! Joins that cannot be followed, or not be written back without ambiguity.

use super::shapes::{ADDRESSES, CHILDREN, PAIRS, Shape};
use crate::harness::Engine;

/// Each case replaces part of the map, and gives words that `check` must then say.
fn assert_mistakes(shape: &Shape, cases: &[(&str, &str, &str)]) {
    let (site, _) = shape.empty(Engine::Sqlite, "");
    let sound = site.config();
    for (old, new, words) in cases {
        site.configure(&sound);
        site.reconfigure(old, new);
        site.morhub("check").fails(2, &[words]);
    }
}

#[test]
fn with_via() {
    assert_mistakes(
        &ADDRESSES,
        &[
            ("table = \"addresses\"", "table = \"adresses\"", "there is no table \"adresses\""),
            ("via = \"address_id\"", "via = \"adress_id\"", "has no column \"adress_id\""),
            ("via = \"address_id\"", "via = \"country.id\"", "circle of joins"),
            ("via = \"address_id\"", "via = \"address_id\", on = \"id\"", "give either `via`"),
            ("via = \"address_id\"", "via = \"address_id\", first = [\"id\"]", "need `on`"),
            ("via = \"address_id\"", "via = \"address_id\", key = [\"street\"]", "has no unique index"),
            (
                "via = \"address_id\"",
                "via = \"address_id\", where = \"nothing = 1\"",
                "`where` for addresses",
            ),
            ("\"address.street\"", "\"address.stret\"", "address.street"),
            ("\"address.street\"", "\"address.id\"", "links the row to its record"),
            ("\"address.street\"", "\"address_id\"", "says which row is joined"),
            ("\"address.street\"", "{ read = \"address | string\" }", "name a column of it"),
            (", district = \"none\"", "", "column district of addresses needs a value"),
            (
                "\"city.country_id\", lookup = true, create = true",
                "\"city.country_id\"",
                "make it a lookup too",
            ),
            ("\"city.country_id\", lookup = true,", "\"city.country_id\",", "`create` needs `lookup = true`"),
            (
                "table = \"customers\"",
                "table = \"customers\"\nperson.capture = \"staging\"",
                "cannot go with `join`",
            ),
            (
                "table = \"customers\"",
                "table = \"customers\"\nperson.join.name = { table = \"cities\", via = \"id\" }",
                "has the name of a column",
            ),
            (
                "table = \"addresses\", via = \"address_id\", insert = { street = \"\", district = \"none\" } }",
                "table = \"addresses\", via = \"address_id\" }\nperson.join.twin = { table = \"addresses\", via = \"address_id\" }",
                "both write the same rows",
            ),
        ],
    );
}

#[test]
fn with_on() {
    assert_mistakes(
        &CHILDREN,
        &[
            (
                "table = \"homes\", on = \"party\"",
                "table = \"homes\", on = { party = \"name\" }",
                "(name) is not unique in parties",
            ),
            ("\"home.street\"", "\"mail.place\"", "by which `first` picks the row"),
            ("\"home.street\"", "\"home.party\"", "links the row to its record"),
            ("on = \"party\" }", "on = \"party\", on_write = { city = \"x\" } }", "which `on_write` sets"),
            ("on = \"party\" }", "on = \"party\", lookup = true }", "`lookup` needs `via`"),
            (
                "table = \"parties\"",
                "table = \"parties\"\nperson.on_write = { name = \"x\" }",
                "`name` and `on_write` both write",
            ),
            (
                "table = \"parties\"",
                "table = \"parties\"\nperson.on_write = { id = 1 }",
                "`on_write` cannot set id",
            ),
            (
                "table = \"parties\"",
                "table = \"parties\"\nperson.modified = \"home.city\"",
                "home.city is joined",
            ),
            (
                "table = \"parties\"",
                "table = \"parties\"\nperson.on_delete.set.id = { now = true }",
                "every row would count as deleted",
            ),
        ],
    );
    assert_mistakes(
        &PAIRS,
        &[("\"meta_key\", \"meta_value\"", "\"meta_key\"", "name the column of the key")],
    );
}

#[test]
fn another_types_rows_are_not_written_through_a_join() {
    let (site, _) = ADDRESSES.empty(
        Engine::Sqlite,
        "place = { table = \"addresses\", fields = { street = \"street\" }, create = false }",
    );
    site.extend("[types.place.properties]\nstreet = \"string\"");
    site.morhub("check").fails(2, &["the rows of addresses are records of their own", "mode = \"publish\""]);
}
