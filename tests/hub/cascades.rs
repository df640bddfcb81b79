//! Deletes that would take other rows with them.

use crate::harness::shop::{self, assert_healthy};
use crate::harness::{App, Engine, Site, assert_mentions, on_every_engine};

on_every_engine!(
    an_approval_covers_only_the_rows_that_it_showed,
    rows_that_a_trigger_removes_hold_the_delete,
    one_problem_shows_both_children_and_what_a_trigger_removes,
    a_table_under_cascade_needs_no_question,
    rows_that_a_trigger_removes_hold_a_soft_delete,
    a_search_index_and_an_audit_trail_need_no_question;
    on_servers: a_child_that_is_being_committed_holds_the_delete,
);

const NOTES: &str = "create table notes (customer bigint, body varchar(20))";
const REMOVE_NOTES: &str = "delete from notes where customer = old.id";

/// Runs statements after each `event` on a customer.
fn trigger(site: &Site, engine: Engine, app: &App, event: &str, body: &str) {
    let start = format!("create trigger on_{event} after {event} on customers for each row");
    app.execute(&match engine {
        Engine::Postgres => format!(
            "create function on_{event}() returns trigger language plpgsql as $$ begin {body}; return null; end $$;
             {start} execute function on_{event}()"
        ),
        _ => format!("{start} begin {body}; end"),
    });
    // On PostgreSQL it runs with morhub's rights.
    if engine == Engine::Postgres {
        site.grant();
    }
}

fn add_three(site: &Site, a: &App) {
    site.reconfigure("[systems.a.map]\n", "[systems.a.map]\ncustomer.brake = false\n");
    a.execute("insert into customers (name) values ('Ash'), ('Cedar'), ('Elm')");
    site.sync();
}

/// Birch is 70 in `b`, and there are three more customers whose deletes nothing stands against.
fn with_four(engine: Engine) -> (Site, [App; 2]) {
    let (site, [a, b]) = shop::with_birch(engine);
    add_three(&site, &a);
    (site, [a, b])
}

fn a_child_that_is_being_committed_holds_the_delete(engine: Engine) {
    for (column, key, value) in [
        ("bigint", "(id) on delete cascade", "70"),
        ("bigint", "(id) on delete set null", "70"),
        ("varchar(60)", "(email) on delete cascade", "'birch@x.no'"),
    ] {
        let (site, [a, b]) = with_four(engine);
        b.execute(&format!(
            "create table visits (customer {column}, foreign key (customer) references customers {key})"
        ));
        // A delete that waits for the child's lock, or comes after the count of children, lingers here.
        let pause = engine.pick(
            "",
            "create function pause() returns trigger language plpgsql as
                 $$ begin perform pg_sleep(0.2); return null; end $$;
             create trigger pause before delete on customers execute function pause()",
            "create trigger pause before delete on customers for each row do sleep(0.2)",
        );
        b.execute(pause);
        let (_hub, slow) = (site.run(), b.connect());
        slow.execute(&format!("begin; insert into visits values ({value})"));
        a.execute("delete from customers where name in ('Birch', 'Elm')");
        let deleting = engine.pick(
            "",
            "select count(*) from pg_stat_activity where usename = '{hub}' and wait_event = 'PgSleep'",
            "select count(*) from information_schema.processlist where db = database() and state = 'User sleep'",
        );
        b.administrator().wait_for(deleting, &["1"]);
        slow.execute("commit");
        assert_mentions(&site.sync_with_problems(&["children|b|70"]), &["1 row of `visits`"]);
        assert_eq!((b.count("customers"), b.count("visits where customer is not null")), (3, 1), "{key}");
    }
}

