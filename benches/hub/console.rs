//! The console's pages on a large store, and what browsing costs the sync.

use crate::site::{Database, Hub, TOKEN, http_client, until};
use crate::{edits_millis, report};
use serde_json::Value;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

pub fn browse(([a, b], mut hub): ([Database; 2], Hub), rows: u64) {
    hub.start();
    let client = http_client();
    let get = |path: &str| {
        client
            .get(format!("http://{}{path}", hub.address))
            .bearer_auth(TOKEN)
            .send()?
            .error_for_status()?
            .text()
    };
    let json = |path: &str| serde_json::from_str::<Value>(&get(path).unwrap()).unwrap();
    until(Instant::now(), || get("/readyz").is_ok());
    let record = format!("/records/{}", json("/api/get?type=customer&ref=a:500")["id"].as_str().unwrap());
    let searches =
        ["c765432@example.test", "customer", "c1", "city+77", "customer+city+4&type=customer", "nothing"];
    let pages = ["/", "/records", "/problems", &record].map(str::to_owned).into_iter();
    let pages = Vec::from_iter(pages.chain(searches.map(|text| format!("/records?q={text}"))));
    let millis = |path: &String| {
        let start = Instant::now();
        get(path).unwrap();
        start.elapsed().as_secs_f64() * 1000.0
    };
    let (start, mut slowest) = (Instant::now(), 0.0_f64);
    while json("/api/records?q=nothing")["unindexed"] != 0 {
        slowest = pages.iter().map(millis).fold(slowest, f64::max);
        sleep(Duration::from_secs(1));
    }
    report("building the search index", start.elapsed().as_secs_f64(), "s");
    report("slowest page meanwhile", slowest, "ms");
    for path in &pages {
        report(&format!("{path:.42}"), (0..20).map(|_| millis(path)).fold(0.0, f64::max), "ms at worst");
    }

    for (credit, browses) in [(3, false), (4, true), (5, false), (6, true)] {
        let (is_over, how) =
            (AtomicBool::new(!browses), if browses { "with 5 pages a second" } else { "alone" });
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for path in pages.iter().cycle().take_while(|_| !is_over.load(Ordering::Relaxed)) {
                    millis(path);
                    sleep(Duration::from_millis(200));
                }
            });
            report(&format!("median latency, {how}"), edits_millis(&a, &b, rows, 51)[25], "ms");
            let (start, count) = (Instant::now(), rows / 20);
            a.run(&format!("UPDATE customers SET credit = {credit} WHERE id <= {count}"));
            let seconds = until(start, || {
                b.count(&format!("id = {count} AND credit = {credit}")) == 1
                    && b.count(&format!("id <= {count} AND credit = {credit}")) == count
            });
            report(&format!("drain, {how}"), count as f64 / seconds, "rows/s");
            is_over.store(true, Ordering::Relaxed);
        });
        hub.settle();
        until(Instant::now(), || json("/api/records?q=nothing")["unindexed"] == 0);
    }
}
