//! Which row is which record: IDs that collide, change or come back, and matching.

use crate::harness::shop::{self, CUSTOMERS, MAPS, ORDERS, TABLES, TYPES, assert_both, assert_healthy};
use crate::harness::{App, Engine, Site, assert_mentions, columns, on_every_engine, on_rest};

on_every_engine!(
    equal_ids_do_not_make_equal_customers,
    a_customer_created_on_both_sides_is_one_record,
    a_stranger_under_a_used_id_is_a_new_record,
    a_row_deleted_and_inserted_again_is_an_edit,
    a_replaced_row_is_an_edit,
    a_replaced_row_without_a_match_key_is_an_edit,
    a_changed_key_keeps_the_link,
    rows_that_point_at_each_other_arrive_and_leave_together,
    a_cycle_of_required_references_is_a_problem,
    swapped_match_keys_merge_nobody,
    large_keys_and_decimals_keep_every_digit,
    an_ambiguous_match_is_a_possible_duplicate,
    a_first_scan_is_not_deleted_for_an_old_delete,
);

on_rest!(
    equal_ids_do_not_make_equal_customers,
    a_row_deleted_and_inserted_again_is_an_edit,
    large_keys_and_decimals_keep_every_digit,
    an_ambiguous_match_is_a_possible_duplicate,
    a_first_scan_is_not_deleted_for_an_old_delete
);

fn equal_ids_do_not_make_equal_customers(engine: Engine) {
    let (site, [a, b]) = shop::empty(engine);
    site.sync();
    for (app, name) in [(&a, "Alder"), (&b, "Birch")] {
        app.execute(&format!(
            "insert into customers (name, email) values ('{name}', '{name}@x.no');
             insert into orders (customer_id, order_no) values (1, 'for {name}')"
        ));
    }
    site.sync();
    assert_both([&a, &b], "select count(*) from customers", &["2"]);
    assert_both([&a, &b], ORDERS, &["for Alder|Alder", "for Birch|Birch"]);
    assert_healthy(&site, [&a, &b]);
}

fn a_customer_created_on_both_sides_is_one_record(engine: Engine) {
    let (site, [a, b]) = shop::empty(engine);
    site.sync();
    a.execute("insert into customers (name, email, phone) values ('Birch', 'birch@x.no', '111')");
    b.execute("insert into customers (name, email, city) values ('Birch Ltd', 'Birch@X.no', 'Oslo')");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch Ltd|111|Oslo"]);
    assert_eq!(site.json("export customer").len(), 1);
    assert_healthy(&site, [&a, &b]);
}

fn a_stranger_under_a_used_id_is_a_new_record(engine: Engine) {
    for sync_between in [false, true] {
        let (site, [a, b]) = shop::with_birch(engine);
        let birch = site.json("get customer a:1")[0]["id"].as_str().unwrap().to_owned();
        a.execute("delete from customers");
        if sync_between {
            site.sync();
        }
        a.execute("insert into customers (id, name, email) values (1, 'Stranger', 'stranger@x.no')");
        site.sync();
        assert_both([&a, &b], "select name, phone, city, note from customers", &["Stranger|null|null|null"]);
        assert_ne!(site.json("get customer a:1")[0]["id"], birch);
        assert_eq!(site.json(&format!("get customer {birch}"))[0]["deleted"], true);
        assert_healthy(&site, [&a, &b]);
    }
}

fn a_row_deleted_and_inserted_again_is_an_edit(engine: Engine) {
    for id in [1, 2] {
        rewrite_is_an_edit(engine, &format!("delete from customers; insert into customers {}", birch(id)));
    }
}

/// PostgreSQL has no `REPLACE`, and applications use one transaction instead.
fn rewrite(engine: Engine, table: &str, row: &str) -> String {
    match engine {
        Engine::Postgres => format!("begin; delete from {table}; insert into {table} {row}; commit"),
        _ => format!("replace into {table} {row}"),
    }
}

fn a_replaced_row_is_an_edit(engine: Engine) {
    for id in [1, 2] {
        rewrite_is_an_edit(engine, &rewrite(engine, "customers", &birch(id)));
    }
}

fn a_replaced_row_without_a_match_key_is_an_edit(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    a.execute("insert into orders (customer_id, order_no, total) values (1, 'x', '5')");
    site.sync();
    b.execute("update orders set total = '6'");
    a.execute(&rewrite(engine, "orders", "values (1, 1, 'y', '5')"));
    site.sync();
    assert_both([&a, &b], "select id, order_no, total from orders", &["1|y|6"]);
    assert_healthy(&site, [&a, &b]);
}

fn birch(id: u8) -> String {
    format!("(id, name, email, phone, city) values ({id}, 'Birch', 'birch@x.no', '222', 'Oslo')")
}

fn rewrite_is_an_edit(engine: Engine, sql: &str) {
    let (site, [a, b]) = shop::with_birch(engine);
    b.execute("update customers set city = 'Bergen'");
    a.execute(sql);
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|222|Bergen"]);
    assert_eq!(b.rows("select id, note from customers"), ["70|only in b"]);
    assert_healthy(&site, [&a, &b]);
}

fn a_changed_key_keeps_the_link(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    a.execute("insert into orders (customer_id, order_no) values (1, 'x'), (1, 'y')");
    site.sync();
    let before = b.dump();
    a.execute("update customers set id = 9");
    site.sync();
    assert_eq!(b.dump(), before);
    b.execute("update customers set city = 'Bergen'");
    site.sync();
    assert_eq!(a.rows("select id, city from customers"), ["9|Bergen"]);
    assert_both([&a, &b], ORDERS, &["x|Birch", "y|Birch"]);
    assert_healthy(&site, [&a, &b]);
}

