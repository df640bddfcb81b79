//! REST applications, well and badly behaved.

use crate::harness::http::{self, Api, status};
use crate::harness::rest::{Response, Server};
use crate::harness::shop::{self, CUSTOMERS, MAPS, TABLES, TYPES, assert_both, assert_healthy, numbers};
use crate::harness::{App, Engine, Site, assert_mentions, columns, tool, wait_until};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use std::sync::{Arc, mpsc};
use std::time::Instant;

/// `a` is SQLite, with `count` customers, and `b` is a REST API that has not been synced yet. `keys` go into its map.
/// Its `read_lag` is a second.
pub fn pair(count: usize, keys: &str) -> (Site, [App; 2], Arc<Server>) {
    let (site, [a]) = Site::new(Engine::Sqlite, TYPES, [(TABLES, MAPS)]);
    let b = site.add(Engine::Rest, "b", TABLES, &format!("{MAPS}\n{keys}"));
    a.execute(&format!(
        "insert into customers (name, city) select 'C' || n, 'Oslo' from {} order by n",
        numbers(count)
    ));
    set_for_b(&site, "read_lag = '1s'");
    let api = b.api.clone().unwrap();
    (site, [a, b], api)
}

pub const STOCK: &str = "select stock from items";

/// Like [`pair`], once both have so much of one item.
pub fn stocked(stock: i64) -> (Site, [App; 2], Arc<Server>) {
    let types = "[types.item]\nmatch = [['sku']]\nproperties.sku = 'string'
        properties.stock = { type = 'integer', rule = 'sum' }";
    let table = "create table items (id {id}, sku text, stock integer)";
    let map = "item.table = 'items'\nitem.fields = { sku = 'sku', stock = 'stock' }";
    let (site, [a]) = Site::new(Engine::Sqlite, types, [(table, map)]);
    let b = site.add(Engine::Rest, "b", table, map);
    set_for_b(&site, "read_lag = '1s'");
    a.execute(&format!("insert into items (sku, stock) values ('A', {stock})"));
    site.sync();
    let api = b.api.clone().unwrap();
    (site, [a, b], api)
}

pub fn sell(app: &App, amount: i64) {
    app.execute(&format!("update items set stock = stock - {amount}"));
}

fn set_for_b(site: &Site, keys: &str) {
    site.reconfigure("[systems.b.map]", &format!("{keys}\n[systems.b.map]"));
}

#[test]
fn pages_go_by_link_number_or_cursor() {
    for keys in [
        "",
        "customer.page = { param = 'page' }",
        "customer.items = 'data.rows'\ncustomer.page = { param = 'after', next = 'data.last' }",
    ] {
        let (site, [a, b], api) = pair(1, keys);
        b.execute(&format!("insert into customers (name) select 'B' || n from {}", numbers(45)));
        if keys.contains("items") {
            api.behave(|request, proper| {
                let Response { status, body, .. } = proper();
                let last = body.as_array().and_then(|rows| rows.last()).map(|row| row["id"].clone());
                let is_list = request.method == "GET" && request.path == "/customers";
                Some(Response::new(
                    status,
                    if is_list { json!({ "data": { "rows": body, "last": last } }) } else { body },
                ))
            });
        }
        site.sync();
        assert_eq!((a.count("customers"), b.count("customers")), (46, 46));
        site.morhub("verify").exits(0);
    }
}

