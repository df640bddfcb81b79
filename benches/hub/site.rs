//! PostgreSQL databases of customers, and a real `morhub run` between them.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

const PROPERTIES: &str = r#"{ no = "integer", name = "string", email = "string", phone = "string", city = "string", credit = "decimal", updated_at = "timestamp" }"#;
const FIELDS: &str = r#"{ no = "id", name = "name", email = "email", phone = "phone", city = "city", credit = "credit", updated_at = "updated_at" }"#;

/// The keys of a map for [`Database::joined`]: a row of its own, a child row of one kind, and a lookup.
const JOINED: &str = r#"join.account = { table = "accounts", via = "account_id" }, join.mail = { table = "contacts", on = "customer_id", where = "kind = 'email'", insert = { kind = "email" } }, join.city = { table = "cities", via = "city_id", lookup = true, create = true }, fields = { no = "id", name = "name", email = "mail.value", phone = "phone", city = "city.name", credit = "account.credit", updated_at = "updated_at" }"#;

fn server(variable: &str) -> String {
    env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run scripts/bench"))
}

/// Polls often at first and less so later, so that watching costs the watched little. Returns the seconds since `start`.
pub fn until(start: Instant, mut done: impl FnMut() -> bool) -> f64 {
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(900), "the hub did not get there");
        std::thread::sleep(
            (start.elapsed() / 100).clamp(Duration::from_micros(100), Duration::from_millis(20)),
        );
    }
    start.elapsed().as_secs_f64()
}

pub struct Database {
    pub url: String,
    name: String,
    /// The keys of its map, other than `table`.
    map: String,
    client: Client,
    runtime: Runtime,
}

impl Database {
    fn connect(name: &str) -> Self {
        let url = format!("{}/{name}", server("MORHUB_TEST_POSTGRES"));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (client, driver) = runtime.block_on(tokio_postgres::connect(&url, NoTls)).unwrap();
        runtime.spawn(driver);
        Self { url, name: name.to_owned(), map: format!("fields = {FIELDS}"), client, runtime }
    }

    /// A new database with customers numbered from `first`.
    pub fn new(first: u64, rows: u64) -> Self {
        let name = format!("bench{}", fastrand::u32(..));
        Self::connect("postgres").run(&format!("CREATE DATABASE {name}"));
        let database = Self::connect(&name);
        assert_eq!(database.run("SHOW fsync"), "on", "run scripts/bench, whose servers are durable");
        database.run(&format!(
            "CREATE TABLE customers (id bigint PRIMARY KEY, name text, email text, phone text, city text, credit numeric(12, 2), updated_at timestamptz);
             INSERT INTO customers SELECT n, 'Customer ' || n, 'c' || n || '@example.test', '+1-555-' || n, 'City ' || n % 500, 0, now()
             FROM generate_series({first}, {first} + {rows} - 1) n"
        ));
        database.run("VACUUM ANALYZE customers");
        database
    }

    /// A new database with the same values as [`Self::new`] has, each customer's spread over four tables.
    pub fn joined(rows: u64) -> Self {
        let mut database = Self::new(1, rows);
        database.run(
            "CREATE TABLE cities (id serial PRIMARY KEY, name text NOT NULL UNIQUE);
             CREATE TABLE accounts (id bigserial PRIMARY KEY, credit numeric(12, 2));
             CREATE TABLE contacts (id bigserial PRIMARY KEY, customer_id bigint NOT NULL REFERENCES customers, kind text, value text);
             INSERT INTO cities (name) SELECT DISTINCT city FROM customers;
             INSERT INTO accounts (credit) SELECT 0 FROM customers;
             INSERT INTO contacts (customer_id, kind, value) SELECT id, 'email', email FROM customers;
             ALTER TABLE customers ADD account_id bigint REFERENCES accounts, ADD city_id integer REFERENCES cities;
             UPDATE customers SET account_id = customers.id, city_id = cities.id FROM cities WHERE cities.name = city;
             ALTER TABLE customers DROP email, DROP city, DROP credit;
             CREATE INDEX ON contacts (customer_id);
             CREATE INDEX ON customers (account_id);
             CREATE INDEX ON customers (city_id)",
        );
        database.run("VACUUM FULL ANALYZE customers, cities, accounts, contacts");
        JOINED.clone_into(&mut database.map);
        database
    }

    /// Runs SQL, and returns the first value of its result.
    pub fn run(&self, sql: &str) -> String {
        let messages = self.runtime.block_on(self.client.simple_query(sql)).unwrap();
        let value = |message: &SimpleQueryMessage| {
            if let SimpleQueryMessage::Row(row) = message { row.get(0).map(str::to_owned) } else { None }
        };
        messages.iter().find_map(value).unwrap_or_default()
    }

    pub fn count(&self, test: &str) -> u64 {
        self.run(&format!("SELECT count(*) FROM customers WHERE {test}")).parse().unwrap()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if self.name != "postgres" {
            Self::connect("postgres").run(&format!("DROP DATABASE {} WITH (FORCE)", self.name));
        }
    }
}

