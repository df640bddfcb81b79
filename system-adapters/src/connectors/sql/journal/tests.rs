//! A journal against a model. Its rows are in SQLite here; the conformance suite runs it on the servers.

use super::head::{HEAD, segment_name};
use super::segment::Segment;
use super::*;
use crate::Error;
use crate::connector::{OwnTables, Put, Transactions};
use crate::connectors::sql::Sql;
use crate::connectors::sqlite::Sqlite;
use crate::state::State;
use fastrand::Rng;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

const TABLE: StateTable = StateTable::Shadows;
const ALL: Which = Which::AfterName("", usize::MAX);

/// A journal with an open transaction.
struct Subject {
    rows: Sql<Sqlite>,
    journal: Journal,
}

impl Subject {
    fn new(index: Option<&Path>) -> Self {
        let mut rows = Sql::new(Sqlite::new(rusqlite::Connection::open_in_memory().unwrap()).unwrap());
        rows.create_state_tables().unwrap();
        rows.begin().unwrap();
        let mut journal = Journal::new(TABLE, index.map(Path::to_owned));
        journal.open(&mut rows).unwrap();
        let mut subject = Self { rows, journal };
        subject.commit();
        subject
    }

    fn write(&mut self, entries: impl IntoIterator<Item = Entry>) {
        self.journal.write(&mut self.rows, Vec::from_iter(entries)).unwrap();
    }

    fn remove(&mut self, names: impl IntoIterator<Item = String>) {
        self.journal.remove(&mut self.rows, Vec::from_iter(names)).unwrap();
    }

    fn read(&mut self) -> Result<Vec<Entry>> {
        self.journal.read(&mut self.rows, ALL)
    }

    fn commit(&mut self) {
        self.rows.commit().unwrap();
        self.journal.commit();
        self.rows.begin().unwrap();
    }

    fn roll_back(&mut self) {
        self.rows.roll_back().unwrap();
        self.journal.roll_back();
        self.rows.begin().unwrap();
    }

    /// As after a crash.
    fn lose_index(&mut self) {
        self.journal = Journal::new(TABLE, None);
    }

    fn stored(&mut self) -> Vec<Entry> {
        self.rows.read_entries(TABLE, ALL).unwrap()
    }

    fn restore(&mut self, stored: Vec<Entry>) {
        self.rows.trim_entries(TABLE, LAST_NAME).unwrap();
        self.rows.write_entries(TABLE, Put::New, stored).unwrap();
        self.commit();
    }

    fn stored_bytes(&mut self) -> usize {
        self.stored().iter().map(|row| row.body.len()).sum()
    }

    fn segments_mention(&mut self, text: &str) -> bool {
        let segments = self.stored().into_iter().filter(|row| row.name != HEAD);
        segments
            .map(|row| Segment::unpack(&row.body).unwrap())
            .any(|segment| String::from_utf8_lossy(&postcard::to_stdvec(&segment).unwrap()).contains(text))
    }
}

fn name(row: usize) -> String {
    format!("person/{row}")
}

fn entry(row: usize, tag: &str, body: &str) -> Entry {
    Entry { name: name(row), tag: tag.to_owned(), body: body.into() }
}

fn word(random: &mut Rng, length: usize) -> String {
    (0..length).map(|_| random.alphanumeric()).collect()
}

/// Changes one of a body's words, or now and then all of it, or the tag.
fn edit(random: &mut Rng, row: usize, old: Option<&Entry>) -> Entry {
    let mut new = match old {
        Some(old) if random.u8(..10) > 0 => old.clone(),
        _ => entry(row, ["", "a", "b"][random.usize(..3)], "\u{e5}one two three f\u{f8}ur five six seven"),
    };
    let mut words = Vec::from_iter(str::from_utf8(&new.body).unwrap().split(' ').map(str::to_owned));
    let (at, length) = (random.usize(..words.len()), random.usize(..6));
    words[at] = word(random, length);
    new.body = words.join(" ").into_bytes();
    new
}

/// Neighbours, or rows from all over.
fn some_rows(random: &mut Rng, rows: usize) -> Vec<usize> {
    let count = [1, 20, 300][random.usize(..3)];
    let first = random.usize(..rows);
    let mut picked = Vec::from_iter(first..first + count);
    if random.bool() {
        picked = random.choose_multiple(0..rows, count);
    }
    picked
}