#[test]
fn fields_that_are_not_mapped_survive_patch_and_put() {
    for update in ["patch", "put"] {
        let (site, [a, b], api) = pair(1, &format!("customer.update = '{update}'"));
        let (before, own) = site
            .config()
            .split_once("[systems.b]")
            .map(|(before, own)| (before.to_owned(), own.to_owned()))
            .unwrap();
        site.configure(&format!(
            "{before}[systems.b]{}",
            own.replace("city = \"city\"", "city = \"note.city\"")
        ));
        site.morhub("plan").exits(0).prints(&["insert"]);
        assert!(api.had("POST").is_empty() && !site.path(".morhub").exists());
        site.sync();
        b.execute("update customers set note = json_set(note, '$.floor', 3), writes = 7");
        a.execute("update customers set city = 'Bergen'");
        site.sync();
        assert_eq!(
            b.rows("select name, note, writes from customers"),
            [r#"C1|{"city":"Bergen","floor":3}|7"#]
        );
        assert!(api.had(&update.to_uppercase())[0].headers.contains_key("if-match"));
    }
}

#[test]
fn an_edit_made_just_before_a_write_is_not_overwritten() {
    for moment in ["GET", "PATCH"] {
        let (site, [a, b], api) = pair(1, "");
        site.sync();
        let mut user = Some(b.connect());
        api.behave(move |request, proper| {
            if let Some(user) = user.take_if(|_| request.method == moment && request.path == "/customers/1") {
                user.execute("update customers set city = 'Rome'");
            }
            Some(proper())
        });
        a.execute("update customers set city = 'Bergen', phone = '1'");
        site.sync();
        assert_both([&a, &b], CUSTOMERS, &["C1|1|Rome"]);
    }
}

#[test]
fn an_absent_key_is_no_claim() {
    let (site, [a, b], api) = pair(1, "");
    site.sync();
    api.behave(|_, proper| {
        let mut response = proper();
        response
            .body
            .as_array_mut()
            .into_iter()
            .flatten()
            .for_each(|row| _ = row.as_object_mut().unwrap().remove("city"));
        Some(response)
    });
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["C1|null|Oslo"]);
}

#[test]
fn a_row_that_moves_between_pages_is_neither_missed_nor_deleted() {
    let (site, [a, b], api) = pair(6, "");
    site.reconfigure("/customers", "/customers?size=2&order=writes,id");
    site.sync();
    b.execute("insert into customers (name) values ('New'); update customers set phone = '1'");
    let (user, mut moves) = (b.connect(), 2);
    api.behave(move |request, proper| {
        if request.query.get("page").is_some_and(|page| page == "2") && moves > 0 {
            moves -= 1;
            user.execute(
                "update customers set writes = 9 where id = (select min(id) from customers where writes = 0)",
            );
        }
        Some(proper())
    });
    site.sync();
    assert_both([&a, &b], "select count(*) from customers where phone = '1'", &["7"]);
}

#[test]
fn an_api_that_fails_or_lists_nothing_has_lost_no_row() {
    let (site, [a, b], api) = pair(25, "customer.brake = false");
    site.sync();
    api.behave(|request, proper| {
        Some(if request.path == "/customers" { Response::new(200, json!([])) } else { proper() })
    });
    site.sync();
    for (code, words) in [(500, "500"), (401, "credentials"), (403, "credentials")] {
        api.behave(move |_, _| Some(Response::new(code, json!({}))));
        site.morhub("sync").fails(1, &["system b", words]);
    }
    for (code, words) in [(500, "500"), (403, "credentials"), (200, "no list there")] {
        api.behave(move |request, proper| {
            Some(if request.query.contains_key("page") { Response::new(code, json!({})) } else { proper() })
        });
        assert_mentions(&site.sync_with_problems(&["table|b|null"]), &[words]);
    }
    api.behave_well();
    assert_eq!(a.count("customers"), 25);
    b.execute("delete from customers where id = 1");
    site.sync();
    assert_eq!(a.count("customers"), 24);
}

#[test]
fn a_create_whose_reply_is_lost_is_found_and_not_repeated() {
    for keys in ["", "customer.record = 'note'"] {
        let (site, [a, b], api) = pair(2, keys);
        if !keys.is_empty() {
            b.trigger("customers", "insert", &[("name", "'Sir ' || new.name")]);
        }
        api.behave(|request, proper| Some(proper()).filter(|_| request.method != "POST"));
        site.sync();
        assert_eq!((a.count("customers"), b.count("customers"), api.had("POST").len()), (2, 2, 2));
        assert_eq!(a.rows(CUSTOMERS), b.rows(CUSTOMERS));
    }
}

#[test]
fn a_create_that_cannot_be_found_is_a_problem() {
    let (site, [a, b], api) = pair(1, "");
    api.behave(|request, proper| (request.method != "POST").then(proper));
    site.sync_with_problems(&["unconfirmed|b|null"]);
    api.behave_well();
    site.sync_with_problems(&["unconfirmed|b|null"]);
    assert_eq!(api.had("POST").len(), 1);
    site.morhub("problems approve --all").exits(0);
    assert_healthy(&site, [&a, &b]);
    assert_eq!(b.count("customers"), 2);
}

