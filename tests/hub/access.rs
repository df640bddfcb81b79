//! Who may speak, with which rights, and what stays secret.

use crate::harness::people::{self, ANN, BO, PEOPLE};
use crate::harness::rabbit::{self, Rabbit};
use crate::harness::shop::{self, CUSTOMERS, ORDERS, from_web};
use crate::harness::{
    App, Engine, Process, Site, assert_mentions, columns, on_every_engine, tool, wait_until,
};
use morhub_schemas::wire::{Health, ToMaster};
use serde_json::{Value, json};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

on_every_engine!(the_log_shows_no_row_value; on_servers: each_kind_of_map_works_with_its_grants);

/// The start of every password here, and of the harness's.
const SECRET: &str = "swordfish";
const TRACE: (&str, &str) = ("MORHUB_LOG", "trace");

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run scripts/test"))
}

fn rabbitmqctl(arguments: &[&str]) {
    let output = Command::new(variable("MORHUB_TEST_RABBITMQCTL")).args(arguments).output().unwrap();
    assert!(output.status.success() || std::thread::panicking(), "{output:?}");
}

/// A user of RabbitMQ.
struct Login(String);

impl Login {
    fn new(rabbit: &Rabbit, name: &str) -> Self {
        let name = format!("{}-{name}", rabbit.namespace);
        rabbitmqctl(&["add_user", &name, SECRET]);
        Self(name)
    }

    fn url(&self) -> String {
        format!("amqp://{}:{SECRET}@{}", self.0, rabbit::url().split_once('@').unwrap().1)
    }

    fn run(&self, site: &Site, part: &str) -> Process {
        let environment = [("MORHUB_HUB__BROKER", &*self.url()), TRACE];
        Process::spawn(site.folder(), &format!("run --only {part}"), &environment)
    }

    /// Runs one of the Python examples. The error is what it says on failing without an answer.
    fn python(&self, rabbit: &Rabbit, script: &str, arguments: &[&str]) -> Result<Value, String> {
        let script = format!("{}/examples/python/{script}.py", env!("CARGO_MANIFEST_DIR"));
        let mut python = tool("python");
        python.env("MORHUB_NAMESPACE", &rabbit.namespace).args([script, self.url()]).args(arguments);
        let output = python.output().unwrap();
        serde_json::from_slice(&output.stdout)
            .map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())
    }
}

impl Drop for Login {
    fn drop(&mut self) {
        rabbitmqctl(&["delete_user", &self.0]);
    }
}

/// Leaves morhub's user in a database with what `grants` prints, and nothing else.
fn grant_only(site: &Site, engine: Engine, system: &str, app: &App) {
    app.administrator().execute(engine.pick(
        "",
        "drop owned by {hub}; revoke all on schema public from public",
        "revoke all privileges, grant option from {hub}",
    ));
    let grants = site.json(&format!("grants {system}")).remove(0);
    assert!(!grants.to_string().contains(SECRET));
    grants["database"].as_array().unwrap().iter().for_each(|sql| app.execute(sql.as_str().unwrap()));
}