fn an_approval_covers_only_the_rows_that_it_showed(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    b.execute(
        "create table visits (id int primary key, customer bigint,
             foreign key (customer) references customers (id) on delete cascade);
         create table photos (visit int, foreign key (visit) references visits (id) on delete cascade);
         insert into visits values (1, 70), (2, 70); insert into photos values (1)",
    );
    a.execute("delete from customers");
    for (shown, newcomer) in [
        ("1 row of `photos`, 2 rows of `visits`", "insert into visits values (3, 70)"),
        ("1 row of `photos`, 3 rows of `visits`", "insert into photos values (3)"),
    ] {
        assert_mentions(&site.sync_with_problems(&["children|b|70"]), &[shown]);
        b.execute(newcomer);
        site.morhub("problems approve --all").exits(3);
    }
    assert_eq!((b.count("customers"), b.count("visits"), b.count("photos")), (1, 3, 2));
    // An approval that has been outgrown does not come back into force, since other rows may have taken the places.
    b.execute("delete from photos where visit = 1");
    site.sync_with_problems(&["children|b|70"]);
    b.execute("delete from visits where id = 2");
    site.morhub("problems approve --all").exits(0);
    assert_eq!((b.count("customers"), b.count("visits"), b.count("photos")), (0, 0, 0));
}

fn rows_that_a_trigger_removes_hold_the_delete(engine: Engine) {
    let (site, [a, b]) = with_four(engine);
    let plain = engine.pick("without rowid", "", "");
    b.execute(&format!(
        "{NOTES}; insert into notes values (70, 'one'), (70, 'two');
         create table tags (customer bigint primary key) {plain}; insert into tags values (70)"
    ));
    trigger(
        &site,
        engine,
        &b,
        "delete",
        &format!("{REMOVE_NOTES}; delete from tags where customer = old.id"),
    );
    a.execute("delete from customers");
    assert_mentions(&site.sync_with_problems(&["children|b|70"]), &["2 rows of `notes`, 1 row of `tags`"]);
    assert_eq!((b.count("customers"), b.count("notes"), b.count("tags")), (1, 2, 1));
    assert_healthy(&site, [&a, &b]);
    site.morhub("problems approve --all").exits(0);
    assert_eq!((b.count("customers where id = 70"), b.count("notes")), (0, 0));
}

/// Only trying the delete shows what a trigger removes, and it is not tried while children hold it.
fn one_problem_shows_both_children_and_what_a_trigger_removes(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    b.execute(&format!(
        "{NOTES}; insert into notes values (70, 'one');
         create table visits (customer bigint, foreign key (customer) references customers (id) on delete cascade);
         insert into visits values (70), (70)"
    ));
    trigger(&site, engine, &b, "delete", REMOVE_NOTES);
    // Children that morhub may not read show only in the trial too.
    if engine == Engine::Postgres {
        b.execute("grant select on visits to public");
    }
    a.execute("delete from customers");
    assert_mentions(&site.sync_with_problems(&["children|b|70"]), &["2 rows of `visits`"]);
    site.morhub("problems approve --all").exits(3);
    assert_mentions(&site.sync_with_problems(&["children|b|70"]), &["1 row of `notes`, 2 rows of `visits`"]);
    assert_eq!((b.count("customers"), b.count("notes"), b.count("visits")), (1, 1, 2));
    site.morhub("problems approve --all").exits(0);
    assert_eq!((b.count("customers"), b.count("notes"), b.count("visits")), (0, 0, 0));
}

fn rows_that_a_trigger_removes_hold_a_soft_delete(engine: Engine) {
    let (site, [a, b]) = with_four(engine);
    b.execute(&format!(
        "{NOTES}; insert into notes values (70, 'one');
         create table visits (customer bigint, foreign key (customer) references customers (id) on delete cascade);
         insert into visits select id from customers"
    ));
    trigger(&site, engine, &b, "update", &format!("{REMOVE_NOTES} and new.note = 'gone'"));
    site.reconfigure("[systems.b.map]\n", "[systems.b.map]\ncustomer.on_delete.set.note = 'gone'\n");
    a.execute("delete from customers");
    assert_mentions(&site.sync_with_problems(&["children|b|70"]), &[": 1 row of `notes`;", "are not saved"]);
    assert_eq!((b.count("customers where note = 'gone'"), b.count("notes")), (3, 1));
    site.morhub("problems approve --all").exits(0);
    assert_eq!([b.count("customers where note = 'gone'"), b.count("notes"), b.count("visits")], [4, 0, 4]);
}

