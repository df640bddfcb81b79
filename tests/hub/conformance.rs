//! What the adapter relies on in every connector, and in each trait that a connector may offer besides. The
//! simulation's connector takes these checks in `simulation/concurrent/conformance.rs`.

use crate::harness::{App, Engine, Site, on_every_engine, on_rest};
use morhub_schemas::config::Config;
use morhub_schemas::{NativeId, RecordId};
use morhub_system_adapters::connector::{
    Cause, Change, Connector, Entry, Freshness, Installed, Permit, Put, Savepoint, StateTable, Which, Write,
    Written, rows_by_id,
};
use morhub_system_adapters::mapping::{Cell, Cells, Native, Table, native_id};
use morhub_system_adapters::{Error, connect_system, mapped_tables};
use std::time::Duration;

on_every_engine!(reads_and_writes_rows, keeps_state_tables, has_the_traits_of_a_database);
on_rest!(reads_and_writes_rows, keeps_state_tables);

const TYPES: &str = "[types.person]\nproperties = { name = 'string' }";
const TABLE: &str = "create table people (id {id}, name varchar(20) unique, rank_ integer);
    insert into people (name, rank_) values ('Ann', 30), ('Bo', 10), ('Cy', 20)";
const MAP: &str = "person = { table = 'people', fields = { name = 'name' } }";
const INSTALL: Permit = Permit::Install { patience: Duration::from_secs(10) };