/// The shop, with companies and contacts that refer to each other.
fn companies(engine: Engine, constraint_in_b: &str) -> (Site, [App; 2]) {
    let types = format!(
        r#"{TYPES}
        [types.company]
        properties = {{ name = "string", contact = {{ ref = "contact" }} }}
        [types.contact]
        properties = {{ name = "string", company = {{ ref = "company" }} }}"#
    );
    let maps = format!(
        r#"{MAPS}
        company = {{ table = "companies", fields = {{ name = "name", contact = "contact_id" }} }}
        contact = {{ table = "contacts", fields = {{ name = "name", company = "company_id" }} }}"#
    );
    let tables = |constraint: &str| {
        format!(
            "{TABLES}
             create table companies (id {{id}}, name varchar(20), contact_id bigint {constraint});
             create table contacts (id {{id}}, name varchar(20), company_id bigint {constraint},
                 foreign key (company_id) references companies (id));"
        )
    };
    let (site, [a, b]) = Site::new(engine, &types, [(&tables(""), &maps), (&tables(constraint_in_b), &maps)]);
    b.add_reference("companies", "contact_id", "contacts");
    site.sync();
    a.execute(
        "begin; insert into companies values (5, 'Birch', 8); insert into contacts values (8, 'Ana', 5); commit",
    );
    (site, [a, b])
}

fn rows_that_point_at_each_other_arrive_and_leave_together(engine: Engine) {
    let (site, [a, b]) = companies(engine, "");
    site.sync();
    assert_eq!(b.rows("select * from companies"), ["1|Birch|1"]);
    assert_eq!(b.rows("select * from contacts"), ["1|Ana|1"]);
    a.execute("delete from contacts; delete from companies");
    site.sync();
    assert_eq!((b.count("companies"), b.count("contacts")), (0, 0));
    assert_healthy(&site, [&a, &b]);
}

fn a_cycle_of_required_references_is_a_problem(engine: Engine) {
    let (site, [a, b]) = companies(engine, "not null");
    let list = site.sync_with_problems(&["parent|b|null", "parent|b|null"]);
    assert_mentions(&list, &["cycle", "NOT NULL"]);
    assert_eq!((b.count("companies"), b.count("contacts")), (0, 0));
    assert_healthy(&site, [&a, &b]);
}

fn swapped_match_keys_merge_nobody(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    b.execute("insert into customers (id, name, email) values (71, 'Cedar', 'cedar@x.no')");
    site.sync();
    a.execute(
        "update customers set email = 'aside' where name = 'Birch';
         update customers set email = 'birch@x.no' where name = 'Cedar';
         update customers set email = 'cedar@x.no' where name = 'Birch'",
    );
    site.sync();
    let rows = b.rows("select id, name, email from customers order by id");
    assert_eq!(rows, ["70|Birch|cedar@x.no", "71|Cedar|birch@x.no"]);
    assert_eq!(site.json("export customer").len(), 2);
    assert_healthy(&site, [&a, &b]);
}

fn large_keys_and_decimals_keep_every_digit(engine: Engine) {
    let (site, [a, b]) = shop::empty(engine);
    site.sync();
    a.execute(
        "insert into customers (id, name) values (9007199254740992, 'Even'), (9007199254740993, 'Odd');
         insert into orders (customer_id, order_no, total) values (9007199254740993, 'x', '12345678901234567.89')",
    );
    site.sync();
    b.execute("update customers set city = 'Oslo' where name = 'Odd'");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Even|null|null", "Odd|null|Oslo"]);
    assert_both([&a, &b], ORDERS, &["x|Odd"]);
    assert_both([&a, &b], "select total from orders", &["12345678901234567.89"]);
    assert_eq!(site.json("get order a:1")[0]["properties"]["total"], "12345678901234567.89");
    assert_eq!(site.json("get customer a:9007199254740993")[0]["properties"]["name"], "Odd");
    assert_healthy(&site, [&a, &b]);
}

fn an_ambiguous_match_is_a_possible_duplicate(engine: Engine) {
    let (site, [a]) = Site::new(engine, &TYPES.replace(r#"[["email"]]"#, r#"[["name"]]"#), [(TABLES, MAPS)]);
    a.execute("insert into customers (name, city) values ('Birch', 'Oslo'), ('Birch', 'Bergen')");
    site.sync();
    let b = site.add(engine, "b", &format!("{TABLES} insert into customers (name) values ('Birch')"), MAPS);
    site.sync_with_problems(&["duplicate|b|1"]);
    assert_both([&a, &b], "select count(*), count(city) from customers", &["3|2"]);
    site.morhub("problems discard --all").exits(0);
    site.sync();
    assert_healthy(&site, [&a, &b]);
}

fn a_first_scan_is_not_deleted_for_an_old_delete(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    a.execute("delete from customers");
    site.sync();
    let c = site.add(engine, "c", TABLES, MAPS);
    c.execute("insert into customers (name, email) values ('Birch', 'birch@x.no')");
    site.sync_with_problems(&["deleted|c|1"]);
    site.assert_quiet(&[&a, &b, &c]);
    assert_eq!([&a, &b, &c].map(|app| app.count("customers")), [0, 0, 1]);
    let id = columns(&site.problems(), &["id"]).remove(0);
    site.morhub(&format!("problems approve {id}")).exits(0);
    assert_eq!([&a, &b, &c].map(|app| app.count("customers")), [0, 0, 0]);
    assert_healthy(&site, [&a, &c]);
}
