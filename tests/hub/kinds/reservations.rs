//! Reserving amounts of a quantity.

use super::quantities::stocked;
use crate::harness::desk::Desk;
use crate::harness::http::{self, Api};
use crate::harness::rabbit::Rabbit;
use crate::harness::{Engine, Site, assert_mentions, assert_valid, wait_until};
use morhub_schemas::Timestamp;
use serde_json::{Value, json};

fn about(site: &Site) -> impl Fn(Value) -> Value + Sync + use<> {
    let record = site.json("get item a:1")[0]["id"].clone();
    move |mut document| {
        (document["system"], document["type"], document["record"]) =
            ("web".into(), "item".into(), record.clone());
        document
    }
}

fn two_hundred_compete_for_fifty(engine: Engine) {
    let (site, [a, _b]) = stocked(engine, 50);
    let (mut hub, about) = (site.run(), about(&site));
    let api = Api::of(&site, &mut hub);
    let post = |document| http::json(api.post("/requests").json(&about(document)));
    let reserve = |n: usize| post(json!({ "id": n, "reserve": { "stock": 1 } }))["status"] == "applied";
    let all = || {
        std::thread::scope(|scope| {
            let threads = Vec::from_iter((0..200).map(|n| scope.spawn(move || reserve(n).then_some(n))));
            Vec::from_iter(threads.into_iter().filter_map(|thread| thread.join().unwrap()))
        })
    };
    let granted = all();
    assert_eq!((granted.len(), &all()), (50, &granted));
    let udm = site.json("get item a:1");
    assert_valid("udm", &udm);
    assert_eq!([&udm[0]["properties"]["stock"], &udm[0]["reserved"]["stock"]], [50, 50]);
    let ends = granted.iter().map(|n| {
        about(json!({ "id": format!("end {n}"), if *n == granted[0] { "cancel" } else { "confirm" }: n }))
    });
    site.submit(&Vec::from_iter(ends));
    a.wait_for("select stock from items", &["1"]);
    assert_eq!(site.json("get item a:1")[0].get("reserved"), None);
}

#[test]
fn two_hundred_compete_for_fifty_on_sqlite() {
    two_hundred_compete_for_fifty(Engine::Sqlite);
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn two_hundred_compete_for_fifty_on_postgres() {
    two_hundred_compete_for_fifty(Engine::Postgres);
}

#[test]
fn an_abandoned_lock_expires_across_a_restart() {
    let (site, _apps) = stocked(Engine::Sqlite, 1);
    let about = about(&site);
    site.submit(&[about(json!({ "id": "first", "reserve": { "stock": 1 }, "ttl": "300ms" }))]);
    let second = site.submit(&[about(json!({ "id": "second", "reserve": { "stock": 1 }, "wait": true }))]);
    let late = site.submit(&[about(json!({ "id": "use", "confirm": "first" }))]);
    assert_eq!([&second[0]["status"], &late[0]["status"]], ["applied", "rejected"]);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn on_the_broker_a_reply_comes_once_the_wait_is_over() {
    let (site, _apps) = stocked(Engine::Sqlite, 1);
    let rabbit = Rabbit::join(&site);
    let (_hub, about) = (site.run(), about(&site));
    let mut replies = Vec::new();
    for document in [
        json!({ "id": "first", "reserve": { "stock": 1 } }),
        json!({ "id": "second", "reserve": { "stock": 1 }, "wait": 60 }),
        json!({ "id": "free", "cancel": "first" }),
    ] {
        let to =
            lapin::BasicProperties::default().with_reply_to(format!("{}.reader", rabbit.namespace).into());
        rabbit.request_with("web.item", about(document).to_string().as_bytes(), to);
    }
    wait_until("all three have replies", || {
        replies.extend(rabbit.take("reader").into_iter().filter(|reply| reply.get("status").is_some()));
        replies.len() == 3
    });
    assert_eq!(
        crate::harness::columns(&replies, &["id", "status"]),
        ["first|applied", "free|applied", "second|applied"]
    );
}

#[test]
fn those_who_wait_are_served_in_order() {
    let mut desk = Desk::new("types.item.properties.stock = { type = 'decimal', rule = 'sum' }", 1);
    let record =
        desk.send("item", json!({ "native_id": 1, "changes": { "stock": "2.5" } }))["record"].clone();
    let reserve = |desk: &mut Desk, id: &str, amount: &str, wait: u64| {
        desk.send(
            "item",
            json!({ "id": id, "native_id": 1, "reserve": { "stock": amount }, "wait": wait, "ttl": 100 }),
        )
    };
    let last = |desk: &mut Desk, reply: &Value| {
        desk.master.run_commands(&mut desk.clock).unwrap();
        let mut reply = morhub_schemas::Value::from(reply.clone());
        let is_over = morhub_master_adapter::query::replies::complete(
            desk.master.store(),
            &mut reply,
            Timestamp(desk.clock.now),
        )
        .unwrap();
        if is_over { reply["status"].as_str().unwrap().to_owned() } else { "waiting".into() }
    };
    let replies = [("a", "2", 0), ("b", "2", 500), ("c", "0.5", 500), ("d", "9", 10), ("e", "0.1", 0)]
        .map(|(id, amount, wait)| reserve(&mut desk, id, amount, wait));
    let all = |desk: &mut Desk| replies.each_ref().map(|reply| last(desk, reply));
    assert_eq!(all(&mut desk), ["applied", "waiting", "waiting", "waiting", "rejected"]);
    let taken = desk.send("item", json!({ "id": "sale", "native_id": 1, "add": { "stock": -1 } }));
    assert_mentions(&taken.to_string(), &["rejected", "0.5 is free"]);
    desk.clock.now += 100_000;
    assert_eq!(all(&mut desk), ["applied", "applied", "applied", "rejected", "rejected"]);
    assert_eq!(desk.udm(&record)["reserved"], json!({ "stock": "2.5" }));
    let foreign = desk.send("item", json!({ "id": "x", "system": "till", "cancel": "b" }));
    assert_mentions(&foreign.to_string(), &["till holds no reservation"]);
}