fn a_table_under_cascade_needs_no_question(engine: Engine) {
    let (site, [a, b]) = with_four(engine);
    b.execute(&format!(
        "{NOTES}; insert into notes select id, 'note' from customers;
         create table visits (customer bigint, foreign key (customer) references customers (id) on delete cascade);
         insert into visits select id from customers"
    ));
    trigger(&site, engine, &b, "delete", REMOVE_NOTES);
    site.reconfigure("[systems.b.map]\n", "[systems.b.map]\ncustomer.cascade = ['notes', 'vists']\n");
    site.morhub("check").fails(2, &["`cascade` names \"vists\""]);
    site.reconfigure("vists", "visits");
    a.execute("delete from customers");
    site.sync();
    assert_eq!((b.count("customers"), b.count("notes"), b.count("visits")), (0, 0, 0));
}

fn a_search_index_and_an_audit_trail_need_no_question(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    let index = engine.pick(
        "create virtual table words using fts5 (customer, name)",
        "create table words (customer bigint, name tsvector)",
        "create table words (customer bigint primary key, name text, fulltext (name))",
    );
    b.execute(&format!(
        "{index}; {NOTES}; insert into notes values (70, 'one'); create table audit (id bigint)"
    ));
    let name = engine.pick("new.name", "to_tsvector(new.name)", "new.name");
    trigger(&site, engine, &b, "insert", &format!("insert into words values (new.id, {name})"));
    trigger(&site, engine, &b, "update", &format!("update words set name = {name} where customer = new.id"));
    let forget = "delete from words where customer = old.id; insert into audit values (old.id)";
    trigger(&site, engine, &b, "delete", &format!("{forget}; {REMOVE_NOTES}"));
    add_three(&site, &a);
    assert_eq!(b.count("words"), 3);
    a.execute("delete from customers");
    assert_mentions(&site.sync_with_problems(&["children|b|70"]), &[": 1 row of `notes`;"]);
    assert_eq!([b.count("customers"), b.count("words"), b.count("audit"), b.count("notes")], [1, 0, 3, 1]);
}