fn each_kind_of_map_works_with_its_grants(engine: Engine) {
    for keys in [
        ["", ""],
        [people::POLL, people::POLL],
        ["mode = 'publish'", "mode = 'subscribe'"],
        ["", "capture = 'staging'"],
    ] {
        let (site, [a, b]) = people::empty(engine, keys);
        grant_only(&site, engine, "a", &a);
        grant_only(&site, engine, "b", &b);
        a.execute(&format!("{ANN}; {BO}"));
        site.sync();
        site.morhub("backup backup.db").exits(0);
        a.execute("update people set city = 'Bergen'; delete from people where name = 'Bo'");
        site.sync();
        assert_eq!(b.rows(PEOPLE), ["Ann|Bergen"], "{keys:?}");
        // Neither a resync nor a change of the map needs more.
        site.morhub("restore backup.db").exits(0);
        site.reconfigure("person.fields.phone = 'phone'", "person.fields.phone = 'kind'");
        a.execute("update people set city = 'Bodø'");
        site.sync();
        assert_eq!(b.rows(PEOPLE), ["Ann|Bodø"], "{keys:?}");
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run scripts/test"]
fn every_part_works_with_exactly_its_grants() {
    let (site, [a]) = Site::new(Engine::Postgres, shop::TYPES, [(shop::TABLES, shop::MAPS)]);
    let b = site.add(Engine::MySql, "b", shop::TABLES, shop::MAPS);
    let rabbit = Rabbit::join(&site);
    site.extend("[systems.web]\n[subscribers.s]\ntopics = ['order.*']");
    grant_only(&site, Engine::Postgres, "a", &a);
    grant_only(&site, Engine::MySql, "b", &b);
    let [master, at_a, at_b, web, subscriber] = ["master", "a", "b", "web", "s"].map(|name| {
        let login = Login::new(&rabbit, name);
        let table = format!("[systems.{name}]\n");
        site.configure(&site.config().replace(&table, &format!("{table}user = '{}'\n", login.0)));
        let rights = &site.json(&format!("grants {name}"))[0]["broker"];
        let right = |key: &str| rights[key].as_str().unwrap();
        rabbitmqctl(&["set_permissions", &login.0, right("configure"), right("write"), right("read")]);
        if let Some(topic) = rights["topic"].as_str() {
            assert_eq!(right("user"), login.0);
            let exchange = format!("{}.requests", rabbit.namespace);
            rabbitmqctl(&["set_topic_permissions", &login.0, &exchange, topic, "^$"]);
        }
        login
    });
    let mut parts = [master.run(&site, "master"), at_a.run(&site, "a"), at_b.run(&site, "b")];
    parts.iter_mut().for_each(|part| part.wait_for_log("ready:"));

    let birch = from_web(json!({ "changes": { "name": "Birch" } }));
    assert_eq!(web.python(&rabbit, "publish", &[&birch.to_string()]).unwrap()["status"], "applied");
    b.wait_for(CUSTOMERS, &["Birch|null|null"]);
    b.execute("insert into orders (order_no, customer_id) select 'B1', id from customers");
    a.wait_for(ORDERS, &["B1|Birch"]);
    site.sync();
    assert_eq!(subscriber.python(&rabbit, "subscribe", &["s", "1"]).unwrap()["properties"]["number"], "B1");
    a.execute("delete from orders");
    b.wait_for(ORDERS, &[]);

    let as_a = from_web(json!({ "system": "a", "changes": { "name": "Cedar" } })).to_string();
    for refused in [
        web.python(&rabbit, "publish", &[&as_a]),
        web.python(&rabbit, "subscribe", &["s", "1"]),
        at_a.python(&rabbit, "subscribe", &["s", "1"]),
        subscriber.python(&rabbit, "publish", &[&birch.to_string()]),
    ] {
        assert_mentions(&refused.unwrap_err(), &["ACCESS_REFUSED"]);
    }
    for log in parts.map(|part| part.terminate().exits(0).stderr) {
        assert!(["ACCESS_REFUSED", SECRET, "Birch"].iter().all(|word| !log.contains(word)), "{log}");
    }
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_system_with_a_user_is_accepted_only_from_that_login() {
    let (site, [a, b]) = shop::with_programs();
    let rabbit = Rabbit::join(&site);
    // The broker allows these anything, so every refusal is the master's.
    let [at_b, web] = ["b", "web"].map(|name| {
        let (login, table) = (Login::new(&rabbit, name), format!("[systems.{name}]\n"));
        rabbitmqctl(&["set_permissions", &login.0, ".*", ".*", ".*"]);
        site.reconfigure(&table, &format!("{table}user = '{}'\n", login.0));
        login
    });
    let mut hub = site.spawn("run --only master --only a");
    hub.wait_for_log("ready:");
    let refusal = |phrases: &[&str]| {
        let fits = |problem: &Value| {
            phrases.iter().all(|phrase| problem["message"].as_str().unwrap().contains(phrase))
        };
        wait_until(&format!("a problem says {phrases:?}"), || site.problems().iter().any(fits));
    };
    let edit = |system: &str, city: &str| {
        from_web(json!({ "system": system, "changes": { "email": "birch@x.no", "city": city } })).to_string()
    };
    let publish = |login: &Login, document: String| login.python(&rabbit, "publish", &[&document]).unwrap();

    rabbit.request("web.customer", edit("web", "Nowhere").as_bytes());
    refusal(&["web is accepted only", "no `user-id`"]);
    rabbit.request("till.customer", edit("web", "Nowhere").as_bytes());
    refusal(&["routing key must start with `web.`"]);
    assert_eq!(publish(&at_b, edit("web", "Nowhere"))["status"], "rejected");
    refusal(&["web is accepted only", &at_b.0]);
    assert_eq!(publish(&web, edit("till", "Nowhere"))["status"], "rejected");
    refusal(&["speaks for web, and not for till"]);

    let health = ToMaster::Health(Health { system: "b".into(), ..Health::default() });
    rabbit.request(&health.routing_key(), &serde_json::to_vec(&health).unwrap());
    refusal(&["b is accepted only", "no `user-id`"]);
    b.execute("update customers set phone = '222'");
    let adapter = web.run(&site, "b");
    refusal(&["b is accepted only", &web.0]);
    adapter.terminate();

    let problems = site.problems();
    assert!(problems.iter().all(|problem| problem["kind"] == "sender"), "{problems:?}");
    for id in columns(&problems, &["id"]) {
        site.morhub(&format!("problems retry {id}"));
    }
    assert_eq!(
        columns(&site.json("export customer"), &["properties.phone", "properties.city"]),
        ["111|Oslo"]
    );

    let _adapter = at_b.run(&site, "b");
    assert_eq!(publish(&web, edit("web", "Bergen"))["status"], "applied");
    for app in [&a, &b] {
        app.wait_for(CUSTOMERS, &["Birch|222|Bergen"]);
    }
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_broker_is_believed_only_with_a_certificate_from_the_named_authority() {
    let (site, [a, b]) = shop::with_birch(Engine::Sqlite);
    let _rabbit = Rabbit::join(&site);
    let (url, ours) = (variable("MORHUB_TEST_AMQPS"), variable("MORHUB_TEST_CA"));
    let sync = |url: String| site.morhub_with(&[("MORHUB_HUB__BROKER", &url)], "sync");
    a.execute("update customers set city = 'Bergen'");
    for url in [
        format!("{url}?cacertfile={}", variable("MORHUB_TEST_OTHER_CA")),
        format!("{}?cacertfile={ours}", url.replace("127.0.0.1", "localhost")),
        url.clone(),
    ] {
        sync(url).fails(1, &["certificate"]);
    }
    sync(format!("{url}?cacertfile=missing.pem")).fails(2, &["missing.pem"]);
    sync(format!("{}?cacertfile={ours}", rabbit::url())).fails(2, &["amqps://"]);
    assert_eq!(b.rows(CUSTOMERS), ["Birch|111|Oslo"]);
    sync(format!("{url}?cacertfile={ours}")).exits(0);
    assert_eq!(b.rows(CUSTOMERS), ["Birch|111|Bergen"]);
}

/// Those of systems are in `tls`.
#[test]
#[ignore = "needs RabbitMQ and PostgreSQL: run scripts/test"]
fn the_passwords_of_the_broker_and_the_store_are_never_shown() {
    let (site, _apps) = shop::with_birch(Engine::Postgres);
    let _rabbit = Rabbit::join(&site);
    let broker = format!("amqp://nobody:{SECRET}@{}", rabbit::url().split_once('@').unwrap().1);
    let config = site.config();
    let store = config.split_once("store = \"").unwrap().1.split_once('"').unwrap().0;
    for (good, url) in [(&*rabbit::url(), &*broker), (store, store)] {
        for bad in [
            url.replace('@', "x@"),
            url.replace('@', "@x@"),
            url.replace("127.0.0.1:", "127.0.0.1:x"),
            url.replacen(':', "x:", 1),
            format!("{url}?heartbeat=often"),
            format!("{url}\" oops"),
        ] {
            site.configure(&config.replace(good, &bad));
            let outputs = ["sync", "status", "status --json", "grants a", "backup backup.db"]
                .map(|command| site.morhub_with(&[TRACE], command));
            assert_ne!(outputs[0].status, Some(0), "{bad}");
            assert!(!format!("{outputs:?}").contains(SECRET), "{outputs:#?}");
        }
    }
}

fn the_log_shows_no_row_value(engine: Engine) {
    let strict = shop::TABLES.replace("city varchar(40)", "city varchar(40) unique check (city <> 'hushed')");
    let (site, [a, b]) = Site::new(engine, shop::TYPES, [(shop::TABLES, shop::MAPS), (&strict, shop::MAPS)]);
    site.extend("[systems.web]");
    let mut hub = Process::spawn(site.folder(), "run", &[TRACE]);
    hub.wait_for_log("ready:");
    a.execute(
        "insert into customers (name, city) values ('hush 1', 'hush'), ('hush 2', 'hush'), ('hush 3', 'hushed');
         insert into orders (order_no, total) values ('hush', 'hush')",
    );
    site.submit(&[from_web(json!({ "changes": { "credit": "hush" } }))]);
    let mut logs = vec![site.morhub_with(&[TRACE], "sync").exits(3).stderr];
    assert_eq!((site.problems().len(), b.count("customers")), (4, 2));
    logs.push(site.morhub_with(&[TRACE], "status").stdout);
    logs.push(hub.terminate().exits(0).stderr);
    for command in ["backup backup.db", "restore backup.db", "sync", "export customer"] {
        logs.push(site.morhub_with(&[TRACE], command).stderr);
    }
    assert!(logs.iter().all(|log| !log.contains("hush") && !log.contains(SECRET)), "{logs:#?}");
}

fn assert_private(path: &Path) {
    let mode = path.metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o077, 0, "{} has mode {mode:o}", path.display());
    path.read_dir().into_iter().flatten().for_each(|entry| assert_private(&entry.unwrap().path()));
}

#[test]
fn the_store_and_its_backups_are_private() {
    let (site, _apps) = shop::with_birch(Engine::Sqlite);
    let hub = site.run();
    site.morhub("backup backup.db").exits(0);
    assert_private(&site.path(".morhub"));
    assert_private(&site.path("backup.db"));
    hub.terminate().exits(0);
    std::fs::set_permissions(site.path("backup.db"), PermissionsExt::from_mode(0o644)).unwrap();
    assert!(site.json("restore backup.db")[0]["replaced"].is_string());
    site.morhub("backup backup.db").exits(0);
    assert_private(&site.path(".morhub"));
    assert_private(&site.path("backup.db"));
}
