//! Chinook on MariaDB, Northwind on PostgreSQL and a shop on SQLite, all edited at once.

use super::data;
use crate::harness::rabbit::Rabbit;
use crate::harness::{App, Engine, Site};
use std::collections::BTreeMap;
use std::fs;
use std::sync::Mutex;

const TYPES: &str = r#"[hub]
[types.customer]
match = [["name"]]
properties = { name = "string", phone = "phone", city = "string", country = "string" }
[types.order]
properties = { customer = { ref = "customer" }, placed = "date", city = "string" }
"#;

const CRM_MAPS: &str = r#"
customer.table = "Customer"
customer.insert = { Email = "" }
order.table = "Invoice"
order.insert = { Total = 0 }
order.fields = { customer = "CustomerId", placed = "InvoiceDate", city = "BillingCity" }
[systems.crm.map.customer.fields]
name.read = "(FirstName ~ ' ' ~ LastName) | trim"
name.write = { FirstName = "name | split(' ') | first", LastName = "(name | split(' ') | list)[1:] | join(' ')" }
phone = "Phone"
city = "City"
country = "Country""#;

const ERP_MAPS: &str = r#"
customer.table = "customers"
customer.insert = { customer_id = { next = true }, company_name = "" }
customer.fields = { name = "contact_name", phone = "phone", city = { column = "city", overflow = "cut" }, country = "country" }
order.table = "orders"
order.insert = { order_id = { next = true } }
order.fields = { customer = "customer_id", placed = "order_date", city = { column = "ship_city", overflow = "cut" } }"#;

const SHOP_TABLES: &str = "create table people (id {id}, name text, phone text, city text, country text);
    create table sales (id integer primary key autoincrement, person integer references people, day date, city text)";
const SHOP_MAPS: &str = r#"
customer = { table = "people", fields = { name = "name", phone = "phone", city = "city", country = "country" } }
order = { table = "sales", fields = { customer = "person", placed = "day", city = "city" } }"#;

/// One application's SQL. Customers are rows of name, phone, city and country, and orders of name, day and city.
struct Words {
    customers: &'static str,
    orders: &'static str,
    id_by_name: &'static str,
    edit: &'static str,
    place: &'static str,
    cancel: &'static str,
    city_width: usize,
}

const WORDS: [Words; 3] = [
    Words {
        customers: "select concat(FirstName, ' ', LastName), Phone, City, Country from Customer",
        orders: "select concat(FirstName, ' ', LastName), date(InvoiceDate), BillingCity
                 from Invoice left join Customer using (CustomerId)",
        id_by_name: "select CustomerId from Customer where concat(FirstName, ' ', LastName) = $name",
        edit: "update Customer set $column = '$value' where CustomerId = $id",
        place: "insert into Invoice (CustomerId, InvoiceDate, BillingCity, Total) values ($id, '2026-03-01', '$value', 1)",
        cancel: "delete from Invoice where BillingCity = '$value'",
        city_width: 40,
    },
    Words {
        customers: "select contact_name, phone, city, country from customers",
        orders: "select contact_name, order_date, ship_city from orders left join customers using (customer_id)",
        id_by_name: "select customer_id from customers where contact_name = $name",
        edit: "update customers set $column = '$value' where customer_id = '$id'",
        place: "insert into orders (order_id, customer_id, order_date, ship_city) values ($number, '$id', '2026-03-01', '$value')",
        cancel: "delete from orders where ship_city = '$value'",
        city_width: 15,
    },
    Words {
        customers: "select name, phone, city, country from people",
        orders: "select name, day, s.city from sales s left join people p on p.id = person",
        id_by_name: "select id from people where name = $name",
        edit: "update people set $column = '$value' where id = $id",
        place: "insert into sales (person, day, city) values ($id, '2026-03-01', '$value')",
        cancel: "delete from sales where city = '$value'",
        city_width: 40,
    },
];

const COLUMNS: [&str; 3] = ["phone", "city", "country"];
const CONNECTIONS: usize = 3;
const EDITS_EACH: usize = 400;
/// Few enough that the edits keep meeting.
const BUSY_CUSTOMERS: usize = 12;

/// What every application must end with. It knows the original rows and the edits, and nothing of the hub.
struct Oracle {
    /// A value is locked while it is edited anywhere, so that it is known which edit is the newest.
    customers: BTreeMap<String, [Mutex<String>; 3]>,
    orders: Mutex<Vec<String>>,
}

impl Oracle {
    fn new(apps: &[App; 3]) -> Self {
        let all = |sql: fn(&Words) -> &str| {
            Vec::from_iter(apps.iter().zip(&WORDS).flat_map(|(app, words)| app.rows(sql(words))))
        };
        let customer = |row: &String| {
            let mut values = row.split('|').map(str::to_owned);
            (values.next().unwrap(), COLUMNS.map(|_| Mutex::new(values.next().unwrap())))
        };
        let customers = all(|words| words.customers).iter().map(customer).collect();
        Self { customers, orders: Mutex::new(all(|words| words.orders)) }
    }

