//! The oracle for a quiet hub: the records follow from their history, and the rows from the records.

use super::app::{App, B, DEFAULT, FIELDS, ORG, PICKY, SYSTEMS, TYPES, is_refused, stored};
use super::require;
use super::timeline::{Claim, Event, GONE, Judge, Rank, Timelines};
use morhub_master_adapter::{Error, HistoryLine, Store};
use morhub_schemas::config::Config;
use morhub_schemas::{Origin, ProblemKind, RecordId, Udm, Value};
use std::collections::{BTreeMap, BTreeSet};

/// The lowest rank, at which a resync says what a column has rounded.
const MADE_UP: Rank = (0, 0);

/// A problem's system, record, kind and property.
type Listed = (String, Option<RecordId>, ProblemKind, Option<String>);

struct Record {
    udm: Udm,
    /// Weakest first, with references given as names.
    claims: Vec<Claim>,
}

pub struct Outcome {
    records: BTreeMap<String, Record>,
    problems: Vec<Listed>,
}

impl Outcome {
    pub fn read(store: &Store, config: &Config, is_restored: bool) -> Self {
        let (mut udms, mut problems) = (Vec::new(), Vec::new());
        for type_name in TYPES {
            let keep = |udm| {
                udms.push(udm);
                Ok::<_, Error>(())
            };
            store.records().each_udm(type_name, keep).unwrap();
        }
        let keep = |problem: morhub_master_adapter::ListedProblem| {
            problems.push((problem.system, problem.record, problem.kind, problem.property));
            Ok::<_, Error>(())
        };
        store.problems().each(keep).unwrap();
        // A restored master may hear of a record only that it was deleted.
        udms.retain(|udm| !udm.deleted || !udm.properties.is_empty());
        let names = BTreeMap::from_iter(udms.iter().map(|udm| (udm.id, udm.properties["name"].clone())));
        let named = |value: &Value| RecordId::in_value(value).map_or(value, |id| &names[&id]).clone();
        let mut records = BTreeMap::<String, Record>::new();
        udms.sort_by_key(|udm| !udm.deleted);
        for udm in udms {
            let history = morhub_master_adapter::query::versions::history(store, config, udm.id).unwrap();
            check_periods(&udm, &history);
            let mut claims = Vec::from_iter(history.iter().map(|line| claim(line, named(&line.value))));
            claims.sort_by_key(|claim| claim.rank);
            let (name, record) = (names[&udm.id].as_str().unwrap(), Record { udm, claims });
            for (field, property) in FIELDS.iter().enumerate() {
                let value = record.udm.properties.get(*property).map(named);
                let newest = record.winner(field).map(|claim| &claim.value);
                require!(value.as_ref() == newest, "{name}.{property} is {value:?}, not {newest:?}");
            }
            let deleted = record.time_of(GONE) > (0..GONE).map(|field| record.time_of(field)).max().unwrap();
            require!(record.udm.deleted == deleted, "{name} should have deleted = {deleted}");
            // A deleted record that the backup lacked can come back after its name has got a new one.
            let twin = records.insert(name.to_owned(), record);
            require!(twin.is_none_or(|twin| is_restored && twin.udm.deleted), "{name} has two records");
        }
        Self { records, problems }
    }

    /// Checks the promises, and notes in the timelines what has now certainly arrived. Polls and the brake
    /// leave out what is taken back in time, so with those the history is not `exact`.
    pub fn judge(&self, apps: &[App], timelines: &mut Timelines, exact: bool) {
        let claims = self.records.values().flat_map(|record| &record.claims);
        let made_up = claims.clone().find(|claim| claim.rank == MADE_UP);
        require!(made_up.is_none(), "a constant default made a claim: {made_up:?}");
        let deletes =
            BTreeSet::from_iter(claims.filter(|claim| claim.field == GONE).map(|claim| claim.rank.0));
        for (name, timelines) in timelines.iter() {
            let claims = self.records.get(name).map_or(&[][..], |record| &record.claims);
            for (system, events) in timelines.iter().enumerate() {
                let judge = Judge { system, claims, deletes: &deletes };
                let verdict = if exact { judge.judge(events) } else { judge.judge_overwrites(events) };
                require!(verdict.is_ok(), "{name} in {}: {}", SYSTEMS[system], verdict.unwrap_err());
            }
        }
        self.judge_rows(apps, timelines);
    }

    /// The part that still holds after a restore, which cuts histories short and lets rows flicker.
    pub fn judge_rows(&self, apps: &[App], timelines: &mut Timelines) {
        let (listed, mut unexplained) = (&self.problems, self.problems.clone());
        for (system, app) in apps.iter().enumerate() {
            // A first-scanned row that matches a deleted record takes no part until its problem is settled.
            let is_spared = |record: &Record| {
                listed.contains(&(
                    SYSTEMS[system].to_owned(),
                    Some(record.udm.id),
                    ProblemKind::Deleted,
                    None,
                ))
            };
            let is_absent = |name: &str| app.id_of(name).is_none() || is_spared(&self.records[name]);
            for (_, row) in TYPES.iter().flat_map(|table| app.rows(table)) {
                require!(self.records.contains_key(row.name()), "{} has no record", row.name());
            }
            for (name, record) in &self.records {
                let arrived = record.check_row(name, system, app, &is_absent, &mut unexplained);
                timelines.get_mut(name).unwrap()[system].push(Event::Quiet(arrived));
            }
        }
        require!(unexplained.is_empty(), "problems without a cause: {unexplained:?}");
    }

