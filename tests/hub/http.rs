//! Publishing and following without a broker, and who may do so.

use crate::harness::http::{Api, json, status};
use crate::harness::shop::{self, CUSTOMERS, from_web};
use crate::harness::{assert_valid, columns, wait_until};
use serde_json::{Value, json};
use std::os::unix::fs::PermissionsExt;

fn edit(phone: &str) -> Value {
    from_web(json!({ "changes": { "email": "birch@x.no", "phone": phone } }))
}

#[test]
fn a_request_gets_its_result_and_the_feed_is_that_of_tail() {
    let (site, [_a, b]) = shop::with_programs();
    let mut hub = site.run();
    let api = Api::of(&site, &mut hub);
    assert_eq!(json(api.post("/requests").json(&edit("222")))["status"], "applied");
    let results = json(api.post("/requests").json(&json!([edit("333"), {}])));
    assert_eq!(columns(results.as_array().unwrap(), &["status"]), ["applied", "rejected"]);
    b.wait_for(CUSTOMERS, &["Birch|333|Oslo"]);
    assert_eq!(status(api.post("/requests").body("{")), 400);

    let feed = json(api.get("/udm?since=&wait=")).as_array().unwrap().clone();
    assert_eq!(columns(&feed, &["properties.phone"]), ["111", "222", "333"]);
    assert_valid("udm", &feed);
    let tail = site.spawn("tail customer.* --since 0");
    wait_until("tail has caught up", || tail.printed().lines().count() == 3);
    assert_eq!(tail.kill().json_lines(), feed);

    let since = &feed[2]["offset"];
    assert_eq!(json(api.get(&format!("/udm?since={since}"))), json!([]));
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| json(api.get(&format!("/udm?since={since}&wait=50"))));
        site.submit(&[edit("444")]);
        assert_eq!(waiting.join().unwrap()[0]["properties"]["phone"], "444");
    });
    assert_eq!(json(api.get("/udm?topic=order.*")), json!([]));
    for wrong in ["since=999", "since=x", "wait=soon", "topic=nothing.*", "sinse=1"] {
        let response = api.get(&format!("/udm?{wrong}")).send().unwrap();
        assert!(
            response.status() == 400 && response.json::<Value>().unwrap()["error"].is_string(),
            "{wrong}"
        );
    }
}

#[test]
fn on_loopback_other_sites_get_nothing_and_changes_need_the_token() {
    let (site, _apps) = shop::with_programs();
    let mut hub = site.run();
    let api = Api::of(&site, &mut hub);
    assert!(api.url.starts_with("http://127.0.0.1:") && !hub.log().contains(&api.token));
    assert_eq!(site.path(".morhub/token").metadata().unwrap().permissions().mode() & 0o077, 0);
    let post = || api.client.post(format!("{}/requests", api.url)).json(&edit("222"));
    assert_eq!(status(post()), 401);
    assert_eq!(status(post().bearer_auth("wrong")), 401);
    for (name, value) in [("host", "other.example"), ("origin", "http://other.example"), ("origin", "null")] {
        assert_eq!(status(api.get("/udm").header(name, value)), 403);
        assert_eq!(status(post().bearer_auth(&api.token).header(name, value)), 403);
    }
    assert_eq!(status(api.get("/udm").header("origin", &api.url)), 200);
    assert_eq!(site.json("get customer a:1")[0]["version"], 1);
}

#[test]
fn elsewhere_it_needs_a_token_for_everything() {
    let (site, _apps) = shop::with_programs();
    site.set("listen = '0.0.0.0:0'");
    site.morhub("run").fails(2, &["hub.listen", "`token`"]);
    site.set("token = 'sesame'");
    let mut hub = site.run();
    let mut api = Api::of(&site, &mut hub);
    api.url = api.url.replace("0.0.0.0", "127.0.0.1");
    assert_eq!(status(api.get("/udm")), 401);
    assert_eq!(status(api.get("/udm").bearer_auth("sesame").header("host", "hub.example")), 200);
}