    fn work(&self, app: &App, words: &Words, worker: usize) {
        let with_id = |(name, values)| {
            let sql = words.id_by_name.replace("$name", &format!("'{}'", str::replace(name, '\'', "''")));
            (name, values, app.rows(&sql).remove(0))
        };
        let busy = self.customers.iter().step_by(self.customers.len() / BUSY_CUSTOMERS);
        let busy = Vec::from_iter(busy.map(|(name, values)| (name.as_str(), values)).map(with_id));
        let (mut random, mut placed) = (fastrand::Rng::with_seed(worker as u64), Vec::new());
        for number in worker * EDITS_EACH..(worker + 1) * EDITS_EACH {
            let (name, values, id): &(_, &[Mutex<String>; 3], String) = &busy[random.usize(..busy.len())];
            let run = |sql: &str, value: &str| {
                app.execute(
                    &sql.replace("$id", id).replace("$number", &number.to_string()).replace("$value", value),
                );
            };
            let value = format!("edit {number}");
            match random.usize(..20) {
                0..3 => {
                    run(words.place, &value);
                    placed.push((name, value));
                }
                3 if !placed.is_empty() => run(words.cancel, &placed.remove(0).1),
                _ => {
                    let at = random.usize(..COLUMNS.len());
                    let mut newest = values[at].lock().unwrap();
                    run(&words.edit.replace("$column", COLUMNS[at]), &value);
                    *newest = value;
                }
            }
        }
        self.orders
            .lock()
            .unwrap()
            .extend(placed.iter().map(|(name, city)| format!("{name}|2026-03-01|{city}")));
    }

    fn check(&self, app: &App, words: &Words) {
        let customer = |(name, values): (&String, &[Mutex<String>; 3])| {
            format!("{name}|{}", values.each_ref().map(|value| value.lock().unwrap().clone()).join("|"))
        };
        // The city is the third value of either kind of row.
        let fitted = |row: &String| {
            let mut values = Vec::from_iter(row.split('|').map(str::to_owned));
            values[2] = values[2].chars().take(words.city_width).collect();
            values.join("|")
        };
        let customers = self.customers.iter().map(customer).collect();
        for (sql, rows) in [(words.customers, customers), (words.orders, self.orders.lock().unwrap().clone())]
        {
            let (mut found, mut expected) = (app.rows(sql), Vec::from_iter(rows.iter().map(fitted)));
            found.sort();
            expected.sort();
            assert_eq!(
                found.iter().zip(&expected).find(|(found, expected)| found != expected),
                None,
                "{sql}"
            );
            assert_eq!(found.len(), expected.len(), "{sql}");
        }
    }
}

#[test]
#[ignore = "needs MariaDB, PostgreSQL and RabbitMQ: run scripts/test"]
fn three_engines_edited_at_once_end_as_the_edits_say() {
    let [chinook, northwind] =
        ["chinook/Chinook_MySql_AutoIncrementPKs.sql", "northwind/northwind_postgres.sql"]
            .map(|name| fs::read_to_string(data(name)).unwrap());
    let site = Site::empty();
    site.configure(TYPES);
    let apps = [
        // The dump starts by making a database of its own.
        site.add(
            Engine::MySql,
            "crm",
            chinook.split_once("USE `Chinook_AutoIncrement`;").unwrap().1.trim(),
            CRM_MAPS,
        ),
        site.add(Engine::Postgres, "erp", &northwind, ERP_MAPS),
        site.add(Engine::Sqlite, "shop", SHOP_TABLES, SHOP_MAPS),
    ];
    let (oracle, rabbit) = (Oracle::new(&apps), Rabbit::join(&site));
    assert_eq!((oracle.customers.len(), oracle.orders.lock().unwrap().len()), (59 + 91, 412 + 830));
    let hub = site.run();
    site.sync();
    apps.iter().zip(&WORDS).for_each(|(app, words)| oracle.check(app, words));
    assert!(rabbit.published().len() >= 150 + 1242);
    std::thread::scope(|scope| {
        for worker in 0..apps.len() * CONNECTIONS {
            let (app, oracle) = (apps[worker % 3].connect(), &oracle);
            scope.spawn(move || oracle.work(&app, &WORDS[worker % 3], worker));
        }
    });
    site.sync();
    apps.iter().zip(&WORDS).for_each(|(app, words)| oracle.check(app, words));
    site.assert_quiet(&apps.each_ref());
    hub.terminate().exits(0);
}
