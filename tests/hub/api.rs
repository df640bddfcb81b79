//! The JSON API, its description, and the console's guards.

use crate::harness::http::{Api, json, status, text};
use crate::harness::shop::{self, CUSTOMERS, assert_both, numbers};
use crate::harness::{Engine, Site, assert_mentions, columns, wait_until};
use morhub_schemas::Timestamp;
use serde_json::{Value, json};
use std::cell::RefCell;
use std::collections::BTreeSet;

fn names(found: &Value) -> Vec<String> {
    columns(found["records"].as_array().unwrap(), &["properties.name"])
}

/// Each reply is held to the description, and every operation in that must be used.
fn every_operation_does_what_it_says(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    let mut hub = site.run();
    let api = Api::of(&site, &mut hub);
    let (description, used) = (json(api.get("/api/openapi.json")), RefCell::new(BTreeSet::new()));
    let check = |method: &str, path: &str, reply: Value| {
        let path = path.split('?').next().unwrap();
        let mut schema =
            description["paths"][path][method]["responses"]["200"]["content"]["application/json"]["schema"]
                .clone();
        schema["components"] = description["components"].clone();
        jsonschema::validate(&schema, &reply).unwrap_or_else(|error| panic!("{path}: {error}"));
        used.borrow_mut().insert(format!("{method} {path}"));
        reply
    };
    let get = |path: &str| check("get", path, json(api.get(path)));
    let post = |path: &str, body: Value| check("post", path, json(api.post(path).json(&body)));
    let birch = "type=customer&ref=a:1";

    assert_eq!(get(&format!("/api/get?{birch}")), site.json("get customer a:1")[0]);
    assert_eq!(get(&format!("/api/history?{birch}")), Value::from(site.json("history customer a:1")));
    assert_eq!(get(&format!("/api/tree?{birch}"))[0]["depth"], 0);
    assert_eq!(get(&format!("/api/compare?{birch}")), json!({ "a": [], "b": [] }));
    assert_eq!(names(&get("/api/records?q=osl+")), ["Birch"]);
    assert_eq!(names(&get("/api/records?q=b:70&type=customer")), ["Birch"]);
    assert!(!get("/udm").as_array().unwrap().is_empty());
    assert_mentions(&text(api.get("/")), &["Birch"]);

    let since = Timestamp::now();
    let correction = json!({ "type": "customer", "ref": "a:1", "changes": { "city": "Rome" }, "expect": { "city": "Oslo" } });
    assert_eq!(
        [(); 2].map(|()| post("/api/correct", correction.clone())["result"]["status"].clone()),
        ["applied", "rejected"]
    );
    b.wait_for(CUSTOMERS, &["Birch|111|Rome"]);
    assert_eq!(names(&get("/api/records?q=oslo")), [""; 0]);
    assert_eq!(get(&format!("/api/undo?system=master&since={since}"))[0]["to"], "Oslo");
    post("/api/undo", json!({ "system": "master", "since": since }));
    b.wait_for(CUSTOMERS, &["Birch|111|Oslo"]);

    assert_eq!(post("/requests", json!({ "system": "nobody" }))["status"], "rejected");
    assert_eq!(get("/api/problems?kind=document&system=nobody")[0]["body"], r#"{"system":"nobody"}"#);
    assert_mentions(&text(api.get("/problems")), &["Requests that are wrong"]);
    post("/api/problems", json!({ "action": "discard", "kind": "document", "system": "nobody" }));
    post("/api/pause", json!({ "name": "b" }));
    assert_eq!(get("/api/status")["systems"][1]["paused"], true);
    for operation in ["resume", "rescan", "replay"] {
        post(&format!("/api/{operation}"), json!({ "name": "b" }));
    }
    a.execute("insert into customers (id, name) values (5, 'Zebediah')");
    assert_eq!(post("/api/sync", json!({}))["result"]["problems"], 0);
    assert_eq!(names(&get("/api/records?q=zeb")), ["Zebediah"]);
    assert_eq!(
        post("/api/merge", json!({ "type": "customer", "ref": "a:1", "part": "a:5" }))["result"]["links"]["a"],
        json!(["1", "5"])
    );
    post("/api/unmerge", json!({ "type": "customer", "ref": "a:5" }));
    post("/api/erase", json!({ "type": "customer", "ref": "a:5" }));
    for file in std::fs::read_dir(site.path(".morhub")).unwrap() {
        let bytes = std::fs::read(file.as_ref().unwrap().path()).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("ebediah"), "{file:?}");
    }
    assert_eq!(post("/api/verify", json!({}))["result"], json!([]));
    assert_both([&a, &b], CUSTOMERS, &["Birch|111|Oslo"]);

    let paths = description["paths"].as_object().unwrap().iter();
    let all = paths.flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |method| format!("{method} {path}"))
    });
    assert_eq!(BTreeSet::from_iter(all), used.take());
    assert_eq!(
        [status(api.get("/api/get?type=customer&ref=a:99")), status(api.post("/api/pause").body("{"))],
        [404, 400]
    );
}

