//! Rows without a match key that both sides have already, as after starting over.

use crate::harness::shop::{self, ORDERS, assert_both, numbers};
use crate::harness::{App, Engine, Site, assert_mentions, columns, on_every_engine};
use serde_json::json;

on_every_engine!(equal_rows_are_held_and_then_linked);

const ROWS: &str = "insert into customers (id, name, email) values (1, 'Birch', 'birch@x.no');
    insert into orders (customer_id, order_no) values (1, 'A'), (1, 'B'), (1, 'B')";

/// Syncs, and expects just one `doubles` problem. Whichever system was scanned later has it.
#[track_caller]
fn assert_held(site: &Site) -> String {
    site.morhub("sync").exits(3);
    assert_eq!(columns(&site.problems(), &["kind"]), ["doubles"]);
    columns(&site.problems(), &["message"]).remove(0)
}

fn equal_rows_are_held_and_then_linked(engine: Engine) {
    let (site, [a, b]) = shop::empty(engine);
    a.execute(ROWS);
    b.execute(&format!("{ROWS}, (1, 'C')"));
    assert_mentions(&assert_held(&site), &["3 of", "`order`"]);
    assert_eq!((a.count("orders"), b.count("orders")), (3, 4));
    a.execute("update orders set order_no = 'A2' where order_no = 'A'; update customers set city = 'Oslo'");
    assert_held(&site);
    assert_eq!(b.rows("select city from customers"), ["Oslo"]);
    site.morhub("problems discard --all").exits(0);
    assert_both([&a, &b], ORDERS, &["A2|Birch", "B|Birch", "B|Birch", "C|Birch"]);
    site.morhub("verify").exits(0);
}

#[test]
fn equal_rows_are_copied_once_approved() {
    let (site, [a, b]) = shop::empty(Engine::Sqlite);
    a.execute(ROWS);
    site.sync();
    let c = site.add(Engine::Sqlite, "c", &format!("{}{ROWS}", shop::TABLES), shop::MAPS);
    site.sync_with_problems(&["doubles|c|null"]);
    // The systems that were there go on with each other.
    a.execute("insert into orders (customer_id, order_no) values (1, 'D')");
    assert_held(&site);
    assert_eq!([&a, &b, &c].map(|app| app.count("orders")), [4, 4, 3]);
    site.morhub("problems approve --all").exits(0);
    assert_eq!([&a, &b, &c].map(|app| app.count("orders")), [7; 3]);
}

#[test]
fn the_other_systems_get_all_of_a_load_and_the_older_references_to_it() {
    let types = "[types]
        team.properties.name = 'string'
        person = { match = [['email']], properties = { email = 'email', team = { ref = 'team' } } }";
    let tables =
        "create table teams (id {id}, name text); create table people (id {id}, email text, team bigint);";
    let maps = "team = { table = 'teams', fields = { name = 'name' } }
        person = { table = 'people', fields = { email = 'email', team = 'team' } }";
    let (site, [a, b]) = Site::new(Engine::Sqlite, types, [(tables, maps); 2]);
    a.execute("insert into teams values (1, 'Red'); insert into people values (1, 'ann@x.no', null)");
    site.sync();
    let rows = format!(
        "insert into teams select n, 'T' || n from {}; insert into people values (7, 'ann@x.no', 2400)",
        numbers(2500)
    );
    let c = site.add(Engine::Sqlite, "c", &format!("{tables}{rows}"), maps);
    site.sync();
    for app in [&a, &b, &c] {
        assert_eq!(app.count("teams"), 2501);
        assert_eq!(app.rows("select name from people join teams on teams.id = team"), ["T2400"]);
    }
}

#[test]
fn rows_that_mostly_differ_raise_no_question() {
    let (site, [a, b]) = shop::empty(Engine::Sqlite);
    a.execute(ROWS);
    b.execute(&ROWS.replace("'B'", "'C'"));
    site.sync();
    assert_eq!((a.count("orders"), b.count("orders")), (6, 6));
}

#[test]
fn loads_of_many_batches_do_not_overtake_each_other() {
    let (site, [a, b]) = shop::empty(Engine::Sqlite);
    for (app, rows) in [(&a, 2500), (&b, 1100)] {
        app.execute(&format!("insert into orders (order_no) select n from {}", numbers(rows)));
    }
    assert_mentions(&assert_held(&site), &["1100 of"]);
    assert_eq!((a.count("orders"), b.count("orders")), (2500, 1100));
}

