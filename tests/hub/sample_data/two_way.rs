//! Both on SQLite.

use super::data;
use crate::harness::rabbit::Rabbit;
use crate::harness::{App, Engine, Site, columns};
use rusqlite::types::Value as Sql;
use std::collections::BTreeSet;
use std::fs;

/// What each side must show alike, as asked of the CRM and of the ERP: every reference, followed to its row.
const VIEWS: [(usize, &str, &str); 3] = [
    (
        17,
        "select e.FirstName, e.LastName, e.Title, date(e.BirthDate), m.LastName, date(m.BirthDate)
         from Employee e left join Employee m on m.EmployeeId = e.ReportsTo",
        "select e.FirstName, e.LastName, e.Title, date(e.BirthDate), m.LastName, date(m.BirthDate)
         from Employees e left join Employees m on m.EmployeeID = e.ReportsTo",
    ),
    (
        152,
        "select trim(FirstName || ' ' || LastName), Company, Phone, City, Country from Customer",
        "select ContactName, CompanyName, Phone, City, Country from Customers",
    ),
    (
        1242,
        "select datetime(InvoiceDate), BillingCity, trim(FirstName || ' ' || LastName), Phone
         from Invoice left join Customer using (CustomerId)",
        "select datetime(OrderDate), ShipCity, ContactName, Phone
         from Orders left join Customers using (CustomerID)",
    ),
];

fn copy() -> (Site, App, App) {
    let site = Site::empty();
    site.configure(&format!("[hub]\n{}", fs::read_to_string(data("chinook-northwind.toml")).unwrap()));
    let open = |name: &str, source: &str| {
        // Copying would keep the source's permissions, which may forbid writing.
        fs::write(site.path(&format!("{name}.db")), fs::read(data(source)).unwrap()).unwrap();
        App::open(Engine::Sqlite, site.folder(), name)
    };
    let (crm, erp) =
        (open("crm", "chinook/Chinook_Sqlite.sqlite"), open("erp", "northwind/northwind.sqlite"));
    (site, crm, erp)
}

#[test]
#[ignore = "needs MORHUB_SAMPLE_DATA"]
fn init_does_not_confuse_the_two_robert_kings() {
    let (site, crm, erp) = copy();
    fs::remove_file(site.path("morhub.toml")).unwrap();
    for command in ["init crm=sqlite://crm.db erp=sqlite://erp.db", "check", "plan", "sync", "verify"] {
        site.morhub(command).exits(0);
    }
    for (app, table) in [(crm, "Employee"), (erp, "Employees")] {
        let kings = app.rows(&format!(
            "select distinct date(BirthDate) from {table} where FirstName = 'Robert' and LastName = 'King'"
        ));
        assert_eq!((kings.len(), app.count(table)), (2, 17));
    }
}

fn assert_alike(crm: &App, erp: &App) {
    for (count, in_crm, in_erp) in VIEWS {
        let (mut left, mut right) = (crm.rows(in_crm), erp.rows(in_erp));
        left.sort();
        right.sort();
        assert_eq!((left.len(), right.len()), (count, count), "{in_crm}");
        left.iter().zip(&right).for_each(|(left, right)| assert_eq!(left, right));
    }
}

fn first_sync_joins_them(site: &Site, crm: &App, erp: &App) {
    let originals = [crm.dump(), erp.dump()];
    site.sync();
    assert_alike(crm, erp);
    for (app, original) in [crm, erp].into_iter().zip(originals) {
        let now = BTreeSet::from_iter(app.dump());
        assert_eq!(original.iter().find(|row| !now.contains(*row)), None, "an original row changed");
        assert_eq!(app.rows("pragma foreign_key_check"), [""; 0]);
    }
}

/// Every row of the store, but for the term, which each master writes in order to depose any other.
fn stored(site: &Site) -> Vec<String> {
    let db = rusqlite::Connection::open(site.path(".morhub/master.db")).unwrap();
    let rows = |sql: &str| {
        let mut statement = db.prepare(sql).unwrap();
        let width = statement.column_count();
        let cells = |row: &rusqlite::Row| (0..width).map(|at| row.get(at)).collect::<Result<Vec<Sql>, _>>();
        Vec::from_iter(statement.query_map([], cells).unwrap().map(Result::unwrap))
    };
    let tables = rows("select name from sqlite_schema where type = 'table'").concat();
    let all = tables.iter().flat_map(|name| {
        if let Sql::Text(name) = name { rows(&format!("select * from {name}")) } else { Vec::new() }
    });
    all.filter(|row| row[0] != Sql::Text("term".into())).map(|row| format!("{row:?}")).collect()
}

fn second_sync_writes_nothing(site: &Site) {
    let files = ["crm.db", "erp.db"];
    let (before, store) = (files.map(|name| fs::read(site.path(name)).unwrap()), stored(site));
    site.sync();
    for (name, before) in files.into_iter().zip(before) {
        assert!(fs::read(site.path(name)).unwrap() == before, "{name} was written");
    }
    let after = stored(site);
    assert_eq!((after.len(), store.iter().zip(&after).find(|(old, new)| old != new)), (store.len(), None));
}

fn edits_flow_both_ways(site: &Site, crm: &App, erp: &App) {
    let hub = site.run();
    crm.execute("update Customer set City = 'Bergen' where CustomerId = 1");
    erp.execute("update Customers set ContactName = 'Maria de la Cruz' where CustomerID = 'ALFKI'");
    erp.execute("update Orders set CustomerID = 'ALFKI' where OrderID = 10248");
    erp.wait_for("select ContactName from Customers where City = 'Bergen'", &["Luís Gonçalves"]);
    crm.wait_for(
        "select FirstName, LastName from Invoice join Customer using (CustomerId)
         where date(InvoiceDate) = (select min(date(InvoiceDate)) from Invoice where BillingCity = 'Reims')
         and BillingCity = 'Reims'",
        &["Maria|de la Cruz"],
    );
    site.assert_quiet(&[crm, erp]);
    hub.terminate().exits(0);
    assert_alike(crm, erp);
}

#[test]
#[ignore = "needs MORHUB_SAMPLE_DATA"]
fn they_stay_in_step_in_one_process() {
    let (site, crm, erp) = copy();
    first_sync_joins_them(&site, &crm, &erp);
    second_sync_writes_nothing(&site);
    edits_flow_both_ways(&site, &crm, &erp);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn they_stay_in_step_through_rabbitmq() {
    let (site, crm, erp) = copy();
    let rabbit = Rabbit::join(&site);
    first_sync_joins_them(&site, &crm, &erp);
    let mut created = rabbit.published();
    created.retain(|udm| udm["key"].as_str().unwrap().ends_with(".created"));
    assert_eq!((created.len(), BTreeSet::from_iter(columns(&created, &["id"])).len()), (1411, 1411));
    second_sync_writes_nothing(&site);
    assert_eq!(rabbit.published().len(), 0);
    edits_flow_both_ways(&site, &crm, &erp);
    let mut keys = columns(&rabbit.published(), &["key"]);
    keys.sort();
    assert_eq!(keys, ["customer.updated", "customer.updated", "order.updated"]);
}
