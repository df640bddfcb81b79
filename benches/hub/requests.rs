//! Other programs' requests over HTTP, with the store on each kind of database.

use crate::report;
use crate::site::{Database, Hub, TOKEN, http_client, until};
use serde_json::{Value, json};
use std::ops::Range;
use std::time::Instant;

const ARRAY_LENGTH: usize = 1000;

pub fn requests() {
    measure("SQLite", Hub::new(&[]));
    let store = Database::new(1, 0);
    measure("PostgreSQL", Hub::with_store(&store));
}

fn new_customer(number: u64) -> Value {
    let changes = json!({
        "no": number,
        "name": format!("Customer {number}"),
        "email": format!("c{number}@example.test"),
        "city": format!("City {}", number % 500),
    });
    json!({ "id": format!("new {number}"), "system": "web", "type": "customer", "native_id": number.to_string(), "changes": changes })
}

fn edit(number: u64) -> Value {
    json!({ "id": format!("edit {number}"), "system": "web", "type": "customer", "native_id": number.to_string(), "changes": { "credit": 1 } })
}

fn measure(store: &str, mut hub: Hub) {
    hub.start();
    let client = http_client();
    let url = format!("http://{}", hub.address);
    until(Instant::now(), || {
        client.get(format!("{url}/readyz")).send().is_ok_and(|reply| reply.status().is_success())
    });
    let rate = |numbers: Range<u64>, document: fn(u64) -> Value, array_length: usize| {
        let documents = Vec::from_iter(numbers.map(document));
        let bodies = Vec::from_iter(documents.chunks(array_length).map(|array| json!(array).to_string()));
        let start = Instant::now();
        for body in bodies {
            let results = client
                .post(format!("{url}/requests"))
                .bearer_auth(TOKEN)
                .body(body)
                .send()
                .unwrap()
                .text()
                .unwrap();
            assert_eq!(results.matches("\"applied\"").count(), array_length, "{results}");
        }
        documents.len() as f64 / start.elapsed().as_secs_f64()
    };
    report(
        &format!("{store}: new records, in arrays"),
        rate(0..50_000, new_customer, ARRAY_LENGTH),
        "requests/s",
    );
    report(&format!("{store}: edits, in arrays"), rate(0..50_000, edit, ARRAY_LENGTH), "requests/s");
    report(&format!("{store}: one at a time"), rate(50_000..52_000, new_customer, 1), "requests/s");
}
