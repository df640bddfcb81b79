//! Holds the simulation's connector to the same checks as the real ones, so that a seed which passes says something of them.

use super::connector::Connection;
use super::database::{Database, Lock, Session};
use super::row::{Cells, Place};
use super::schema::{Column, Schema, Server, Table};
use super::site::{SharedSite, Site};
use crate::conformance::{self, Application, Statement, Subject};
use crate::simulation::cluster::Disk;
use morhub_schemas::config::Config;
use morhub_system_adapters::mapped_tables;
use morhub_system_adapters::mapping::{Cell, Native};

const SYSTEM: usize = 0;
const SESSION: Session = Session::Application(0);
const CONFIG: &str = "types.customer.properties.name = 'string'
    systems.a.url = 'postgres://simulated/a'
    systems.a.map.customer = { table = 'customer', fields.name = 'note', insert.origin = '#0.' }";

struct Model(SharedSite);

fn place(key: i64) -> Place {
    Place { table: Table::Customer, key }
}

fn update(db: &mut Database, key: i64, column: Column, text: &str) {
    let mut cells = db.row(SESSION, place(key)).unwrap().cells.clone();
    cells[column] = Native::Text(text.to_owned());
    db.update(SESSION, place(key), cells).unwrap();
}

impl Application for Model {
    fn run(&self, statement: Statement) {
        let db = &mut self.0.lock().databases[SYSTEM];
        db.begin_statement(SESSION);
        match statement {
            Statement::Insert(name) => {
                let mut cells = Cells::of_origin(0);
                cells[Column::Note] = Native::Text(name.to_owned());
                let place = db.next_key(Table::Customer);
                db.insert(SESSION, place, cells).unwrap();
            }
            Statement::Rename(key, name) => update(db, key, Column::Note, name),
            Statement::EditUnmapped(key) => update(db, key, Column::City, "Oslo"),
            Statement::Rekey(from, to) => db.rekey(SESSION, place(from), place(to)).unwrap(),
            Statement::Delete(key) => drop(db.delete(SESSION, place(key)).unwrap()),
        }
        db.commit(SESSION);
    }

    fn try_lock(&self, key: i64) -> bool {
        self.0.lock().databases[SYSTEM].lock(SESSION, place(key), Lock::NoKeyUpdate).is_ok()
    }

    fn count_rows(&self) -> usize {
        self.0.lock().databases[SYSTEM].committed_rows().count()
    }
}

fn on_every_server(check: impl Fn(&mut Subject, &Model)) {
    for server in [Server::Postgres, Server::MySql] {
        let mut schema = Schema::for_stories();
        schema.layouts[SYSTEM].server = server;
        let model = Model(SharedSite::new(Site::unjudged(schema)));
        for name in ["Ann", "Bo", "Cy"] {
            model.run(Statement::Insert(name));
        }
        let mut db = Connection::new(model.0.clone(), SYSTEM, Disk::default());
        let table = mapped_tables(&mut db, &Config::parse(CONFIG).unwrap(), "a").unwrap().remove(0);
        let origin = (table.place_of("origin").unwrap(), Cell::Value(Native::Text("#0.".to_owned())));
        let mut subject = Subject::new(Box::new(db), table);
        subject.required = vec![origin];
        subject.clashing = vec![(0, Cell::Value(Native::Integer(1)))];
        check(&mut subject, &model);
    }
}

#[test]
fn reads_and_writes_rows() {
    on_every_server(|subject, model| conformance::check_rows(subject, model));
}

#[test]
fn keeps_state_tables() {
    on_every_server(|subject, _| conformance::check_state_tables(subject));
}

/// It offers no meter, no timestamps and no dry run.
#[test]
fn has_the_traits_of_a_server() {
    on_every_server(|subject, model| {
        conformance::check_installer(subject);
        conformance::check_change_log(subject, model);
        conformance::check_savepoints(subject);
        conformance::check_row_locks(subject, model);
    });
}