#[test]
fn a_hub_killed_amid_its_writes_repeats_none_and_takes_none_for_an_edit() {
    let (site, [a, b], api) = pair(3, "");
    for (method, edit) in [
        ("POST", "select 1"),
        ("PATCH", "update customers set city = 'Bergen'"),
        ("DELETE", "delete from customers where id < 3"),
    ] {
        a.execute(edit);
        let ((written, heard), (killed, gone), mut count) = (mpsc::channel(), mpsc::channel::<()>(), 0);
        api.behave(move |request, proper| {
            let response = proper();
            count += usize::from(request.method == method);
            if request.method == method && count == 2 {
                written.send(()).unwrap();
                gone.recv().ok();
            }
            Some(response)
        });
        let hub = site.spawn("run");
        heard.recv().unwrap();
        hub.kill();
        drop(killed);
        site.sync();
        assert_eq!(a.rows(CUSTOMERS), b.rows(CUSTOMERS));
    }
    assert_eq!((b.rows(CUSTOMERS), api.had("POST").len()), (vec!["C3|null|Bergen".to_owned()], 3));
    for id in 1..=3 {
        assert!(
            columns(&site.json(&format!("history customer a:{id}")), &["system"])
                .iter()
                .all(|system| system == "a")
        );
    }
}

#[test]
fn it_keeps_to_the_rate_and_to_retry_after() {
    let (site, [a, b], api) = pair(3, "");
    set_for_b(&site, "rate = '20/s'");
    let ((sender, times), mut refused) = (mpsc::channel(), false);
    api.behave(move |request, proper| {
        let refuses = request.method == "POST" && !std::mem::replace(&mut refused, true);
        sender.send((Instant::now(), refuses)).unwrap();
        Some(if refuses { Response::new(429, json!({})).with("Retry-After", 2) } else { proper() })
    });
    let started = Instant::now();
    site.sync();
    assert_eq!(a.rows(CUSTOMERS), b.rows(CUSTOMERS));
    let times = Vec::from_iter(times.try_iter());
    assert!(started.elapsed().as_millis() >= 2000 + 50 * (times.len() as u128 - 2));
    assert!(times.windows(2).all(|pair| !pair[0].1 || (pair[1].0 - pair[0].0).as_secs() >= 2));
}

#[test]
fn credentials_are_renewed_and_go_to_no_other_origin() {
    let (site, [a, b], api) = pair(1, "");
    set_for_b(
        &site,
        &format!(
            "headers.X-Key = '${{KEY}}'\noauth = {{ url = '{}/token', client_id = 'hub', client_secret = '${{KEY}}' }}",
            api.url
        ),
    );
    let (mut issued, mut uses) = (0, 0);
    api.behave(move |request, proper| {
        if request.path == "/token" && request.body.contains("client_secret=sesame") {
            (issued, uses) = (issued + 1, 0);
            return Some(Response::new(200, json!({ "access_token": issued.to_string() })));
        }
        uses += 1;
        let is_known = uses <= 3
            && request.headers["authorization"] == format!("Bearer {issued}")
            && request.headers["x-key"] == "sesame";
        Some(if is_known { proper() } else { Response::new(401, json!({})) })
    });
    let sync = || site.morhub_with(&[("KEY", "sesame")], "sync");
    sync().exits(0);
    assert_both([&a, &b], CUSTOMERS, &["C1|null|Oslo"]);

    let other = Server::start(site.path("b.db"));
    for (code, name, link) in [
        (307, "Location", format!("{}/customers", other.url)),
        (200, "Link", format!("<{}/customers>; rel=next", other.url)),
    ] {
        api.behave(move |request, _| {
            Some(if request.path == "/token" {
                Response::new(200, json!({ "access_token": "t" }))
            } else {
                Response::new(code, json!([])).with(name, &link)
            })
        });
        let said = match code {
            307 => sync().fails(1, &["system b"]).stderr,
            _ => sync().exits(3).stderr + &site.morhub_with(&[("KEY", "sesame")], "problems").stdout,
        };
        assert!(said.contains("another origin") && !said.contains("sesame"), "{said}");
    }
    assert!(other.had("GET").is_empty());
}

