//! Column types as they occur: as values, as keys, and beside the mapped ones.

use crate::harness::shop::{CUSTOMERS, MAPS, TABLES, TYPES, assert_both};
use crate::harness::{Engine, Site, columns, on_every_engine};

on_every_engine!(
    every_value_type_travels_both_ways,
    a_column_that_is_computed_when_read_is_followed;
    on_servers: the_servers_own_types_travel_both_ways,
    keys_of_every_type_are_followed,
    unmapped_columns_of_odd_types_do_no_harm,
    a_generated_column_is_only_read,
);

/// A value type, its column, and two values in SQL, each with its canonical form.
type Sample = (&'static str, &'static str, [(&'static str, &'static str); 2]);

const COMMON: &[Sample] = &[
    ("string", "varchar(20)", [("' Åse 🌲 '", " Åse 🌲 "), ("'007'", "007")]),
    ("email", "varchar(20)", [("'Ana@X.no'", "Ana@X.no"), ("'ana@x.no'", "ana@x.no")]),
    ("phone", "varchar(20)", [("'+47 555 01'", "+47 555 01"), ("'(0) 1'", "(0) 1")]),
    ("integer", "bigint", [("9223372036854775807", "9223372036854775807"), ("0", "0")]),
    ("decimal", "decimal(12, 3)", [("-0.105", "-0.105"), ("1000", "1000")]),
    ("float", "double precision", [("0.30000000000000004", "0.30000000000000004"), ("-2", "-2.0")]),
    ("boolean", "boolean", [("true", "true"), ("false", "false")]),
    ("date", "date", [("'2024-02-29'", "2024-02-29"), ("'1899-12-31'", "1899-12-31")]),
    (
        "timestamp",
        "{timestamp}",
        [
            ("'2026-03-01 10:00:00'", "2026-03-01T10:00:00Z"),
            ("'1969-12-31 23:59:59.123456'", "1969-12-31T23:59:59.123456Z"),
        ],
    ),
    ("bytes", "{bytes}", [("unhex('00ff27')", "AP8n"), ("unhex('')", "")]),
    ("json", "text", [(r#"'{"a":[1.10,null]}'"#, r#"{"a":[1.10,null]}"#), (r#"'"text"'"#, "text")]),
];

const UUIDS: [(&str, &str); 2] = [
    ("'6ccd780c-baba-1026-9564-5b8c656024db'", "6ccd780c-baba-1026-9564-5b8c656024db"),
    ("'00000000-0000-4000-8000-00000000000a'", "00000000-0000-4000-8000-00000000000a"),
];
const UUID: Sample = ("string", "uuid", UUIDS);
const INSTANTS: [(&str, &str); 2] = [
    ("'2025-10-26 00:50:00'", "2025-10-26T00:50:00Z"),
    ("'2026-03-01 10:00:00.123456'", "2026-03-01T10:00:00.123456Z"),
];
const MOODS: [(&str, &str); 2] = [("'sad'", "sad"), ("'1'", "1")];
const TIMES_OF_DAY: [(&str, &str); 2] = [("'23:59:59'", "23:59:59"), ("'00:00:00'", "00:00:00")];

/// These and the next two lists are also tried as keys.
const SERVER_KEYS: &[Sample] = &[
    ("integer", "smallint", [("-32768", "-32768"), ("32767", "32767")]),
    (
        "decimal",
        "decimal(40, 10)",
        [
            ("123456789012345678901234567890.0123456789", "123456789012345678901234567890.0123456789"),
            ("123456789012345678901234567890.0123456788", "123456789012345678901234567890.0123456788"),
        ],
    ),
    ("decimal", "decimal(6, 2)", [("1.5", "1.5"), ("100", "100")]),
    ("string", "char(5)", [("'ab'", "ab"), ("'åäöüé'", "åäöüé")]),
    ("string", "varchar(20)", [(r#"'["a"]'"#, r#"["a"]"#), ("'null'", "null")]),
    ("string", "time", TIMES_OF_DAY),
    ("boolean", "boolean", [("true", "true"), ("false", "false")]),
    ("date", "date", [("'2024-02-29'", "2024-02-29"), ("'9999-12-01'", "9999-12-01")]),
    ("timestamp", "{timestamp}", INSTANTS),
];
const POSTGRES_KEYS: &[Sample] = &[
    UUID,
    ("string", "mood", MOODS),
    ("string", "code", [("'abc'", "abc"), ("'ABC'", "ABC")]),
    ("string", "inet", [("'10.0.0.0/8'", "10.0.0.0/8"), ("'10.1.0.0/16'", "10.1.0.0/16")]),
    (
        "decimal",
        "numeric",
        [("0.00000000000000000000000000000000001", "0.00000000000000000000000000000000001"), ("-7", "-7")],
    ),
    ("bytes", "bytea", [("unhex('00ff27')", "AP8n"), ("unhex('41')", "QQ==")]),
    ("timestamp", "timestamptz", INSTANTS),
];
const MYSQL_KEYS: &[Sample] = &[
    ("string", "enum('sad', 'fine', '1') collate utf8mb4_swedish_ci", MOODS),
    ("string", "varchar(9) character set latin1", [("'Åse'", "Åse"), ("'€'", "€")]),
    (
        "integer",
        "bigint unsigned",
        [("18446744073709551615", "18446744073709551615"), ("18446744073709551614", "18446744073709551614")],
    ),
    ("integer", "int(5) zerofill", [("42", "42"), ("4294967295", "4294967295")]),
    ("integer", "tinyint", [("-128", "-128"), ("2", "2")]),
    ("integer", "year", [("1999", "1999"), ("2155", "2155")]),
    ("bytes", "binary(3)", [("unhex('00ff27')", "AP8n"), ("unhex('414100')", "QUEA")]),
    ("timestamp", "timestamp(6)", INSTANTS),
];

const POSTGRES_VALUES: &[Sample] = &[
    ("json", "json", [(r#"'{"a":[1.10,null]}'"#, r#"{"a":[1.10,null]}"#), ("'7'", "7")]),
    ("json", "jsonb", [(r#"'{"b": 1, "a": "å"}'"#, r#"{"a":"å","b":1}"#), ("'[]'", "[]")]),
    ("float", "real", [("0.1", "0.1"), ("-1.5", "-1.5")]),
    ("decimal", "money", [("1234.5", "1234.5"), ("-0.01", "-0.01")]),
    ("string", "text[]", [(r#"'{a,"b c"}'"#, r#"{a,"b c"}"#), ("'{}'", "{}")]),
    ("string", "interval", [("'1 day'", "1 day"), ("'02:00:00'", "02:00:00")]),
    ("string", "bit(3)", [("'101'", "101"), ("'000'", "000")]),
];
const MYSQL_VALUES: &[Sample] = &[
    ("json", "json", [(r#"'{"a":[1,null]}'"#, r#"{"a":[1,null]}"#), ("'7'", "7")]),
    ("float", "float", [("0.1", "0.1"), ("-1.5", "-1.5")]),
    ("boolean", "bit(1)", [("1", "true"), ("0", "false")]),
    ("integer", "bit(64)", [("18446744073709551615", "18446744073709551615"), ("5", "5")]),
    ("string", "set('a', 'b')", [("'a,b'", "a,b"), ("''", "")]),
];

/// What makes the types that the samples name, the samples that can be keys, and the others.
fn own_samples(engine: Engine) -> (&'static str, Vec<Sample>, &'static [Sample]) {
    match engine {
        Engine::Postgres => (
            "create type mood as enum ('sad', 'fine', '1'); create domain code as varchar(3);",
            [SERVER_KEYS, POSTGRES_KEYS].concat(),
            POSTGRES_VALUES,
        ),
        _ if engine.is_mariadb() => ("", [SERVER_KEYS, MYSQL_KEYS, &[UUID]].concat(), MYSQL_VALUES),
        _ => ("", [SERVER_KEYS, MYSQL_KEYS].concat(), MYSQL_VALUES),
    }
}

fn each(samples: &[Sample], separator: &str, item: impl Fn(usize, &Sample) -> String) -> String {
    Vec::from_iter(samples.iter().enumerate().map(|(n, sample)| item(n, sample))).join(separator)
}

fn every_value_type_travels_both_ways(engine: Engine) {
    assert_values_travel(engine, "", COMMON);
}

fn the_servers_own_types_travel_both_ways(engine: Engine) {
    let (prelude, keys, values) = own_samples(engine);
    assert_values_travel(engine, prelude, &[&keys, values].concat());
}

/// There are two rows, since a server may write several in another way than one.
fn assert_values_travel(engine: Engine, prelude: &str, samples: &[Sample]) {
    let types = format!(
        "[types.thing.properties]\n{}",
        each(samples, "\n", |n, (kind, ..)| format!("p{n} = '{kind}'"))
    );
    let declared = each(samples, ", ", |n, (_, column, _)| format!("c{n} {column}"));
    let table = format!("{prelude} create table things (id {{id}}, {declared})");
    let fields = each(samples, ", ", |n, _| format!("p{n} = 'c{n}'"));
    let maps = format!("thing = {{ table = 'things', brake = false, fields = {{ {fields} }} }}");
    let (site, [a, b]) = Site::new(engine, &types, [(&table, &maps); 2]);
    a.execute("insert into things (id) values (1), (2)");
    for (editor, sample) in [(&a, Some(0)), (&b, Some(1)), (&a, None)] {
        let pick = |(_, _, values): &Sample| sample.map_or(("null", "null"), |at: usize| values[at]);
        editor.execute(&format!(
            "update things set {}",
            each(samples, ", ", |n, one| format!("c{n} = {}", pick(one).0))
        ));
        let typed = editor.dump();
        site.sync();
        assert_eq!((a.dump(), b.dump()), (typed.clone(), typed));
        let udm = site.json("get thing a:1");
        for (n, one) in samples.iter().enumerate() {
            assert_eq!(columns(&udm, &[&format!("properties.p{n}")]), [pick(one).1], "{}", one.1);
        }
    }
    site.assert_quiet(&[&a, &b]);
}

/// A key must be spelled alike by a scan, a trigger and a write, or a row would be taken for two.
fn keys_of_every_type_are_followed(engine: Engine) {
    let (prelude, samples, _) = own_samples(engine);
    let types = each(&samples, "\n", |n, (kind, ..)| {
        format!("[types.t{n}]\nproperties = {{ k = '{kind}', v = 'string' }}")
    });
    let tables = each(&samples, "; ", |n, (_, column, _)| {
        format!("create table t{n} (k {column} primary key, v varchar(9))")
    });
    let maps = each(&samples, "\n", |n, _| {
        format!("t{n} = {{ table = 't{n}', rescan = false, fields = {{ k = 'k', v = 'v' }} }}")
    });
    let (site, [a, b]) = Site::new(engine, &types, [(&format!("{prelude} {tables}"), &maps); 2]);
    for (editor, sql) in [
        (&a, "insert into $t values ($0, 'scanned')"),
        (&b, "insert into $t values ($1, 'logged')"),
        (&a, "update $t set v = concat(v, '!')"),
        (&b, "delete from $t where v = 'scanned!'"),
        (&a, "update $t set k = $0"),
    ] {
        let spell = |n, (_, _, [first, second]): &Sample| {
            sql.replace("$t", &format!("t{n}")).replace("$0", first.0).replace("$1", second.0)
        };
        editor.execute(&each(&samples, "; ", spell));
        let typed = editor.dump();
        site.sync();
        assert_eq!((a.dump(), b.dump()), (typed.clone(), typed), "after {sql}");
    }
    let before = b.dump();
    site.morhub("rescan b").exits(0);
    assert_eq!((a.dump(), b.dump()), (before.clone(), before));
    for (n, (_, column, _)) in samples.iter().enumerate() {
        assert_eq!(site.json(&format!("export t{n} --since 0")).len(), 2, "{column}");
    }
}

fn unmapped_columns_of_odd_types_do_no_harm(engine: Engine) {
    let (odd, values) = match engine {
        Engine::Postgres => (
            "a json, b point, c xml, d tsvector, e int4range, f real, g numeric, h timestamptz, i bytea[]",
            "a = '{}', b = '(1,2)', c = '<a/>', d = 'x', e = '[1,2)', f = 'NaN', g = 'NaN', h = 'infinity', i = '{a}'",
        ),
        _ => (
            "a json, b point, c geometry, d bit(9), e time(3), f longblob, g set('x'), h timestamp null",
            "a = '{}', b = point(1, 2), c = point(3, 4), d = 300, e = '-800:00:00', f = x'ff', g = 'x', h = now()",
        ),
    };
    let tables = TABLES.replace("note varchar(40)", odd);
    let (site, [a, b]) = Site::new(engine, TYPES, [(TABLES, MAPS), (&tables, MAPS)]);
    a.execute("insert into customers (name) values ('Birch')");
    site.sync();
    b.execute(&format!("update customers set phone = '111', {values}"));
    let before = b.rows("select a, b, c, d, e, f, g, h from customers");
    a.execute("update customers set city = 'Oslo'");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|111|Oslo"]);
    assert_eq!(b.rows("select a, b, c, d, e, f, g, h from customers"), before);
    a.execute("delete from customers");
    site.sync();
    assert_eq!((b.count("customers"), b.count("morhub_saved")), (0, 1));
}

fn a_generated_column_is_only_read(engine: Engine) {
    let key = engine.pick("", "int generated always as identity primary key", "{id}");
    let table = format!(
        "create table customers (id {key}, name varchar(40), phone varchar(20),
             city varchar(40) generated always as (upper(name)) stored)"
    );
    let maps =
        "customer = { table = 'customers', fields = { name = 'name', phone = 'phone', city = 'city' } }";
    let (site, [a, b]) = Site::new(engine, TYPES, [(TABLES, MAPS), (&table, maps)]);
    a.execute("insert into customers (name) values ('Birch')");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|null|BIRCH"]);
    b.execute("update customers set name = 'Cedar'");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Cedar|null|CEDAR"]);
    a.execute("update customers set phone = '111', city = 'Oslo'");
    site.sync();
    assert_eq!([a.rows(CUSTOMERS), b.rows(CUSTOMERS)], [["Cedar|111|Oslo"], ["Cedar|111|CEDAR"]]);
    site.assert_quiet(&[&a, &b]);
}

/// Before version 18, PostgreSQL can only store such a column.
fn a_column_that_is_computed_when_read_is_followed(engine: Engine) {
    let (site, [a]) = Site::new(engine, TYPES, [(TABLES, MAPS)]);
    let is_old = engine == Engine::Postgres
        && a.count("pg_settings where name = 'server_version_num' and setting < '18'") == 1;
    let table = format!(
        "create table customers (id {{id}}, name varchar(40), place varchar(40),
             city varchar(40) generated always as (upper(place)) {})",
        if is_old { "stored" } else { "virtual" }
    );
    let b = site.add(
        engine,
        "b",
        &table,
        "customer = { table = 'customers', fields = { name = 'name', city = 'city' } }",
    );
    b.execute("insert into customers (name, place) values ('Birch', 'Oslo')");
    site.sync();
    b.execute("update customers set place = 'Moss'");
    assert_eq!(b.count("morhub_log"), 1);
    site.sync();
    assert_eq!(a.rows(CUSTOMERS), ["Birch|null|MOSS"]);
}