pub const TOKEN: &str = "bench";

pub fn http_client() -> reqwest::blocking::Client {
    #[expect(deprecated, reason = "the hub itself uses ring")]
    rustls::crypto::ring::default_provider().install_default().ok();
    reqwest::blocking::Client::builder().no_proxy().build().unwrap()
}

pub struct Hub {
    folder: TempDir,
    namespace: String,
    pub address: String,
    /// More keys of `[hub]`, each after a comma.
    settings: String,
    process: Option<Child>,
    peak_kib: u64,
}

impl Hub {
    pub fn new(databases: &[&Database]) -> Self {
        Self::with_settings(databases, String::new())
    }

    pub fn with_store(store: &Database) -> Self {
        Self::with_settings(&[], format!(", store = '{}'", store.url))
    }

    fn with_settings(databases: &[&Database], settings: String) -> Self {
        let mut hub = Self {
            folder: TempDir::new().unwrap(),
            namespace: format!("bench{}", fastrand::u32(..)),
            address: TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string(),
            settings,
            process: None,
            peak_kib: 0,
        };
        hub.configure(databases);
        hub
    }

    /// Every setting is the default, but for the broker, the port and the token. Without databases, there is one
    /// system `web`, which sends its own requests.
    pub fn configure(&mut self, databases: &[&Database]) {
        let mut config = format!(
            "hub = {{ broker = '{}', namespace = '{}', listen = '{}', token = '{TOKEN}'{} }}\ntypes.customer.properties = {PROPERTIES}\n",
            server("MORHUB_TEST_AMQP"),
            self.namespace,
            self.address,
            self.settings
        );
        if databases.is_empty() {
            config += "systems.web = {}\n";
        }
        for (name, Database { url, map, .. }) in ('a'..).zip(databases) {
            config += &format!(
                "systems.{name}.url = '{url}'\nsystems.{name}.map.customer = {{ table = 'customers', {map} }}\n"
            );
        }
        fs::write(self.folder.path().join("morhub.toml"), config).unwrap();
    }

    /// Has it also sync a table like `customers`, under this name, in each of its databases.
    pub fn add_table(&self, name: &str, databases: &[&Database]) {
        let path = self.folder.path().join("morhub.toml");
        let mut config =
            fs::read_to_string(&path).unwrap() + &format!("types.{name}.properties = {PROPERTIES}\n");
        for (system, database) in ('a'..).zip(databases) {
            database.run(&format!("CREATE TABLE {name} (LIKE customers INCLUDING ALL)"));
            config += &format!("systems.{system}.map.{name} = {{ table = '{name}', fields = {FIELDS} }}\n");
        }
        fs::write(path, config).unwrap();
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_morhub"));
        command
            .arg(name)
            .current_dir(self.folder.path())
            .env("MORHUB_LOG", "warn,lapin=off")
            .stdout(Stdio::null());
        command
    }

    pub fn start(&mut self) {
        self.process = Some(self.command("run").spawn().unwrap());
    }

    /// Waits until everything agrees and the topic has it all.
    pub fn settle(&self) {
        assert!(self.command("sync").status().unwrap().success());
    }

    pub fn stop(&mut self) {
        if self.process.is_some() {
            self.peak_mib();
        }
        if let Some(mut process) = self.process.take() {
            Command::new("sh").args(["-c", &format!("kill {}", process.id())]).status().unwrap();
            process.wait().unwrap();
        }
    }

    /// The size of a store on SQLite.
    pub fn store_bytes(&self) -> u64 {
        let store = rusqlite::Connection::open(self.folder.path().join(".morhub/master.db")).unwrap();
        let pragma = |name| store.pragma_query_value(None, name, |row| row.get::<_, u32>(0)).unwrap();
        u64::from(pragma("page_count")) * u64::from(pragma("page_size"))
    }

    pub fn remove_indexes(&self) {
        for file in fs::read_dir(self.folder.path().join(".morhub")).unwrap() {
            let path = file.unwrap().path();
            if path.extension().is_some_and(|ending| ending == "index") {
                fs::remove_file(path).unwrap();
            }
        }
    }

    fn kernel_says(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.process.as_ref().unwrap().id()))
            .unwrap_or_default()
    }

    fn counter(&self, file: &str, name: &str) -> u64 {
        let text = self.kernel_says(file);
        text.lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
            .unwrap_or(0)
    }

    /// The most memory that any of its runs has held.
    pub fn peak_mib(&mut self) -> f64 {
        self.peak_kib = self.peak_kib.max(self.counter("status", "VmHWM:"));
        self.peak_kib as f64 / 1024.0
    }

    pub fn cpu_seconds(&self) -> f64 {
        let ticks: u64 = self
            .kernel_says("stat")
            .split(' ')
            .skip(13)
            .take(2)
            .map(|ticks| ticks.parse::<u64>().unwrap())
            .sum();
        ticks as f64 / 100.0
    }

    pub fn bytes_written(&self) -> u64 {
        self.counter("io", "write_bytes:")
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        self.stop();
    }
}