/// The delete is tried and undone, which MariaDB's FULLTEXT indexes survive only with care.
#[test]
#[ignore = "needs MariaDB: run scripts/test"]
fn a_row_whose_delete_is_held_can_still_be_searched_for() {
    let (site, [a, b]) = shop::with_birch(Engine::MySql);
    b.execute(&format!(
        "create fulltext index words on customers (name); {NOTES}; insert into notes values (70, 'one')"
    ));
    trigger(&site, Engine::MySql, &b, "delete", REMOVE_NOTES);
    a.execute("delete from customers");
    site.sync_with_problems(&["children|b|70"]);
    assert_eq!(b.rows("select id from customers where match (name) against ('Birch')"), ["70"]);
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn children_that_morhub_may_not_read_hold_only_their_own_parents() {
    let (site, [a, b]) = with_four(Engine::Postgres);
    b.execute(
        "create table visits (customer bigint references customers on delete cascade);
         create table calls (customer bigint references customers on delete set null);
         revoke all on visits, calls from {hub}; insert into visits values (70), (70); insert into calls values (70)",
    );
    a.execute("delete from customers");
    assert_mentions(&site.sync_with_problems(&["children|b|70"]), &["1 row of `calls`, 2 rows of `visits`"]);
    assert_eq!((b.count("customers"), b.count("visits"), b.count("calls where customer = 70")), (1, 2, 1));
}

#[test]
#[ignore = "needs MariaDB: run scripts/test"]
fn a_delete_that_could_not_be_undone_is_not_tried() {
    let (site, [a, b]) = shop::with_birch(Engine::MySql);
    b.execute(&format!("{NOTES} engine = MyISAM; insert into notes values (70, 'one')"));
    trigger(&site, Engine::MySql, &b, "delete", REMOVE_NOTES);
    a.execute("delete from customers");
    assert_mentions(&site.sync_with_problems(&["children|b|70"]), &["any rows of `notes`"]);
    assert_eq!(b.count("notes"), 1);
}

#[test]
#[ignore = "needs MariaDB: run scripts/test"]
fn a_user_that_cannot_see_every_foreign_key_asks_first() {
    let (site, [a, b]) = shop::with_birch(Engine::MySql);
    let tables = b.rows("show tables");
    b.execute(
        "create table visits (customer bigint, foreign key (customer) references customers (id) on delete cascade);
         insert into visits values (70); revoke all on {hub}.* from {hub}",
    );
    for table in tables {
        b.execute(&format!("grant all on {table} to {{hub}}"));
    }
    a.execute("delete from customers");
    assert_mentions(&site.sync_with_problems(&["children|b|70"]), &["may not read"]);
    assert_eq!(b.count("visits"), 1);
}

#[test]
#[ignore = "needs MariaDB: run scripts/test"]
fn a_foreign_key_that_cascades_from_a_triggers_delete_is_asked_about() {
    let (site, [a, b]) = with_four(Engine::MySql);
    b.execute(
        "create table notes (id int primary key, customer bigint); insert into notes values (1, 70);
         create table payments (note int, foreign key (note) references notes (id) on delete cascade);
         insert into payments values (1)",
    );
    trigger(&site, Engine::MySql, &b, "delete", REMOVE_NOTES);
    site.reconfigure("[systems.b.map]\n", "[systems.b.map]\ncustomer.cascade = ['notes']\n");
    a.execute("delete from customers");
    assert_mentions(&site.sync_with_problems(&["children|b|70"]), &[": any rows of `payments`"]);
    assert_eq!((b.count("customers"), b.count("payments")), (1, 1));
    site.morhub("problems approve --all").exits(0);
    assert_eq!((b.count("customers"), b.count("payments")), (0, 0));
}

#[test]
#[ignore = "needs MariaDB: run scripts/test"]
fn on_mariadb_versioned_tables_and_procedures_hide_no_rows() {
    let procedure = "create procedure forget(who bigint) delete from notes where customer = who";
    let myisam = format!("alter table notes engine = MyISAM; {procedure}");
    let function = "alter table notes engine = MyISAM; create function forget(who bigint) returns int
        begin delete from notes where customer = who; return 1; end";
    for (setup, body, shown) in [
        (function, "do forget(old.id)", "any rows of `notes`"),
        ("alter table notes add system versioning", REMOVE_NOTES, "any rows of `notes`"),
        ("alter table customers add system versioning", REMOVE_NOTES, "1 row of `notes`"),
        (&myisam, "call forget(old.id)", "any rows of `notes`"),
        (procedure, "call forget(old.id)", "any rows of `other tables`"),
    ] {
        let (site, [a, b]) = shop::with_birch(Engine::MySql);
        b.execute(&format!("{NOTES}; insert into notes values (70, 'one'); {setup}"));
        trigger(&site, Engine::MySql, &b, "delete", body);
        a.execute("delete from customers");
        assert_mentions(&site.sync_with_problems(&["children|b|70"]), &[shown]);
        assert_eq!((b.count("customers"), b.count("notes")), (1, 1), "{setup}");
        site.morhub("problems approve --all").exits(0);
        assert_eq!((b.count("customers"), b.count("notes")), (0, 0), "{setup}");
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_trigger_that_empties_or_drops_a_table_holds_the_delete() {
    for body in ["truncate notes", "execute 'drop table ' || 'notes'"] {
        let (site, [a, b]) = shop::with_birch(Engine::Postgres);
        b.execute(&format!("{NOTES}; insert into notes values (70, 'one')"));
        trigger(&site, Engine::Postgres, &b, "delete", body);
        b.execute("alter function on_delete security definer");
        a.execute("delete from customers");
        assert_mentions(&site.sync_with_problems(&["children|b|70"]), &["any rows of `notes`"]);
        assert_eq!((b.count("customers"), b.count("notes")), (1, 1), "{body}");
        site.morhub("problems approve --all").exits(0);
        assert_eq!(b.count("customers"), 0, "{body}");
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_search_index_excuses_one_row_for_each_delete_and_not_on_average() {
    let (site, [a, b]) = with_four(Engine::Postgres);
    b.execute("create table words (customer bigint, name tsvector); insert into words values (70), (70)");
    trigger(&site, Engine::Postgres, &b, "insert", "insert into words values (new.id)");
    trigger(&site, Engine::Postgres, &b, "update", "update words set name = null where customer = new.id");
    trigger(&site, Engine::Postgres, &b, "delete", "delete from words where customer = old.id");
    a.execute("delete from customers");
    assert_mentions(&site.sync_with_problems(&["children|b|70"]), &["2 rows of `words`"]);
    assert_eq!((b.count("customers"), b.count("words")), (1, 2));
}

#[test]
#[ignore = "needs MariaDB: run scripts/test"]
fn an_audit_trail_that_cannot_roll_back_needs_no_question() {
    let (site, [a, b]) = shop::with_birch(Engine::MySql);
    b.execute("create table audit (id bigint, what text) engine = MyISAM");
    let body = "declare who varchar(80) default coalesce(current_user(), user());
        if (old.id in (70)) and not exists (select count(*) from audit having max(id) = 1) then
            insert into audit (id, what) values (old.id, concat(who, now(), json_object('n', left(old.name, 2)),
                cast(old.id as char(9)), date_format(utc_timestamp(), '%Y'), ifnull(uuid(), md5(trim(old.name)))));
        end if";
    trigger(&site, Engine::MySql, &b, "delete", body);
    a.execute("delete from customers");
    site.sync();
    assert_eq!((b.count("customers"), b.count("audit")), (0, 1));
}

#[test]
fn a_row_is_saved_as_the_deletes_of_its_children_have_left_it() {
    let types = "[types]
        node.properties = { name = 'string', parent = { ref = 'node' } }
        leaf.properties = { node = { ref = 'node' } }";
    let mut tables =
        "create table nodes (id {id}, name varchar(9), parent bigint, children integer default 0);
        create table leaves (id {id}, parent bigint);
        create trigger nodes_update after update of parent on nodes begin
        update nodes set children = children - 1 where id = old.parent;
        update nodes set children = children + 1 where id = new.parent; end;"
            .to_owned();
    for table in ["nodes", "leaves"] {
        for (event, change, row) in [("insert", "+ 1", "new"), ("delete", "- 1", "old")] {
            tables += &format!(
                "create trigger {table}_{event} after {event} on {table} begin
                 update nodes set children = children {change} where id = {row}.parent; end;"
            );
        }
    }
    let maps = "node = { table = 'nodes', brake = false, fields = { name = 'name', parent = 'parent' } }
        leaf = { table = 'leaves', brake = false, fields = { node = 'parent' } }";
    let (site, [a, b]) = Site::new(Engine::Sqlite, types, [(tables.as_str(), maps); 2]);
    a.execute(
        "insert into nodes (name, parent) values ('1st', null), ('2nd', 1), ('3rd', 2);
         insert into leaves (parent) values (3), (3)",
    );
    site.sync();
    let counts = "select children from nodes order by name";
    assert_eq!(b.rows(counts), ["1", "1", "2"]);

    crate::harness::tick();
    let since = morhub_schemas::Timestamp::now();
    a.execute("delete from leaves; delete from nodes");
    site.sync();
    assert_eq!(b.count("nodes"), 0);
    site.morhub(&format!("undo --system a --since {since} --yes")).exits(0);
    assert_eq!(b.rows(counts), ["1", "1", "2"]);
}