#[test]
fn every_operation_does_what_it_says_on_sqlite() {
    every_operation_does_what_it_says(Engine::Sqlite);
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn every_operation_does_what_it_says_on_postgres() {
    every_operation_does_what_it_says(Engine::Postgres);
}

#[test]
fn a_search_takes_any_text_and_goes_page_by_page() {
    let (site, [a, _b]) = shop::empty(Engine::Sqlite);
    a.execute(&format!("insert into customers (name, email, city) select 'C' || n, 'c' || n || '@x.no', 'Tromsø' from {} order by n", numbers(1500)));
    site.sync();
    let mut hub = site.run();
    let api = Api::of(&site, &mut hub);
    let search = |text: &str, before: &Value| {
        json(api.get("/api/records").query(&[("q", text)]).query(&[("before", before.as_i64())]))
    };
    wait_until("the index is filled", || search("x", &Value::Null)["unindexed"] == 0);
    let (mut page, mut found) = (search("TROMSØ", &Value::Null), BTreeSet::new());
    while !page["next"].is_null() {
        found.extend(names(&page));
        page = search("TROMSØ", &page["next"]);
    }
    assert_eq!(found.len(), 1500);
    assert_eq!(names(&search("c1234@x.n", &Value::Null)), ["C1234"]);
    for odd in ["\"", "a\" OR \"c1", "NOT", "*", "(", "text:c1", "\0", "%"] {
        assert_eq!(names(&search(odd, &Value::Null)), [""; 0], "{odd}");
    }
}

#[test]
fn a_form_needs_the_cookie_and_the_secret_of_its_page() {
    let (site, _apps) = shop::with_birch(Engine::Sqlite);
    site.set("listen = '0.0.0.0:0'\ntoken = 'sesame'");
    let mut hub = site.run();
    let mut api = Api::of(&site, &mut hub);
    api.url = api.url.replace("0.0.0.0", "127.0.0.1");
    let form = |path: &str| api.client.post(format!("{}{path}", api.url)).form(&[("name", "a")]);
    assert_eq!(
        [
            status(api.get_as_stranger("/records")),
            status(api.get_as_stranger("/records").header("accept", "text/html"))
        ],
        [401, 303]
    );
    assert_eq!(status(api.get_as_stranger("/sign-in?key=wrong")), 401);
    let reply = api.get_as_stranger("/sign-in?key=sesame").send().unwrap();
    assert_mentions(
        reply.headers()["content-security-policy"].to_str().unwrap(),
        &["default-src 'none'", "frame-ancestors 'none'"],
    );
    let cookie = reply.headers()["set-cookie"].to_str().unwrap();
    assert!(cookie.contains("HttpOnly") && !cookie.contains("sesame"));
    let cookie = cookie.split(';').next().unwrap();
    let page = text(api.get_as_stranger("/").header("cookie", cookie));
    let action = format!(
        "/do/pause?csrf={}&back={}",
        &page.split_once("csrf=").unwrap().1[..32],
        hex::encode("//other.example")
    );
    assert_eq!(status(form(&action)), 401);
    assert_eq!(status(form("/do/pause?csrf=&back=2f").header("cookie", cookie)), 401);
    assert_eq!(status(form("/api/pause").header("cookie", cookie)), 401);
    assert_eq!(status(form(&action).header("cookie", cookie).header("origin", "http://other.example")), 403);
    assert_eq!(site.json("status")[0]["paused"], false);
    assert_eq!(form(&action).header("cookie", cookie).send().unwrap().headers()["location"], "/");
    assert_eq!(site.json("status")[0]["paused"], true);
}

#[test]
fn a_steward_sees_what_rows_hold_and_cannot_break_a_rule() {
    let types = "[types]
        firm.properties.name = 'string'
        item.properties = { firm = { ref = 'firm' }, stock = { type = 'integer', rule = 'sum' } }";
    let tables = "create table firms (id {id}, name varchar(9)); create table items (id {id}, firm bigint, stock integer)";
    let maps = "firm = { table = 'firms', fields = { name = { column = 'name', overflow = 'cut' } } }
        item = { table = 'items', fields = { firm = 'firm', stock = 'stock' } }";
    let (site, [a, b]) = Site::new(Engine::Sqlite, types, [(tables, maps); 2]);
    a.execute("insert into firms (name) values ('Müller & Söhne'); insert into items (stock) values (3)");
    site.sync();
    let mut hub = site.run();
    let api = Api::of(&site, &mut hub);
    for text in ["müll", "Müller & Söh"] {
        assert_eq!(names(&json(api.get("/api/records").query(&[("q", text)]))), ["Müller & Söhne"], "{text}");
    }
    let near = json(api.get("/api/compare?type=firm&ref=a:1"));
    assert_eq!(columns(near["b"].as_array().unwrap(), &["kind", "found"]), ["near|Müller & "]);
    let correct = |changes: Value| {
        let body = json!({ "type": "item", "ref": "a:1", "changes": changes, "expect": { "stock": 3 } });
        json(api.post("/api/correct").json(&body))["result"]["status"].clone()
    };
    let outcomes =
        [json!({ "stock": null }), json!({ "firm": "Acme" }), json!({ "firm": "a:1" })].map(correct);
    assert_eq!(outcomes, ["rejected", "rejected", "applied"]);
    b.wait_for("select name, stock from items join firms on firms.id = firm", &["Müller & |3"]);

    site.morhub("pause b").exits(0);
    assert_mentions(&text(api.post("/api/verify")), &["paused and left out: b"]);
    let wrong =
        ["/api/nope", "/api/problems?kind=refused", "/records?before=x"].map(|path| status(api.get(path)));
    assert_eq!((wrong, site.problems().len()), ([404, 400, 400], 0));
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn an_erasure_reaches_the_search_index_on_another_host() {
    let (site, _apps) = shop::with_birch(Engine::Postgres);
    let mut hub = site.run();
    let api = Api::of(&site, &mut hub);
    assert_eq!(names(&json(api.get("/api/records?q=birch"))), ["Birch"]);
    let has_the_name = || {
        let files = std::fs::read_dir(site.path(".morhub")).unwrap();
        let mut contents = files.map(|file| std::fs::read(file.unwrap().path()).unwrap_or_default());
        contents.any(|bytes| String::from_utf8_lossy(&bytes).contains("irch"))
    };
    assert!(has_the_name());
    let elsewhere = Site::empty();
    elsewhere.configure(&site.config());
    elsewhere.morhub("erase customer a:1 --yes").exits(0);
    wait_until("the index is clean", || !has_the_name());
}
