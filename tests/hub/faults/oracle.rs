//! What every database must hold in the end, from nothing but the edits in the order they were made.

use std::collections::BTreeMap;

pub const FIELDS: [&str; 3] = ["x", "y", "z"];

/// A table, and the `tag` that tells one of its rows in every system.
pub type Row = (&'static str, String);

pub enum Change {
    /// Every field gets the value.
    Insert(String),
    Update(usize, String),
    Delete,
}

#[derive(Default)]
pub struct Oracle {
    /// Each row's changes with their systems, oldest first.
    rows: BTreeMap<Row, Vec<(usize, Change)>>,
}

/// The newest value. But one that its own system then deleted may have been gone before the hub could read it,
/// and then the one before stands.
fn candidates(changes: &[(usize, Change)], field: usize) -> Vec<&str> {
    let (mut values, mut deleters) = (Vec::new(), Vec::new());
    for (system, change) in changes.iter().rev() {
        match change {
            Change::Delete => deleters.push(system),
            Change::Update(other, _) if *other != field => {}
            Change::Insert(value) | Change::Update(_, value) => {
                values.push(value.as_str());
                if !deleters.contains(&system) {
                    break;
                }
            }
        }
    }
    values
}

fn is_deleted(changes: &[(usize, Change)]) -> bool {
    matches!(changes.last(), Some((_, Change::Delete)))
}

impl Oracle {
    pub fn note(&mut self, row: &Row, system: usize, change: Change) {
        self.rows.entry(row.clone()).or_default().push((system, change));
    }

    /// What is wrong with a table, whose rows are given as `tag|x|y|z`.
    pub fn objections(&self, table: &str, lines: &[String]) -> Vec<String> {
        let mut found = BTreeMap::<_, Vec<Vec<_>>>::new();
        for (tag, values) in lines.iter().map(|line| line.split_once('|').unwrap()) {
            found.entry(tag).or_default().push(values.split('|').collect());
        }
        let mut objections = Vec::new();
        for ((_, tag), changes) in self.rows.iter().filter(|((own, _), _)| *own == table) {
            let wanted = Vec::from_iter((0..FIELDS.len()).map(|field| candidates(changes, field)));
            let fits = |values: &[&str]| values.iter().zip(&wanted).all(|(value, all)| all.contains(value));
            match (is_deleted(changes), found.remove(tag.as_str()).unwrap_or_default().as_slice()) {
                (true, []) => {}
                (false, [values]) if fits(values) => {}
                (true, rows) => objections.push(format!("{table} {tag} was deleted, but is {rows:?}")),
                (false, rows) => {
                    objections.push(format!("{table} {tag} must be {wanted:?}, but is {rows:?}"))
                }
            }
        }
        objections.extend(found.keys().map(|tag| format!("{table} {tag} was made by nobody")));
        objections
    }

    pub fn account(&self) -> String {
        let count =
            |test: fn(&Change) -> bool| self.rows.values().flatten().filter(|(_, one)| test(one)).count();
        format!(
            "{} inserts, {} updates and {} deletes left {} rows in each database",
            count(|change| matches!(change, Change::Insert(_))),
            count(|change| matches!(change, Change::Update(..))),
            count(|change| matches!(change, Change::Delete)),
            self.rows.values().filter(|changes| !is_deleted(changes)).count()
        )
    }
}

#[test]
fn it_objects_to_a_lost_edit_and_to_a_row_too_many_or_too_few() {
    let (mut oracle, [kept, gone]) =
        (Oracle::default(), ["kept", "gone"].map(|tag| ("notes", tag.to_owned())));
    oracle.note(&kept, 0, Change::Insert("1".into()));
    oracle.note(&kept, 1, Change::Update(2, "2".into()));
    oracle.note(&gone, 0, Change::Insert("3".into()));
    oracle.note(&gone, 1, Change::Delete);
    let count = |rows: &str| {
        oracle.objections("notes", &Vec::from_iter(rows.split_whitespace().map(str::to_owned))).len()
    };
    assert_eq!(count("kept|1|1|2"), 0);
    for rows in ["kept|1|1|1", "", "kept|1|1|2 kept|1|1|2", "kept|1|1|2 gone|3|3|3", "kept|1|1|2 odd|1|1|1"] {
        assert_eq!(count(rows), 1, "{rows}");
    }
}