/// What an application does to its table. Rows go by their numbers.
#[derive(Clone, Copy)]
pub enum Statement {
    Insert(&'static str),
    Rename(i64, &'static str),
    EditUnmapped(i64),
    Rekey(i64, i64),
    Delete(i64),
}

/// The owner of a table with Ann, Bo and Cy as its rows 1 to 3.
pub trait Application {
    /// Runs a statement and commits it.
    fn run(&self, statement: Statement);
    /// Locks a row to the end of the test, unless it is locked.
    fn try_lock(&self, key: i64) -> bool;
    fn count_rows(&self) -> usize;
}

impl Application for App {
    fn run(&self, statement: Statement) {
        self.execute(&match statement {
            Statement::Insert(name) => format!("insert into people (name) values ('{name}')"),
            Statement::Rename(key, name) => format!("update people set name = '{name}' where id = {key}"),
            Statement::EditUnmapped(key) => format!("update people set rank_ = rank_ + 1 where id = {key}"),
            Statement::Rekey(from, to) => format!("update people set id = {to} where id = {from}"),
            Statement::Delete(key) => format!("delete from people where id = {key}"),
        });
    }

    fn try_lock(&self, key: i64) -> bool {
        self.try_execute(&format!("begin; select 1 from people where id = {key} for update nowait")).is_ok()
    }

    fn count_rows(&self) -> usize {
        self.count("people")
    }
}

/// A connector with its state tables made and a transaction open, and a table whose one mapped column has names.
pub struct Subject {
    db: Box<dyn Connector>,
    table: Table,
    /// What a new row needs besides a name.
    pub required: Cells,
    /// What else a second Ann needs in order to be refused.
    pub clashing: Cells,
}

impl Subject {
    pub fn new(mut db: Box<dyn Connector>, table: Table) -> Self {
        db.begin().unwrap();
        assert_eq!(db.missing_state_tables().unwrap(), StateTable::ALL);
        db.create_state_tables().unwrap();
        assert_eq!(db.missing_state_tables().unwrap(), []);
        let mut subject = Self { db, table, required: Cells::new(), clashing: Cells::new() };
        subject.commit();
        subject
    }

    /// For system `a`.
    fn of(site: &Site) -> Self {
        let config = Config::parse(&site.config()).unwrap();
        let system = &config.systems["a"];
        let place = (system.url.as_deref().unwrap(), system.access.clone());
        let mut db = connect_system(&config, "a", place, site.folder(), &site.path("state.db")).unwrap();
        let table = mapped_tables(&mut *db, &config, "a").unwrap().remove(0);
        Self::new(db, table)
    }

    fn insert(&self, name: &str) -> Write {
        insert([named(name), self.required.clone()].concat())
    }

    fn commit(&mut self) {
        self.db.commit().unwrap();
        self.db.begin().unwrap();
    }

    fn roll_back(&mut self) {
        self.db.roll_back().unwrap();
        self.db.begin().unwrap();
    }

    /// Brings a remote system's copy up to date.
    fn fetch(&mut self) {
        if let Some(remote) = self.db.remote() {
            crate::harness::wait_until("it has fetched", || remote.fetch(&self.table).unwrap().is_some());
        }
    }

    /// All rows, by way of pages of two keys.
    fn names(&mut self) -> Vec<String> {
        let mut keys = Vec::<Vec<Native>>::new();
        loop {
            let page = self.db.keys(&self.table, keys.last().map(Vec::as_slice), 2).unwrap();
            let is_last = page.len() < 2;
            keys.extend(page);
            if is_last {
                break;
            }
        }
        let ids = Vec::from_iter(keys.iter().map(|key| native_id(key).unwrap()));
        let rows = rows_by_id(&mut *self.db, &self.table, &ids).unwrap();
        let mut names = Vec::from_iter(ids.iter().map(|id| rows[id][1].clone().into_text()));
        names.sort();
        names
    }

    fn whole_row(&mut self, key: &str) -> morhub_schemas::Value {
        self.db.whole_rows(&self.table, &[id(key)]).unwrap().remove(&id(key)).unwrap()
    }

    fn write(&mut self, writes: &[Write]) -> Vec<Written> {
        let written = self.db.write(&self.table, writes).unwrap();
        assert_eq!(written.len(), writes.len());
        written
    }

    fn entries(&mut self, which: Which) -> Vec<String> {
        let entries = self.db.read_entries(StateTable::Shadows, which).unwrap();
        entries
            .into_iter()
            .map(|Entry { name, body, .. }| format!("{name}={}", str::from_utf8(&body).unwrap()))
            .collect()
    }

    fn put(&mut self, put: Put, entries: &[[&str; 3]]) {
        let entry = |texts: &[&str; 3]| {
            let [name, tag, body] = texts.map(str::to_owned);
            Entry { name, tag, body: body.into_bytes() }
        };
        self.db.write_entries(StateTable::Shadows, put, entries.iter().map(entry).collect()).unwrap();
    }

    /// Each as `OLD>NEW COLUMNS`, and whether they were all.
    fn take_changes(&mut self, limit: usize) -> (Vec<String>, bool) {
        let changes = self.db.change_log().unwrap().take_changes(limit).unwrap();
        let id = |key: &Option<Vec<Native>>| key.as_deref().and_then(native_id).unwrap_or_default();
        let shown =
            |change: &Change| format!("{}>{} {}", id(&change.old), id(&change.new), change.columns.trim());
        (changes.list.iter().map(shown).collect(), changes.is_drained)
    }
}

fn id(text: &str) -> NativeId {
    NativeId(text.to_owned())
}

fn named(name: &str) -> Cells {
    vec![(1, Cell::Value(Native::Text(name.to_owned())))]
}

fn insert(cells: Cells) -> Write {
    Write::Insert(RecordId::from_bytes(uuid::Uuid::now_v7().into_bytes()), cells)
}

fn site_on(engine: Engine) -> (Site, [App; 1]) {
    Site::new(engine, TYPES, [(TABLE, MAP)])
}

fn site_on_csv(mode: &str) -> Site {
    let site = Site::empty();
    site.configure(&format!(
        "{TYPES}\n[systems.a]\nurl = 'csv://.'\nmode = '{mode}'
         map.person = {{ path = 'people.csv', key = ['id'], fields = {{ name = 'name' }} }}"
    ));
    site
}

fn check_reading(subject: &mut Subject) {
    let Subject { db, table, .. } = subject;
    assert!(db.table_names().unwrap().contains(&table.name));
    assert!(db.describe("nowhere").unwrap().is_none());
    let mut version = || db.schema_version(std::slice::from_ref(table), Freshness::Current).unwrap();
    assert_eq!(version(), version());

    subject.fetch();
    assert_eq!(subject.names(), ["Ann", "Bo", "Cy"]);
    let Subject { db, table, .. } = subject;
    let found = rows_by_id(&mut **db, table, &[id("2"), id("99"), id("no number")]).unwrap();
    assert_eq!(Vec::from_iter(found.keys()), [&id("2")]);
    assert_eq!(db.rows(table, &[1], &[id("Cy")]).unwrap().len(), 1);
    assert_eq!(db.count_keyless(table).unwrap(), 0);
    assert_eq!(subject.whole_row("1")[&subject.table.columns[1].name], "Ann".into());
}

fn check_writing(subject: &mut Subject) {
    let before = subject.names();
    let keys = Vec::from_iter(
        subject.write(&[subject.insert("Di"), subject.insert("Ed")]).into_iter().map(Result::unwrap),
    );
    let rename = Write::Update(keys[0].clone(), named("D'i \"\u{1f600}\""));
    let outcomes = subject.write(&[rename, Write::Delete(keys[1].clone())]);
    assert_eq!(Vec::from_iter(outcomes.into_iter().map(Result::unwrap)), keys);
    subject.commit();
    assert_eq!(subject.names(), [before, vec!["D'i \"\u{1f600}\"".to_owned()]].concat());
}

fn check_dry_run(subject: &mut Subject, site: &Site) {
    let before = subject.names();
    subject.db.commit().unwrap();
    let file = site.path("copy.db");
    let mut copy = subject.db.copy_for_dry_run(std::slice::from_ref(&subject.table), &file).unwrap();
    copy.begin().unwrap();
    copy.write(&subject.table, &[subject.insert("Copy")]).unwrap().remove(0).unwrap();
    assert_eq!(copy.keys(&subject.table, None, 100).unwrap().len(), before.len() + 1);
    copy.commit().unwrap();
    subject.db.begin().unwrap();
    subject.fetch();
    assert_eq!(subject.names(), before);
}

pub fn check_state_tables(subject: &mut Subject) {
    subject.put(Put::New, &[["b", "1", "x"], ["a", "2", "it's"], ["B", "2", "\u{1f600}"], ["b ", "3", ""]]);
    subject.commit();
    assert_eq!(subject.entries(Which::AfterName("", 9)), ["B=\u{1f600}", "a=it's", "b=x", "b ="]);
    assert_eq!(subject.entries(Which::AfterName("B", 1)), ["a=it's"]);
    assert_eq!(subject.entries(Which::AfterTag("2", "B", 9)), ["a=it's", "b ="]);
    assert_eq!(subject.entries(Which::Tagged(&["1".to_owned()])), ["b=x"]);
    assert_eq!(subject.entries(Which::Named(&["b".to_owned(), "c".to_owned()])), ["b=x"]);

    subject.put(Put::Old, &[["a", "2", "old"]]);
    subject.put(Put::Either, &[["b", "1", "y"], ["c", "1", "new"]]);
    subject.db.remove_entries(StateTable::Shadows, vec!["b ".to_owned()]).unwrap();
    subject.db.trim_entries(StateTable::Shadows, "B").unwrap();
    assert_eq!(subject.entries(Which::AfterName("", 9)), ["a=old", "b=y", "c=new"]);
    subject.roll_back();
    assert_eq!(subject.entries(Which::AfterName("", 9)).len(), 4);

    subject.db.drop_own_tables().unwrap();
    assert_eq!(subject.db.missing_state_tables().unwrap(), StateTable::ALL);
}

pub fn check_rows(subject: &mut Subject, app: &dyn Application) {
    check_reading(subject);
    let whole = subject.whole_row("1");
    assert!(whole.as_object().unwrap().len() > 2, "a delete would lose the columns that are not mapped");
    check_writing(subject);
    let second_ann = insert([named("Ann"), subject.required.clone(), subject.clashing.clone()].concat());
    let outcomes = subject.write(&[second_ann, subject.insert("Flo")]);
    assert_eq!([outcomes[0].is_ok(), outcomes[1].is_ok()], [false, true], "a refusal stops no other write");
    subject.db.commit().unwrap();
    assert_eq!(app.count_rows(), 5);
    subject.db.begin().unwrap();
}

fn reads_and_writes_rows(engine: Engine) {
    let (site, [app]) = site_on(engine);
    let mut subject = Subject::of(&site);
    check_rows(&mut subject, &app);
    assert!(subject.whole_row("1").get("rank_").is_some());
    check_dry_run(&mut subject, &site);
    subject.db.commit().unwrap();
    assert_eq!(app.count_rows(), 5);
}

fn keeps_state_tables(engine: Engine) {
    let (site, _app) = site_on(engine);
    check_state_tables(&mut Subject::of(&site));
}

/// A folder is either read or written.
#[test]
fn csv() {
    let site = site_on_csv("publish");
    let mut reader = Subject::of(&site);
    std::fs::write(site.path("people.csv"), "id,name,rank_\n1,Ann,30\n2,Bo,10\n3,Cy,20\n").unwrap();
    check_reading(&mut reader);
    check_state_tables(&mut reader);
    let site = site_on_csv("subscribe");
    let mut writer = Subject::of(&site);
    check_writing(&mut writer);
    check_dry_run(&mut writer, &site);
}

fn has_the_traits_of_a_database(engine: Engine) {
    let (site, [app]) = site_on(engine);
    let mut subject = Subject::of(&site);
    check_installer(&mut subject);
    check_change_log(&mut subject, &app);
    check_savepoints(&mut subject);
    check_meter(&mut subject);
    check_timestamps(&mut subject);
    if !subject.db.is_exclusive() {
        check_row_locks(&mut subject, &app);
    }
}

pub fn check_installer(subject: &mut Subject) {
    let tables = std::slice::from_ref(&subject.table);
    let installer = subject.db.installer().unwrap();
    assert_eq!(installer.gaps(tables).unwrap(), [true]);
    assert!(matches!(installer.install_triggers(tables, &[], Permit::RunOnly), Err(Error::Again)));
    assert_eq!(installer.install_triggers(tables, &[], INSTALL).unwrap(), Installed::JustNow);
    assert_eq!(installer.install_triggers(tables, &[], Permit::RunOnly).unwrap(), Installed::Already);
    assert_eq!(installer.gaps(tables).unwrap(), [false]);
    assert_eq!(installer.pending_statements(tables, &[]).unwrap(), [""; 0]);
    subject.commit();
}

pub fn check_change_log(subject: &mut Subject, app: &dyn Application) {
    assert!(!subject.db.change_log().unwrap().has_changes().unwrap());
    subject.db.commit().unwrap();
    app.run(Statement::Rename(1, "Anne"));
    app.run(Statement::EditUnmapped(2));
    app.run(Statement::Insert("Di"));
    app.run(Statement::Rekey(4, 9));
    app.run(Statement::Delete(9));
    assert!(subject.db.change_log().unwrap().has_changes().unwrap());
    subject.db.begin().unwrap();
    let first = (vec![format!("1>1 {}", subject.table.columns[1].name), ">4 ".to_owned()], false);
    assert_eq!(subject.take_changes(2), first);
    subject.roll_back();
    assert_eq!(subject.take_changes(2), first, "a rollback gives them back");
    subject.commit();
    assert_eq!(subject.take_changes(9), (vec!["4>9 id".to_owned(), "9> ".to_owned()], true));
    subject.commit();
}

pub fn check_savepoints(subject: &mut Subject) {
    let outer = Savepoint::open(&mut *subject.db).unwrap().unwrap();
    subject.write(&[subject.insert("Kept")]);
    let inner = Savepoint::open(&mut *subject.db).unwrap().unwrap();
    subject.write(&[subject.insert("Undone")]);
    inner.undo(&mut *subject.db).unwrap();
    outer.release(&mut *subject.db).unwrap();
    assert_eq!(subject.names(), ["Anne", "Bo", "Cy", "Kept"]);
    subject.roll_back();
    assert_eq!(subject.names(), ["Anne", "Bo", "Cy"]);
}

fn check_meter(subject: &mut Subject) {
    assert!(subject.db.meter().unwrap().usage().bytes_read > 0);
    subject.db.meter().unwrap().set_deadline(Some(Duration::ZERO));
    assert_eq!(subject.write(&[subject.insert("Late")]).remove(0).unwrap_err().cause, Cause::Later);
    subject.roll_back();
    assert_eq!(subject.db.meter().unwrap().usage().bytes_read, 0);
    assert!(subject.write(&[subject.insert("In time")])[0].is_ok());
    subject.roll_back();
}

fn check_timestamps(subject: &mut Subject) {
    let table = Table { modified: subject.table.place_of("rank_"), ..subject.table.clone() };
    let timestamps = subject.db.timestamps().unwrap();
    let first = timestamps.modified_after(&table, None, 1).unwrap();
    let rest = timestamps.modified_after(&table, Some(&first[0]), 9).unwrap();
    let ids = first.iter().chain(&rest).map(|place| native_id(&place[1..]).unwrap());
    assert_eq!(Vec::from_iter(ids), ["2", "3", "1"].map(id));
    assert_eq!(timestamps.last_modified(&table).unwrap().as_ref(), rest.last());
}

pub fn check_row_locks(subject: &mut Subject, app: &dyn Application) {
    assert!(app.try_lock(1));
    let locked = subject.db.locks().unwrap().lock_rows(&subject.table, &[id("1"), id("2")]).unwrap();
    assert_eq!(Vec::from_iter(locked.iter().filter_map(|row| subject.table.id_of(row))), [id("2")]);
    assert!(!app.try_lock(2));
}