/// Neither baskets nor notes have a match key, and that of a line holds its basket.
fn baskets() -> (Site, [App; 2]) {
    let types = "[types]
        basket.properties.day = 'string'
        line = { match = [['basket', 'item']], properties = { basket = { ref = 'basket' }, item = 'string', n = 'integer' } }
        note.properties = { line = { ref = 'line' }, body = 'string' }";
    let tables = "create table baskets (id {id}, day text); create table lines (id {id}, basket bigint, item text, n int);
        create table notes (id {id}, line bigint, body text)";
    let maps = "basket = { table = 'baskets', fields = { day = 'day' } }
        line = { table = 'lines', fields = { basket = 'basket', item = 'item', n = 'n' } }
        note = { table = 'notes', fields = { line = 'line', body = 'body' } }";
    let (site, [a, b]) = Site::new(Engine::Sqlite, types, [(tables, maps); 2]);
    for (app, tea, jam) in [(&a, 1, 2), (&b, 2, 1)] {
        app.execute(&format!(
            "insert into baskets values (1, 'Mon'), (2, 'Mon');
             insert into lines values (1, {tea}, 'tea', 1), (2, {jam}, 'jam', 2); insert into notes values (1, 1, 'hot')"
        ));
    }
    (site, [a, b])
}

#[test]
fn rows_that_refer_to_equal_rows_are_linked_with_them() {
    let (site, [a, b]) = baskets();
    let before = [a.dump(), b.dump()];
    assert_held(&site);
    site.morhub("problems discard --all").exits(0);
    assert_eq!([a.dump(), b.dump()], before);
    assert_eq!(site.json("get basket a:1")[0]["links"], json!({ "a": ["1"], "b": ["2"] }));
    site.morhub("verify").exits(0);
}

#[test]
fn uninstalling_a_held_system_doubles_nothing() {
    let (site, [a, b]) = baskets();
    let before = [a.dump(), b.dump()];
    assert_held(&site);
    site.morhub(&format!("uninstall {}", columns(&site.problems(), &["system"])[0])).exits(0);
    site.sync();
    assert_eq!([a.dump(), b.dump()], before);
}

#[test]
fn a_deleted_or_erased_row_that_comes_back_with_an_old_dump_is_a_question() {
    for is_erased in [false, true] {
        let (site, [a, b]) = shop::empty(Engine::Sqlite);
        a.execute(ROWS);
        site.sync();
        if is_erased {
            site.morhub("erase order a:1 --yes").exits(0);
        }
        a.execute("delete from orders where order_no = 'A'");
        site.sync();
        a.execute_unseen("insert into orders (id, customer_id, order_no) values (1, 1, 'A')");
        // A change of the map has the table scanned as if for the first time.
        site.reconfigure(", total = \"total\"", "");
        site.sync_with_problems(&["deleted|a|1"]);
        assert_eq!((a.count("orders"), b.count("orders")), (3, 2));
        site.morhub("problems approve --all").exits(0);
        assert_both([&a, &b], ORDERS, &["B|Birch"; 2]);
    }
}

#[test]
fn rows_with_a_blank_key_are_held_where_the_rest_is_the_same_too() {
    let (site, [a, b]) = shop::empty(Engine::Sqlite);
    for app in [&a, &b] {
        app.execute("insert into customers (name, email) values ('Birch', 'birch@x.no'), ('Elm', null)");
    }
    assert_held(&site);
    site.morhub("problems discard --all").exits(0);
    assert_both([&a, &b], "select name from customers order by 1", &["Birch", "Elm"]);
}

#[test]
fn a_type_or_program_that_only_changes_its_name_is_refused() {
    let site = Site::empty();
    let config = "[types.note.properties]\nbody = 'string'\n[systems.web]\n";
    site.configure(config);
    site.submit(&[json!({ "system": "web", "type": "note", "native_id": "1", "changes": { "body": "x" } })]);
    for (old, new) in [("note", "memo"), ("web", "shop")] {
        site.configure(&config.replace(old, new));
        site.morhub("sync").fails(1, &[old, new, "Name it as before"]);
    }
    site.configure(&format!("{config}[systems.shop]"));
    site.sync();
}

/// Two applications with a table of visits each, which have a match key only if `match_key` declares one.
fn visits(match_key: &str) -> (Site, [App; 2]) {
    let types = format!(
        "[types.visit]\n{match_key}
        properties = {{ name = 'string', email = 'email', city = 'string', fee = 'decimal', at = 'timestamp', no = 'integer' }}"
    );
    let table = "create table visits (id {id}, name text, email text, city text, fee text, at text, no int)";
    let map = "visit.table = 'visits'
        visit.fields = { name = 'name', email = 'email', city = 'city', fee = 'fee', at = 'at', no = 'no' }";
    Site::new(Engine::Sqlite, &types, [(table, map); 2])
}