#[test]
fn it_holds_what_was_committed_through_rollbacks_restores_scrubs_and_lost_indexes() {
    for seed in 0..12 {
        let random = &mut Rng::with_seed(seed);
        let rows = [5, 700, 2500][seed as usize % 3];
        let mut subject = Subject::new(None);
        let mut committed = BTreeMap::<String, Entry>::new();
        let mut backup = (subject.stored(), committed.clone());
        for step in 0..80 {
            let mut model = committed.clone();
            for _ in 0..random.usize(1..4) {
                let picked = some_rows(random, rows);
                match random.u8(..12) {
                    0 => _ = subject.journal.scrub(&mut subject.rows).unwrap(),
                    1 | 2 => {
                        model.retain(|known, _| !picked.iter().any(|row| name(*row) == *known));
                        subject.remove(picked.into_iter().map(name));
                    }
                    _ => {
                        let entries = Vec::from_iter(
                            picked.into_iter().map(|row| edit(random, row, model.get(&name(row)))),
                        );
                        // The index remembers what has been read by name.
                        let names = Vec::from_iter(some_rows(random, rows).into_iter().map(name));
                        let read = subject.journal.read(&mut subject.rows, Which::Named(&names)).unwrap();
                        assert!(
                            read.iter().eq(names.iter().filter_map(|name| model.get(name))),
                            "seed {seed}"
                        );
                        model.extend(entries.iter().map(|entry| (entry.name.clone(), entry.clone())));
                        subject.write(entries);
                    }
                }
            }
            if random.u8(..6) == 0 {
                subject.roll_back();
            } else {
                subject.commit();
                committed = model;
            }
            match random.u8(..20) {
                0 => backup = (subject.stored(), committed.clone()),
                1 => {
                    subject.restore(backup.0.clone());
                    committed = backup.1.clone();
                }
                2 => {
                    // The dump is loaded onto the rows that are there.
                    subject.rows.write_entries(TABLE, Put::Either, backup.0.clone()).unwrap();
                    subject.journal.open(&mut subject.rows).unwrap();
                    subject.commit();
                    committed = backup.1.clone();
                    assert_eq!(subject.stored(), backup.0);
                }
                3..9 => subject.lose_index(),
                _ => {}
            }
            assert!(subject.read().unwrap().iter().eq(committed.values()), "seed {seed}, step {step}");
        }
    }
}

#[test]
fn it_stays_small_however_often_its_entries_are_edited() {
    let random = &mut Rng::with_seed(0);
    let mut subject = Subject::new(None);
    let mut bodies = Vec::from_iter((0..3000).map(|_| word(random, 160)));
    subject.write(bodies.iter().enumerate().map(|(row, body)| entry(row, "", body)));
    let loaded = subject.stored_bytes();
    for _ in 0..150 {
        let mut entries = Vec::new();
        for row in random.choose_multiple(0..bodies.len(), 100) {
            bodies[row].replace_range(40..60, &word(random, 20));
            entries.push(entry(row, "", &bodies[row]));
        }
        subject.write(entries);
        assert!(subject.stored_bytes() < loaded * 3 / 2);
    }
    subject.remove((0..bodies.len()).map(name));
    assert_eq!(subject.stored().len(), 1);
}

#[test]
fn a_scrub_leaves_nothing_of_a_removed_entry_or_of_one_under_its_old_tag() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a.index");
    let mut subject = Subject::new(Some(&file));
    let [ann, bo] = ["Ann lives in Hammerfest, far up north", "Bo lives in Lillehammer, in the hills"];
    subject.write([entry(1, "a", ann), entry(2, "b", bo), entry(3, "c", "Cy"), entry(4, "d", "Di of Alta")]);
    subject.commit();
    subject.write([entry(1, "a", &ann.replace("north", "south"))]);
    subject.remove([name(1), name(4)]);
    subject.write([entry(2, "", "Bo"), entry(4, "e", "Ed")]);
    subject.commit();
    let secrets = ["Hammerfest", "Lillehammer", "Alta", "person/1"];
    assert!(secrets.iter().all(|secret| subject.segments_mention(secret)));

    assert_eq!(subject.journal.scrub(&mut subject.rows).unwrap(), Scrubbed::Something);
    subject.commit();
    let index = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
    for secret in secrets {
        assert!(!subject.segments_mention(secret) && !index.contains(secret), "{secret}");
    }
    assert_eq!(subject.journal.scrub(&mut subject.rows).unwrap(), Scrubbed::Nothing);
    subject.lose_index();
    assert_eq!(subject.read().unwrap(), [entry(2, "", "Bo"), entry(3, "c", "Cy"), entry(4, "e", "Ed")]);
}