#[test]
fn a_token_server_that_refuses_the_secret_in_the_body_gets_it_in_a_header_as_it_is() {
    use base64::prelude::{BASE64_STANDARD, Engine as _};
    let (site, [a, b], api) = pair(1, "");
    set_for_b(
        &site,
        &format!(
            "oauth = {{ url = '{}/token', client_id = 'hub', client_secret = 'a+b/c=', scope = 'r w' }}",
            api.url
        ),
    );
    api.behave(move |request, proper| {
        let authorization = request.headers.get("authorization").cloned().unwrap_or_default();
        let is_client = authorization == format!("Basic {}", BASE64_STANDARD.encode("hub:a+b/c="))
            && request.body == "grant_type=client_credentials&scope=r+w";
        Some(if request.path == "/token" && is_client {
            Response::new(201, json!({ "access_token": "t", "expires_in": "3600" }))
        } else if authorization == "Bearer t" {
            proper()
        } else {
            Response::new(401, json!({}))
        })
    });
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["C1|null|Oslo"]);
}

#[test]
fn a_signed_webhook_makes_it_look_at_once() {
    let (site, [a, b], _api) = pair(1, "customer.every = '1h'\norder.every = '1h'");
    set_for_b(&site, "webhook = 'sesame'");
    let mut hub = site.run();
    site.sync();
    b.execute("update customers set city = 'Bergen'");
    let api = Api::of(&site, &mut hub);
    let call = |secret: &str| {
        let signature = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes())
            .unwrap()
            .chain_update("{}")
            .finalize()
            .into_bytes();
        let request = api.client.post(format!("{}/systems/b/changed", api.url)).body("{}");
        status(request.header("X-Hub-Signature-256", format!("sha256={}", hex::encode(signature))))
    };
    assert_eq!([call("wrong"), call("sesame")], [401, 202]);
    a.wait_for(CUSTOMERS, &["C1|null|Bergen"]);
}

