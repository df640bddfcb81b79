//! Publishing and following without a broker, and who may do so.

use crate::harness::http::{Api, json, status, text};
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
fn more_clients_than_the_master_takes_at_once_each_get_their_own_result() {
    let (site, _apps) = shop::with_programs();
    let mut hub = site.run();
    let api = &Api::of(&site, &mut hub);
    let mut versions = std::thread::scope(|scope| {
        let post = |n: u64| {
            let result = json(
                api.post("/requests")
                    .json(&from_web(json!({ "id": n.to_string(), "changes": { "city": n } }))),
            );
            assert_eq!(result["id"], n.to_string());
            result["version"].as_u64().unwrap()
        };
        let clients = Vec::from_iter((0..150).map(|n| scope.spawn(move || post(n))));
        Vec::from_iter(clients.into_iter().map(|client| client.join().unwrap()))
    });
    versions.sort();
    assert_eq!(versions, Vec::from_iter(1..=150));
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
    for path in ["/udm", "/metrics"] {
        assert_eq!(status(api.get_as_stranger(path)), 401);
    }
    assert_eq!(status(api.get_as_stranger("/udm").bearer_auth("sesame").header("host", "hub.example")), 200);
}

#[test]
fn on_loopback_too_records_need_the_token() {
    let (site, _apps) = shop::with_programs();
    let mut hub = site.run();
    let api = Api::of(&site, &mut hub);
    let record = format!("/records/{}", site.json("get customer a:1")[0]["id"].as_str().unwrap());
    let description = json(api.get("/api/openapi.json"));
    let mut paths = Vec::from_iter(description["paths"].as_object().unwrap().keys().map(String::as_str));
    paths.extend(["/", "/records?q=birch", &record, "/problems", "/do/pause", "/api/openapi.json"]);
    paths.extend(["/nothing", "/assets/nothing", "/sign-in/", "/metrics/"]);
    for path in paths {
        for method in ["GET", "HEAD", "OPTIONS", "POST", "PUT", "DELETE"] {
            let request = || api.client.request(method.parse().unwrap(), format!("{}{path}", api.url));
            assert_eq!(status(request()), 401, "{method} {path}");
            assert_eq!(status(request().header("accept", "text/html")), 303, "{method} {path}");
        }
    }
    for path in ["/healthz", "/readyz", "/metrics", "/sign-in", "/assets/console.css", "/assets/console.js"] {
        assert!(!text(api.get_as_stranger(path)).contains("Birch"), "{path}");
    }
}

#[test]
fn signing_out_ends_that_session_and_no_other() {
    let (site, _apps) = shop::with_programs();
    let mut hub = site.run();
    let api = Api::of(&site, &mut hub);
    let get = |cookie: &str, path: &str| api.get_as_stranger(path).header("cookie", cookie);
    let [(leaver, leavers_csrf), (stayer, stayers_csrf)] = [(); 2].map(|()| {
        let reply = api.get_as_stranger("/sign-in").query(&[("key", &api.token)]).send().unwrap();
        let cookie = reply.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned();
        let csrf = text(get(&cookie, "/")).split_once("csrf=").unwrap().1[..32].to_owned();
        (cookie, csrf)
    });
    let post = |cookie: &str, action: &str, csrf: &str| {
        let url = format!("{}/do/{action}?csrf={csrf}&back=2f", api.url);
        status(api.client.post(url).header("cookie", cookie).form(&[("name", "a")]))
    };
    assert_eq!(post(&leaver, "pause", &stayers_csrf), 401);
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| status(get(&leaver, "/udm?topic=order.*&wait=300")));
        assert_eq!(status(get(&leaver, "/udm?topic=order.*&wait=0.3")), 200);
        assert_eq!(post(&leaver, "sign-out", &leavers_csrf), 303);
        assert_eq!(waiting.join().unwrap(), 401);
    });
    assert_eq!([status(get(&leaver, "/udm")), post(&leaver, "pause", &leavers_csrf)], [401, 401]);
    assert_eq!(site.json("status")[0]["paused"], false);
    assert_eq!([status(get(&stayer, "/udm")), post(&stayer, "pause", &stayers_csrf)], [200, 303]);
    assert_eq!(site.json("status")[0]["paused"], true);
}

#[test]
fn files_with_records_are_private() {
    let (site, _apps) = shop::with_programs();
    let mut hub = site.run();
    text(Api::of(&site, &mut hub).get("/api/records?q=birch"));
    site.morhub("export customer --output export.jsonl").exits(0);
    site.morhub("backup backup.db").exits(0);
    let mut files = vec![site.path("export.jsonl"), site.path("backup.db"), site.path(".morhub")];
    files.extend(std::fs::read_dir(site.path(".morhub")).unwrap().map(|entry| entry.unwrap().path()));
    for file in files {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
}