#[test]
fn format_1_is_read_as_it_is_and_upgraded_wholly_or_not_at_all() {
    let mut subject = Subject::new(None);
    let mut entries = Vec::from_iter((0..2500).map(|row| entry(row, "tag", "{}")));
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    subject.restore(entries.clone());
    assert_eq!(subject.read().unwrap(), entries);

    subject.journal.open(&mut subject.rows).unwrap();
    subject.roll_back();
    assert_eq!((subject.stored(), subject.read().unwrap()), (entries.clone(), entries.clone()));

    subject.journal.open(&mut subject.rows).unwrap();
    subject.commit();
    subject.lose_index();
    assert_eq!((subject.stored().len(), subject.read().unwrap()), (4, entries));
}

#[test]
fn a_missing_or_changed_row_is_an_error_and_not_a_loss_of_entries() {
    let mut subject = Subject::new(None);
    subject.write([entry(1, "", "a long body, first"), entry(2, "", "two")]);
    subject.write([entry(1, "", "a long body, again")]);
    let whole = subject.stored();
    let without = |name: &str| Vec::from_iter(whole.iter().filter(|row| row.name != name).cloned());
    let mut changed = whole.clone();
    changed[1].body[20..24].copy_from_slice(b"AAAA");
    for stored in [without(HEAD), without(&segment_name(0)), without(&segment_name(1)), changed] {
        subject.restore(stored);
        subject.lose_index();
        assert!(
            matches!(subject.read(), Err(Error::Stop(message)) if message.contains("morhub_shadows is damaged"))
        );
    }
}

#[test]
fn a_table_that_has_been_emptied_is_an_error_until_its_rows_are_back() {
    let mut subject = Subject::new(None);
    State::default().save(&mut subject.rows).unwrap();
    subject.write([entry(1, "", "one")]);
    let dump = subject.stored();
    subject.restore(Vec::new());
    assert!(matches!(subject.read(), Err(Error::Stop(message)) if message.contains("has been emptied")));
    subject.restore(dump);
    assert_eq!(subject.read().unwrap(), [entry(1, "", "one")]);
}

#[test]
fn a_scrub_removes_the_file_of_an_index_that_was_in_use_at_the_start() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a.index");
    let mut subject = Subject::new(Some(&file));
    let mut second = Journal::new(TABLE, Some(file.clone()));
    second.open(&mut subject.rows).unwrap();
    subject.journal = second;
    assert!(file.exists());
    subject.journal.scrub(&mut subject.rows).unwrap();
    assert!(!file.exists());
}

/// Only an index that is believed can give an entry whose segment is unreadable.
#[test]
fn an_index_is_believed_only_if_it_was_closed_and_has_not_been_touched_or_copied() {
    type Meanwhile = fn(&Path);
    let untouched: Meanwhile = |_| {};
    let crashed: Meanwhile = |file| fs::write(file.with_extension("seal"), "").unwrap();
    let copied: Meanwhile = |file| {
        fs::copy(file, file.with_extension("copy")).unwrap();
        fs::rename(file.with_extension("copy"), file).unwrap();
    };
    let cut: Meanwhile = |file| fs::write(file, "not a database").unwrap();
    for (meanwhile, is_believed) in [(untouched, true), (crashed, false), (copied, false), (cut, false)] {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("state/a.index");
        let mut subject = Subject::new(Some(&file));
        subject.write([entry(1, "", "one")]);
        let mut stored = subject.stored();
        stored[1].body.clear();
        subject.restore(stored);
        let mut second = Journal::new(TABLE, Some(file.clone()));
        assert!(second.open(&mut subject.rows).is_err(), "a second process builds its own");

        subject.lose_index();
        meanwhile(&file);
        subject.journal = Journal::new(TABLE, Some(file));
        assert_eq!(subject.journal.open(&mut subject.rows).is_ok(), is_believed);
    }
}
