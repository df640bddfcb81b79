//! From columns to properties and back: keys, `insert` and expressions.

use crate::harness::shop::{self, CUSTOMERS, MAPS, TABLES, TYPES, assert_both, assert_healthy};
use crate::harness::{Engine, Site, assert_mentions, columns, on_every_engine};

on_every_engine!(
    composite_and_text_keys_are_followed,
    insert_fills_new_rows_and_claims_nothing,
    expressions_split_join_and_scale,
    text_that_looks_like_sql_is_only_text,
    a_field_mapped_later_fills_in_and_overwrites_no_edit,
);

fn composite_and_text_keys_are_followed(engine: Engine) {
    let types = "[types.product]
        properties = { code = 'string' }
        [types.stock]
        properties = { product = { ref = 'product' }, shelf = 'integer', amount = 'integer' }";
    let tables = "create table products (code varchar(20) primary key);
        create table stock (product varchar(20), shelf integer, amount integer, primary key (product, shelf),
            foreign key (product) references products (code) on update cascade)";
    let keyless = "create table products (id {id}, code varchar(20));
        create table stock (product bigint not null, shelf integer not null, amount integer, unique (shelf, product))";
    let maps = "product = { table = 'products', fields = { code = 'code' } }
        stock.table = 'stock'
        stock.fields = { product = 'product', shelf = 'shelf', amount = 'amount' }";
    let keyed = format!("{maps}\nstock.key = ['shelf', 'product']");
    let (site, [a, b]) = Site::new(engine, types, [(tables, maps), (keyless, &keyed)]);
    let assert_stock = |expected: &[&str]| {
        site.sync();
        assert_eq!(a.rows("select * from stock order by amount"), expected);
        let joined = "select code, shelf, amount from stock join products on id = product order by amount";
        assert_eq!(b.rows(joined), expected);
    };
    a.execute(
        r#"insert into products values ('042'), ('42'), ('a'',"b/:');
           insert into stock values ('042', 1, 1), ('42', 1, 2), ('a'',"b/:', 1, 3)"#,
    );
    assert_stock(&["042|1|1", "42|1|2", r#"a',"b/:|1|3"#]);
    assert_eq!(site.json(r#"get stock a:["042","1"]"#)[0]["properties"]["amount"], 1);
    b.execute("update stock set shelf = 2, amount = 9 where amount = 3; delete from stock where amount = 1");
    b.execute("update products set code = 'new' where code = '42'");
    assert_stock(&["new|1|2", r#"a',"b/:|2|9"#]);
    site.assert_quiet(&[&a, &b]);
}

fn insert_fills_new_rows_and_claims_nothing(engine: Engine) {
    let table = "create table accounts (num integer not null unique, code varchar(8) primary key,
        kind varchar(9) not null, name varchar(40), phone varchar(20) not null, city varchar(20) default 'Moss');
        insert into accounts values (41, 'old', 'old', 'Alder', '1', null)";
    let maps = "customer.table = 'accounts'
        customer.fields = { name = 'name', phone = 'phone', city = 'city' }
        customer.insert = { num = { next = true }, code = { write = 'id[-8:]' }, kind = 'customer', phone = '?' }";
    let (site, [a, b]) = Site::new(engine, TYPES, [(TABLES, MAPS), (table, maps)]);
    a.execute("insert into customers (name) values ('Birch')");
    site.sync();
    let code = &columns(&site.json("get customer a:1"), &["id"])[0][28..];
    assert_eq!(b.rows("select * from accounts where num > 41"), [format!("42|{code}|customer|Birch|?|Moss")]);
    assert_eq!(columns(&site.json("history customer a:1"), &["property"]), ["name"]);
    a.execute("update customers set phone = null where name = 'Alder'");
    site.sync();
    assert_eq!(b.rows("select phone from accounts"), ["?", "?"]);
    assert_eq!(a.rows(CUSTOMERS), ["Alder|null|null", "Birch|null|null"]);
    site.assert_quiet(&[&a, &b]);
}

fn expressions_split_join_and_scale(engine: Engine) {
    let table = "create table people (id {id}, given varchar(20), family varchar(20), cents bigint)";
    let maps = r#"customer.table = "people"
        [systems.b.map.customer.fields]
        credit = { read = "cents / 100", write = { cents = "credit * 100" } }
        name.read = "given ~ ' ' ~ family"
        name.write = { given = "name | split(' ') | first", family = "name | split(' ') | last" }"#;
    let (site, [a, b]) = Site::new(engine, TYPES, [(TABLES, MAPS), (table, maps)]);
    a.execute("insert into customers (name, credit) values ('Ana Birch', 19.99)");
    assert_mentions(
        &site.sync_with_problems(&["refused|b|1"]),
        &["is a decimal", "`credit | string | float`"],
    );
    site.reconfigure("credit * 100", "(credit | string | float * 100) | round | int");
    site.sync();
    assert_eq!(b.rows("select given, family, cents from people"), ["Ana|Birch|1999"]);
    b.execute("update people set family = 'Cedar', cents = 7");
    site.sync();
    assert_eq!(a.rows("select name, credit from customers"), ["Ana Cedar|0.07"]);
    b.execute("update people set family = null");
    assert_mentions(&site.sync_with_problems(&["unreadable|b|1"]), &["`name`", "family"]);
    assert_eq!(a.rows("select name from customers"), ["Ana Cedar"]);
    site.assert_quiet(&[&a, &b]);
}

fn text_that_looks_like_sql_is_only_text(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    a.execute(
        "update customers set name = '''); drop table orders; --', phone = '?1 $1 %s', city = '{{ id }}'",
    );
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["'); drop table orders; --|?1 $1 %s|{{ id }}"]);
    assert_healthy(&site, [&a, &b]);
}

fn a_field_mapped_later_fills_in_and_overwrites_no_edit(engine: Engine) {
    let fewer = MAPS.replace(r#"phone = "phone", city = "city", "#, "");
    let (site, [a, b]) = Site::new(engine, TYPES, [(TABLES, MAPS), (TABLES, &fewer)]);
    a.execute("insert into customers (name) values ('Birch')");
    site.sync();
    a.execute("update customers set phone = '222'");
    b.execute("update customers set phone = 'stale', city = 'Oslo'");
    site.sync();
    site.reconfigure(&fewer, MAPS);
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|222|Oslo"]);
    assert_healthy(&site, [&a, &b]);
}