#[test]
fn rows_that_one_side_has_rounded_or_filled_in_are_equal() {
    for (column, given, kept) in [
        ("at", "'2026-03-04T10:00:0' || n || '.75Z'", "'2026-03-04T10:00:0' || (n + 1) || 'Z'"),
        ("at", "'2026-03-0' || n || 'T10:20:30Z'", "'2026-03-0' || n"),
        ("at", "'2026-03-04T10:00:00Z'", "'2026-05-06T07:08:0' || n || 'Z'"),
        ("no", "n", "6 - n"),
        ("fee", "iif(n = 1, '0.123456789', n || '234.56789')", "iif(n = 1, '0.123457', n || '234.57')"),
        ("fee", "n || '.456'", "n || '.46'"),
        ("city", "iif(n > 3, null, 'Oslo')", "iif(n > 3, 'unknown', 'Oslo')"),
    ] {
        let (site, [a, b]) = visits("");
        for (app, value) in [(&a, given), (&b, kept)] {
            app.execute(&format!(
                "insert into visits (name, {column}) select 'V' || n, {value} from {}",
                numbers(5)
            ));
        }
        assert_mentions(&assert_held(&site), &["5 of 5"]);
        site.morhub("problems discard --all").exits(0);
        assert_eq!((a.count("visits"), b.count("visits")), (5, 5), "{column}");
        assert_both([&a, &b], "select count(*) from visits where name = 'V' || id", &["5"]);
    }
}

#[test]
fn other_rows_with_the_same_numbers_and_days_raise_no_question() {
    let (site, [a, b]) = visits("");
    for (app, initial) in [(&a, "A"), (&b, "B")] {
        app.execute(&format!(
            "insert into visits (name, city, no, at) select '{initial}' || n, 'Oslo', n, '2026-03-0' || n from {}",
            numbers(5)
        ));
    }
    site.sync();
    assert_eq!((a.count("visits"), b.count("visits")), (10, 10));
}

#[test]
fn parents_and_children_that_each_side_has_stamped_are_equal() {
    let types = "[types]
        basket.properties = { label = 'string', at = 'timestamp' }
        line.properties = { basket = { ref = 'basket' }, item = 'string', at = 'timestamp' }";
    let tables = "create table baskets (id {id}, label text, at text);
        create table lines (id {id}, basket bigint, item text, at text)";
    let maps = "basket = { table = 'baskets', fields = { label = 'label', at = 'at' } }
        line = { table = 'lines', fields = { basket = 'basket', item = 'item', at = 'at' } }";
    let (site, [a, b]) = Site::new(Engine::Sqlite, types, [(tables, maps); 2]);
    for (app, now) in [(&a, "2026-03-04T10:00:01Z"), (&b, "2026-05-06T11:00:02Z")] {
        app.execute(&format!(
            "insert into baskets (label, at) values ('red', '{now}'), ('green', '{now}'), ('blue', '{now}');
             insert into lines (basket, item, at) select id, 'tea', at from baskets union select id, 'jam', at from baskets"
        ));
    }
    assert_mentions(&assert_held(&site), &["3 of 3 in `basket`, but for `at`", "6 of 6 in `line`"]);
    site.morhub("problems discard --all").exits(0);
    assert_eq!([&a, &b].map(|app| (app.count("baskets"), app.count("lines"))), [(3, 6); 2]);
}

#[test]
fn equal_rows_with_a_blank_key_are_held_unless_they_are_a_few_among_strangers() {
    for (blank, strangers, is_held) in [(4, 0, true), (5, 3, true), (11, 30, true), (1, 3, false)] {
        let (site, [a, b]) = visits("match = [['email']]");
        for (app, domain) in [(&a, "a.no"), (&b, "b.no")] {
            app.execute(&format!(
                "insert into visits (name, email) select 'V' || n, iif(n > {blank}, n || '@{domain}', null) from {}",
                numbers(blank + strangers)
            ));
        }
        if is_held {
            assert_held(&site);
        } else {
            site.sync();
        }
    }
}

#[test]
fn linking_erases_the_equal_of_a_record_that_was_erased_meanwhile() {
    for erased in ["a:2", "b:2"] {
        let (site, [a, b]) = shop::empty(Engine::Sqlite);
        a.execute(ROWS);
        b.execute(ROWS);
        assert_held(&site);
        site.morhub(&format!("erase order {erased} --yes"));
        site.morhub("problems discard --all").exits(0);
        assert_both([&a, &b], ORDERS, &["A|Birch", "B|Birch"]);
    }
}

#[test]
fn a_load_that_a_stopped_hub_has_left_uncompared_is_compared_before_an_erasure() {
    let (site, [a, b]) = shop::empty(Engine::Sqlite);
    a.execute(ROWS);
    b.execute(ROWS);
    assert_held(&site);
    let store = rusqlite::Connection::open(site.path(".morhub/master.db")).unwrap();
    assert_eq!(store.execute("update loads set state = json_set(state, '$.phase', 'scanned')", []), Ok(1));
    drop(store);
    site.morhub("erase order a:2 --yes");
    site.morhub("problems discard --all").exits(0);
    assert_both([&a, &b], ORDERS, &["A|Birch", "B|Birch"]);
}