    /// The values of a name's record, unless that is deleted or there is none.
    pub fn values(&self, name: &str) -> Option<[Value; GONE]> {
        let record = self.records.get(name).filter(|record| !record.udm.deleted)?;
        Some(std::array::from_fn(|field| {
            record.winner(field).map_or(Value::Null, |claim| claim.value.clone())
        }))
    }
}

impl Record {
    fn winner(&self, field: usize) -> Option<&Claim> {
        self.claims.iter().rfind(|claim| claim.field == field)
    }

    fn time_of(&self, field: usize) -> i64 {
        self.winner(field).map_or(0, |claim| claim.rank.0)
    }

    /// Takes out the problems that have a cause, and returns the claims that the row shows.
    fn check_row(
        &self,
        name: &str,
        system: usize,
        app: &App,
        is_absent: &dyn Fn(&str) -> bool,
        problems: &mut Vec<Listed>,
    ) -> [Option<Rank>; GONE + 1] {
        let place = format!("{name} in {}", SYSTEMS[system]);
        let mut is_listed = |kind, property: Option<&str>| {
            let problem = (SYSTEMS[system].to_owned(), Some(self.udm.id), kind, property.map(str::to_owned));
            problems.extract_if(.., |other| *other == problem).count() == 1
        };
        let mut rows = app.rows(&self.udm.type_name);
        rows.retain(|(_, row)| row.name() == name);
        let links = self.udm.links.get(SYSTEMS[system]).into_iter().flatten().map(|id| id.0.clone());
        let is_linked = links.eq(rows.iter().map(|(id, _)| id.to_string()));
        require!(is_linked, "{place} has the rows {rows:?} and the links {:?}", self.udm.links);
        let mut arrived = [None; GONE + 1];
        let Some((_, row)) = rows.first() else {
            require!(self.udm.deleted, "{place} has no row");
            arrived[GONE] = self.winner(GONE).map(|claim| claim.rank);
            return arrived;
        };
        if self.udm.deleted {
            let has_children = app
                .rows("person")
                .iter()
                .any(|(_, child)| child.name() != name && child.values[ORG..].contains(&name.into()));
            let was_scanned = self.claims.iter().any(|claim| (claim.system, claim.rank.0) == (system, 0));
            let is_excused = (was_scanned && is_listed(ProblemKind::Deleted, None))
                || (has_children && is_listed(ProblemKind::Children, None));
            require!(is_excused, "{place} outlives its record");
            return arrived;
        }
        for (field, has) in row.values.iter().enumerate() {
            let (winner, property) = (self.winner(field), FIELDS[field]);
            let wanted = winner.map_or(&Value::Null, |claim| &claim.value);
            let lacks_parent = field >= ORG && wanted.as_str().is_some_and(is_absent);
            if lacks_parent && is_listed(ProblemKind::Parent, Some(property)) {
                continue;
            }
            if *has == stored(system, field, wanted) {
                arrived[field] = winner.map(|claim| claim.rank);
                continue;
            }
            let is_excused = (winner.is_none() && (system, field) == (PICKY, B) && *has == DEFAULT.into())
                || (is_refused(system, field, wanted) && is_listed(ProblemKind::Refused, Some(property)));
            require!(is_excused, "{place} has {property} = {has}, not {wanted}");
        }
        arrived
    }
}

fn claim(line: &HistoryLine, value: Value) -> Claim {
    let system = SYSTEMS.iter().position(|name| *name == line.system).unwrap();
    let rank = match line.origin {
        Origin::Edit => (line.time.0, system),
        Origin::MadeUp => MADE_UP,
        _ => (0, SYSTEMS.len() - system),
    };
    let field = FIELDS.iter().position(|name| *name == line.property).unwrap_or(GONE);
    Claim { field, value, system, rank }
}

/// A property's periods meet 1 ms apart, and the last is open and has the record's value. Deletes leave gaps.
fn check_periods(udm: &Udm, history: &[HistoryLine]) {
    for lines in history.chunk_by(|a, b| a.property == b.property) {
        let mut held = Vec::from_iter(lines.iter().filter_map(|line| Some((line.from?, line))));
        held.sort_by_key(|(from, _)| *from);
        let value = udm.properties.get(&lines[0].property);
        for ((from, line), (next, _)) in held.iter().zip(held.iter().skip(1)) {
            let meets = |to| *from <= to && if value.is_some() { next.since(to) == 1 } else { to < *next };
            require!(line.to.is_some_and(meets) && !line.won, "history: {line:?} is followed at {next}");
        }
        let open = held.last().filter(|(_, line)| line.to.is_none() && line.won).map(|(_, line)| &line.value);
        let current = value.or(udm.deleted.then_some(&Value::Bool(true)));
        require!(open == current, "history: the open period has {open:?}, not {current:?}");
    }
}