#[test]
#[ignore = "needs json-server: run scripts/test"]
fn json_server_a_csv_folder_and_a_database_stay_in_step() {
    struct Child(std::process::Child);
    impl Drop for Child {
        fn drop(&mut self) {
            self.0.kill().and_then(|()| self.0.wait()).ok();
        }
    }
    let (site, [a]) = Site::new(Engine::Sqlite, shop::TYPES, [(TABLES, MAPS)]);
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let birch =
        json!({ "id": 7, "email": "birch@x.no", "address": { "city": "Oslo", "floor": 3 }, "tags": ["old"] });
    std::fs::write(site.path("db.json"), json!({ "contacts": [birch] }).to_string()).unwrap();
    let _server = Child(
        tool("json-server")
            .args(["db.json", "--quiet", "--host", "127.0.0.1", "--port", &port])
            .current_dir(site.folder())
            .spawn()
            .unwrap(),
    );
    let (client, url) = (http::client(), format!("http://127.0.0.1:{port}/contacts"));
    wait_until("json-server answers", || client.get(&url).send().is_ok());
    site.extend(&format!(
        "[systems.desk]\nurl = 'http://127.0.0.1:{port}'
        map.customer = {{ path = '/contacts?_page=1&_limit=2', fields = {{ email = 'email', name = 'name', city = 'address.city', credit = 'credit' }} }}
        [systems.erp]\nurl = 'csv://.'
        map.customer = {{ path = 'erp*.csv', key = ['No'], fields = {{ email = 'Mail', name = 'Name', credit = 'Credit' }} }}"
    ));
    crate::csv::drop_file(
        &site,
        "erp1.csv",
        "No;Mail;Name;Credit\n1;birch@x.no;Birch;10,5\n2;elm@x.no;Elm;0\n3;oak@x.no;Oak;1\n",
        60,
    );
    a.execute("insert into customers (name, email, city) values ('Ash', 'ash@x.no', 'Rome')");
    site.morhub("check").exits(0);
    site.sync();

    http::text(client.patch(format!("{url}/7")).json(&json!({ "name": "Birch AS" })));
    a.execute(
        "update customers set city = 'Bergen' where name = 'Birch'; delete from customers where name = 'Ash'",
    );
    crate::csv::drop_file(
        &site,
        "erp2.csv",
        "No;Mail;Name;Credit\n1;birch@x.no;Birch;20,25\n2;elm@x.no;Elm;0\n",
        5,
    );
    site.sync();
    assert_eq!(
        a.rows("select name, city, credit from customers order by 1"),
        ["Birch AS|Bergen|20.25", "Elm|null|0"]
    );
    let contacts: Vec<Value> = serde_json::from_value(http::json(client.get(&url))).unwrap();
    let keys = ["name", "address.city", "credit", "address.floor", "tags"];
    assert_eq!(columns(&contacts, &keys), [r#"Birch AS|Bergen|20.25|3|["old"]"#, "Elm|null|0|null|null"]);
    site.morhub("verify").exits(0);
    site.assert_quiet(&[&a]);
}

#[test]
fn a_create_that_a_gateway_gives_up_on_is_not_repeated() {
    let (site, [a, b], api) = pair(1, "");
    api.behave(|request, proper| {
        let answer = proper();
        Some(match &*request.method {
            "POST" => Response::new(504, json!({})),
            _ if request.path == "/customers" => Response::new(200, json!([])),
            _ => answer,
        })
    });
    site.sync_with_problems(&["unconfirmed|b|null"]);
    api.behave_well();
    site.sync();
    assert_eq!((a.count("customers"), b.count("customers"), api.had("POST").len()), (1, 1, 1));
}

#[test]
fn a_row_that_the_api_fails_at_or_cannot_find_holds_up_only_itself() {
    for (method, code, cause) in [("PATCH", 500, "500"), ("GET", 404, "does not find it")] {
        let (site, [a, b], api) = pair(2, "");
        site.sync();
        api.behave(move |request, proper| {
            let fails = request.method == method && request.path == "/customers/1";
            Some(if fails { Response::new(code, json!({})) } else { proper() })
        });
        a.execute("update customers set city = 'Bergen'");
        assert_mentions(&site.sync_with_problems(&["refused|b|1"]), &[cause]);
        assert_eq!(b.rows(CUSTOMERS), ["C1|null|Oslo", "C2|null|Bergen"]);
        api.behave_well();
        site.sync();
        assert_both([&a, &b], CUSTOMERS, &["C1|null|Bergen", "C2|null|Bergen"]);
    }
}

#[test]
fn a_plan_does_not_take_its_own_pretence_back() {
    let (site, [a, b], _api) = pair(2, "");
    let plan = || site.morhub("plan").exits(0).stdout;
    assert!(plan().contains("insert") && !plan().contains("delete"), "{}", plan());
    site.sync();
    a.execute("delete from customers where id = 1");
    assert!(plan().contains("delete") && !plan().contains("insert"), "{}", plan());
    assert_eq!(b.count("customers"), 2);
}

#[test]
fn pages_from_zero_wrapped_rows_arrays_and_weak_tags() {
    let (site, [a, b], api) = pair(1, "customer.page = { param = 'p' }\ncustomer.item = 'data'");
    let config = site.config();
    let (before, own) = config.split_once("[systems.b]").unwrap();
    site.configure(&format!(
        "{before}[systems.b]{}",
        own.replace("city = \"city\"", "city = \"note.cities.0\"")
    ));
    b.execute("insert into customers (name) values ('First')");
    api.behave(|request, proper| {
        let Response { status, body, .. } = proper();
        Some(match request.query.get("p") {
            Some(page) => Response::new(status, if page == "0" { body } else { json!([]) }),
            None if body.is_array() => Response::new(status, body),
            None => Response::new(status, json!({ "data": body })).with("ETag", "W/\"1\""),
        })
    });
    site.morhub("check").exits(0);
    site.sync();
    a.execute("update customers set phone = '1'");
    site.sync();
    assert_eq!(
        b.rows("select name, phone, note from customers"),
        ["First|1|null", r#"C1|1|{"cities":["Oslo"]}"#]
    );
    b.execute(r#"update customers set note = '{"cities":[]}'"#);
    site.sync();
    assert_eq!(a.rows(CUSTOMERS), ["C1|1|null", "First|1|null"]);
}

#[test]
fn a_mistyped_cursor_is_named() {
    let (site, _apps, api) =
        pair(1, "customer.items = 'rows'\ncustomer.page = { param = 'after', next = 'page.aftr' }");
    api.behave(|request, proper| {
        Some(if request.path == "/customers" {
            Response::new(200, json!({ "rows": [], "page": { "after": 7 } }))
        } else {
            proper()
        })
    });
    assert_mentions(&site.sync_with_problems(&["refused|b|null", "table|b|null"]), &["did you mean `after`"]);
    assert!(api.had("POST").is_empty());
}

#[test]
fn rows_that_wait_for_a_poll_are_created_in_the_order_of_their_records() {
    let (site, [a, b], _api) = pair(40, "");
    a.execute("update customers set email = id || '@x.no'");
    site.sync();
    let names = "select name from customers order by id";
    assert_eq!(a.rows(names), b.rows(names));
}
