//! A system that has a row of a record is sent only the properties that have changed.

use crate::harness::people::{self, ANN, TABLE, TYPES};
use crate::harness::{Engine, Site};

const ROW: &str = "select name, city, phone from people";

#[test]
fn a_value_that_waits_outlasts_edits_to_the_rest_of_its_row() {
    let (site, [a, b]) = people::empty(Engine::Sqlite, ["", ""]);
    b.execute(
        "create table closed (city text); insert into closed values ('Rome');
         create trigger refuse before update of city on people when new.city in (select city from closed)
         begin select raise(abort, 'closed'); end",
    );
    a.execute(ANN);
    site.sync();
    a.execute("update people set city = 'Rome'");
    site.sync_with_problems(&["refused|b|1"]);
    b.execute("update people set name = 'Anne'");
    site.sync_with_problems(&["refused|b|1"]);
    a.execute("update people set phone = '2'");
    site.sync_with_problems(&["refused|b|1"]);
    assert_eq!(b.rows(ROW), ["Anne|Oslo|2"]);

    b.execute("delete from closed");
    site.sync();
    assert_eq!([a.rows(ROW), b.rows(ROW)], [["Anne|Rome|2"]; 2]);
}

#[test]
fn an_expression_has_the_properties_that_did_not_change() {
    let labelled =
        people::map("fields.city = { read = 'city', write = { city = 'city', kind = 'name ~ city' } }");
    let (site, [a, b]) = Site::new(Engine::Sqlite, TYPES, [(TABLE, &people::map("")), (TABLE, &labelled)]);
    a.execute(ANN);
    site.sync();
    a.execute("update people set city = 'Rome'");
    site.sync();
    assert_eq!(b.rows("select kind from people"), ["AnnRome"]);
}
