//! Rows that point at a record, of which the first of a kind counts.

use super::shapes::{ANN_AND_BO, CHILDREN, FLAT, POLL, release_flat_brake};
use crate::harness::{Engine, Site, assert_mentions, on_every_engine, wait_until};

on_every_engine!(
    the_first_of_a_kind_is_the_records,
    clearing_a_value_keeps_what_else_its_row_has,
    a_row_of_another_kind_dates_no_edit,
    rows_that_are_not_joined_hold_a_delete,
    a_main_row_and_its_later_children_are_one_record,
    a_joined_column_can_be_a_reference,
);

const EMAILS: &str = "select email from people order by id";

fn the_first_of_a_kind_is_the_records(engine: Engine) {
    for keys in ["", POLL] {
        let (site, [a, b]) = CHILDREN.with_two(engine, keys);
        site.morhub("check").exits(0);
        b.execute(
            "update contacts set place = 2;
            insert into contacts (party, kind, place, detail) values (1, 'phone', 0, '555'), (1, 'email', 1, 'anna@example.test'),
                (2, 'email', 10, 'bob@example.test')",
        );
        site.sync();
        assert_eq!(a.rows(EMAILS), ["anna@example.test", "bo@example.test"]);
        a.execute("update people set email = 'annie@example.test' where id = 1");
        site.sync();
        let expected = ["555", "annie@example.test", "ann@example.test"];
        assert_eq!(b.rows("select detail from contacts where party = 1 order by place"), expected);
        b.execute("delete from contacts where detail = 'bo@example.test'");
        site.sync();
        assert_eq!(a.rows(EMAILS), ["annie@example.test", "bob@example.test"]);
        site.assert_quiet(&[&a, &b]);
    }
}

fn clearing_a_value_keeps_what_else_its_row_has(engine: Engine) {
    let (site, [a, b]) = CHILDREN.with_two(engine, "");
    release_flat_brake(&site);
    b.execute("update contacts set note = 'at work' where party = 1");
    a.execute("update people set email = null, street = null; update people set city = null, country = null where name = 'Bo'");
    site.sync();
    assert_eq!(b.rows("select party, detail, note from contacts"), ["1|null|at work"]);
    assert_eq!(b.rows("select party, street, city from homes"), ["1|null|London"]);
    site.assert_quiet(&[&a, &b]);
}

fn a_row_of_another_kind_dates_no_edit(engine: Engine) {
    let (site, [a, b]) = CHILDREN.with_two(engine, "");
    b.execute("update contacts set detail = 'older@example.test' where party = 1");
    a.execute("update people set email = 'newer@example.test' where id = 1");
    b.execute("insert into contacts (party, kind, detail) values (1, 'phone', '555')");
    b.execute("update contacts set detail = '556' where kind = 'phone'");
    site.sync();
    assert_eq!(a.rows(EMAILS)[0], "newer@example.test");
    assert_eq!(
        b.rows("select detail from contacts where party = 1 order by kind"),
        ["newer@example.test", "556"]
    );
}

fn rows_that_are_not_joined_hold_a_delete(engine: Engine) {
    let (site, [a, b]) = CHILDREN.with_two(engine, "");
    release_flat_brake(&site);
    b.execute("insert into contacts (party, kind, place, detail) values (1, 'phone', 1, '555'), (2, 'email', 1, 'bob@example.test')");
    b.execute("update contacts set place = 0 where place is null");
    site.sync();
    let before = b.dump();
    a.execute("delete from people");
    assert_mentions(&site.sync_with_problems(&["children|b|1"]), &["contacts"]);
    assert_eq!(b.rows(CHILDREN.query), [ANN_AND_BO[0]]);
    assert_eq!(b.rows("select party from contacts"), ["1", "1"]);

    site.morhub("undo --system a --since 1m --property deleted --yes");
    site.sync();
    assert_eq!(b.dump(), before);

    a.execute("delete from people where name = 'Ann'");
    site.sync_with_problems(&["children|b|1"]);
    site.morhub("problems approve --all");
    site.sync();
    assert_eq!(b.count("contacts where party = 1") + b.count("homes where party = 1"), 0);
}

fn a_main_row_and_its_later_children_are_one_record(engine: Engine) {
    for keys in ["", POLL] {
        let (site, [a, b]) = CHILDREN.with_two(engine, keys);
        site.reconfigure("person.table = \"parties\"", "person.table = \"parties\"\nperson.create = false");
        a.execute("insert into people (email, city) values ('cy@example.test', 'Rome')");
        site.sync();
        let _hub = site.run();
        b.execute("insert into parties (name) values ('Cy')");
        wait_until("the hub has seen the main row", || {
            b.count("morhub_state where body like '%\"marked\":true%'") > 0
        });
        b.execute("insert into contacts (party, kind, detail) values (3, 'email', 'cy@example.test')");
        let expected = [ANN_AND_BO[0], ANN_AND_BO[1], "Cy|null|Rome|null"];
        a.wait_for(FLAT, &expected);
        b.wait_for(CHILDREN.query, &expected);
    }
}

fn a_joined_column_can_be_a_reference(engine: Engine) {
    let types = r#"
        types.team = { match = [["name"]], properties = { name = "string" } }
        types.person = { match = [["name"]], properties = { name = "string", team = { ref = "team" } } }"#;
    let teams = "create table teams (id {id}, name varchar(40));";
    let team = r#"team = { table = "teams", fields = { name = "name" } }"#;
    let flat = (
        format!("{teams} create table people (id {{id}}, name varchar(40), team bigint)"),
        format!("{team}\nperson = {{ table = \"people\", fields = {{ name = \"name\", team = \"team\" }} }}"),
    );
    let joined = (
        format!(
            "{teams} insert into teams (name) values ('Blue'); create table people (id {{id}}, name varchar(40));
            create table members (person bigint primary key, team bigint not null)"
        ),
        format!(
            "{team}\nperson.table = \"people\"\nperson.join.member = {{ table = \"members\", on = \"person\" }}
            person.fields = {{ name = \"name\", team = \"member.team\" }}"
        ),
    );
    let (site, [a, b]) = Site::new(
        engine,
        &format!("[types]{}", types.replace("types.", "")),
        [(&flat.0, &flat.1), (&joined.0, &joined.1)],
    );
    a.execute("insert into teams (name) values ('Red'); insert into people (name, team) values ('Ann', 1), ('Bo', 1)");
    site.sync();
    assert_eq!(b.rows("select team from members"), ["2", "2"]);
    b.execute("update members set team = 1 where person = 2");
    a.execute("update people set team = null where name = 'Ann'");
    site.sync();
    assert_eq!(a.rows("select team from people order by id"), ["null", "2"]);
    assert_eq!(b.rows("select person, team from members"), ["2|1"]);
    a.execute("update people set team = 1; delete from teams where name = 'Blue'");
    site.sync();
    assert_eq!(b.rows("select t.name from members left join teams t on t.id = team"), ["Red", "Red"]);
}
