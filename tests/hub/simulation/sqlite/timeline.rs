//! The oracle for edits: what happened to one name in one application must explain that system's claims
//! in the history exactly, with their times, and the row must never have moved back to a weaker claim.
//!
//! From outside it cannot be seen which rows a busy adapter has read. So every possibility is followed, and
//! one of them must hold.

use super::app::{B, DEFAULT, FIELDS, ORG, PICKY, Row, Write, stored};
use morhub_schemas::Value;
use morhub_schemas::wire::MAX_AHEAD_MILLIS;
use std::collections::{BTreeMap, BTreeSet};

/// The field under which deletes are claimed.
pub const GONE: usize = FIELDS.len();

pub type Timelines = BTreeMap<String, [Vec<Event>; 3]>;

#[derive(Clone, Debug)]
pub enum Event {
    /// With the application's clock, unless it was before there was a hub.
    App(Write, Row, Option<i64>),
    Hub(Write, Row),
    Look(Look),
    /// The hub was quiet, so the claims with these ranks had arrived.
    Quiet([Option<Rank>; GONE + 1]),
}

/// A step of the adapter, with the bounds of what it can have taken the master's clock to be.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    pub certain: bool,
    pub earliest: i64,
    pub latest: i64,
}

/// An edit's time and its system's place in the alphabet; or 0 and a baseline's seniority.
pub type Rank = (i64, usize);

#[derive(Debug)]
pub struct Claim {
    pub field: usize,
    pub value: Value,
    pub system: usize,
    pub rank: Rank,
}

pub struct Judge<'a> {
    pub system: usize,
    /// All of the record's claims, weakest first.
    pub claims: &'a [Claim],
    /// The times of the deletes of all records.
    pub deletes: &'a BTreeSet<i64>,
}

/// One way that things may have gone.
#[derive(Clone, Default, PartialEq)]
struct Course {
    row: Option<Row>,
    /// The row as the hub last read or wrote it.
    known: Option<Row>,
    unread: Unread,
    /// The weakest that the claim can be which each field shows, and the last delete to have arrived.
    shown: [Option<Rank>; GONE + 1],
    explained: BTreeSet<usize>,
}

/// What the application did since the row was last read, and when by its clock.
#[derive(Clone, Default, PartialEq)]
struct Unread {
    inserted: Option<i64>,
    updated: [Option<i64>; GONE],
    /// Updates that a rewrite of the whole row has covered since.
    covered: [bool; GONE],
    deleted: Vec<i64>,
}

type Verdict<T = ()> = Result<T, String>;

impl Judge<'_> {
    pub fn judge(&self, events: &[Event]) -> Verdict {
        let mut courses = vec![Course::default()];
        for event in events {
            let (mut next, mut causes) = (Vec::new(), Vec::new());
            for course in courses.into_iter().flat_map(|course| self.follow(course, event)) {
                match course {
                    Ok(course) if !next.contains(&course) => next.push(course),
                    Ok(_) => {}
                    Err(cause) => causes.push(cause),
                }
            }
            if next.is_empty() {
                return Err(causes.join("; or "));
            }
            courses = next;
        }
        let best = courses.iter().max_by_key(|course| course.explained.len()).unwrap();
        let mut own = self.claims.iter().enumerate().filter(|(_, claim)| claim.system == self.system);
        match own.find(|(at, _)| !best.explained.contains(at)) {
            Some((_, claim)) => Err(format!("the application never made {claim:?}")),
            None => Ok(()),
        }
    }

    /// What the application wrote must be in the history before the hub replaces it.
    pub fn judge_overwrites(&self, events: &[Event]) -> Verdict {
        let mut written = [const { Value::Null }; ORG];
        for event in events {
            let (Event::App(write, row, _) | Event::Hub(write, row)) = event else { continue };
            for (field, value) in written.iter_mut().enumerate() {
                if matches!(write, Write::Update(fields) if !fields.contains(&field)) {
                    continue;
                }
                let by_app = matches!(event, Event::App(..));
                let is_claimed =
                    self.claims.iter().any(|claim| claim.field == field && claim.value == *value);
                if !(by_app || value.is_null() || is_claimed) {
                    return Err(format!("the hub overwrote {} = {value} unread", FIELDS[field]));
                }
                // A rewritten row repeats what the column made of the hub's values.
                let is_own = by_app
                    && !matches!(write, Write::Delete)
                    && row.values[field].as_i64().is_some_and(|n| n % 10 == 3);
                *value = if is_own { stored(self.system, field, &row.values[field]) } else { Value::Null };
            }
        }
        Ok(())
    }

    fn follow(&self, mut course: Course, event: &Event) -> Vec<Verdict<Course>> {
        match event {
            Event::App(write, row, time) => {
                let unread = &mut course.unread;
                match write {
                    Write::Insert => {
                        for field in 0..GONE {
                            unread.covered[field] |= unread.updated[field].take().is_some();
                        }
                        unread.inserted = *time;
                        // The application's own trigger rounds by an update, which the audit leaves out.
                        unread.updated[B] =
                            time.filter(|_| stored(self.system, B, &row.values[B]) != row.values[B]);
                    }
                    Write::Update(fields) => fields.iter().for_each(|field| unread.updated[*field] = *time),
                    Write::Delete => unread.deleted.extend(*time),
                }
                course.row = self.left_by(write, row);
            }
            Event::Hub(write, row) => {
                let allowed = self.allow(&mut course, write, row);
                course.row = self.left_by(write, row);
                course.known = course.row.clone();
                return vec![allowed.map(|()| course)];
            }
            Event::Look(look) => {
                let unread = (!look.certain).then(|| Ok(course.clone()));
                return self.read(course, *look).into_iter().chain(unread).collect();
            }
            Event::Quiet(ranks) => {
                course.shown = std::array::from_fn(|field| course.shown[field].max(ranks[field]));
            }
        }
        vec![Ok(course)]
    }

    fn left_by(&self, write: &Write, row: &Row) -> Option<Row> {
        let values = std::array::from_fn(|field| stored(self.system, field, &row.values[field]));
        (!matches!(write, Write::Delete)).then_some(Row { values, columns: row.columns.clone() })
    }

    /// The hub may write only what somebody claimed, and only over something weaker.
    fn allow(&self, course: &mut Course, write: &Write, row: &Row) -> Verdict {
        let fields = match write {
            Write::Delete => {
                let newest = course.newest_time();
                let delete = self.claims.iter().find(|claim| claim.field == GONE && claim.rank.0 > newest);
                course.end(delete.ok_or("the hub deleted a row that is newer than every delete")?.rank);
                return Ok(());
            }
            Write::Insert if course.row.is_some() => return Err("the hub inserted a second row".into()),
            Write::Insert => {
                let gone = course.shown[GONE].unwrap_or_default().0;
                if !self.claims.iter().any(|claim| claim.field != GONE && claim.rank.0 >= gone) {
                    return Err("the hub brought back a row that no later edit revived".into());
                }
                let is_default =
                    |field| (self.system, field) == (PICKY, B) && row.values[B] == DEFAULT.into();
                (0..GONE).filter(|field| !row.values[*field].is_null() && !is_default(*field)).collect()
            }
            Write::Update(fields) => fields.clone(),
        };
        for field in fields {
            let (value, shown) = (&row.values[field], course.shown[field]);
            let mut sources =
                self.claims.iter().filter(|claim| claim.field == field && claim.value == *value);
            let Some(source) = sources.find(|claim| Some(claim.rank) > shown) else {
                return Err(format!("the hub wrote {} = {value} over {shown:?}", FIELDS[field]));
            };
            course.shown[field] = Some(source.rank);
        }
        Ok(())
    }

    /// The claims that reading the row must make.
    fn read(&self, mut course: Course, look: Look) -> Vec<Verdict<Course>> {
        let unread = std::mem::take(&mut course.unread);
        let known = std::mem::replace(&mut course.known, course.row.clone());
        let Some(row) = course.row.clone() else {
            if known.is_none() {
                return vec![Ok(course)];
            }
            let over = course.newest_time();
            let is_dated = |time| {
                let follows = self.claims.iter().any(|claim| claim.rank.0 + 1 == time);
                time > over && unread.deleted.iter().any(|source| look.allows(*source, time, follows))
            };
            return vec![self.explain(course, GONE, &Value::Bool(true), is_dated).map(|mut course| {
                course.end(course.shown[GONE].unwrap());
                course
            })];
        };
        let mut courses = vec![Ok(course)];
        for (field, value) in row.values.iter().enumerate() {
            let old = known.as_ref().map_or(&Value::Null, |known| &known.values[field]);
            // A reference that follows its parent to another ID is no edit.
            let moved = field >= ORG
                && known.as_ref().is_some_and(|known| known.columns[field] != row.columns[field]);
            let required = old != value || (unread.updated[field].is_some() && !moved);
            if !required && !unread.covered[field] {
                continue;
            }
            let claim = |course: Course| {
                let over = course.shown[if known.is_some() { field } else { GONE }].unwrap_or_default().0;
                let is_dated = |time: i64| {
                    let follows = match known {
                        Some(_) => self.claims.iter().any(|c| c.field == field && c.rank.0 + 1 == time),
                        None => self.deletes.contains(&(time - 1)),
                    };
                    match unread.updated[field].or(unread.inserted) {
                        Some(source) => time > over && look.allows(source, time, follows),
                        None => time == 0,
                    }
                };
                self.explain(course, field, value, is_dated)
            };
            let unclaimed = if required { Vec::new() } else { courses.clone() };
            courses = courses.into_iter().map(|course| course.and_then(claim)).chain(unclaimed).collect();
        }
        courses
    }

    fn explain(
        &self,
        mut course: Course,
        field: usize,
        value: &Value,
        is_dated: impl Fn(i64) -> bool,
    ) -> Verdict<Course> {
        let alike = Vec::from_iter(self.claims.iter().enumerate().filter(|(at, claim)| {
            (claim.system, claim.field, &claim.value) == (self.system, field, value)
                && !course.explained.contains(at)
        }));
        let name = FIELDS.get(field).unwrap_or(&"deleted");
        match alike.iter().find(|(_, claim)| is_dated(claim.rank.0)) {
            Some((at, claim)) => {
                course.explained.insert(*at);
                course.shown[field] = Some(claim.rank);
                Ok(course)
            }
            None if alike.is_empty() => Err(format!("the history lacks {name} = {value}")),
            None => Err(format!("{name} = {value}, made over {:?}, is misdated: {alike:?}", course.shown)),
        }
    }
}

impl Course {
    fn newest_time(&self) -> i64 {
        self.shown[..GONE].iter().flatten().map(|rank| rank.0).max().unwrap_or(0)
    }

    fn end(&mut self, delete: Rank) {
        self.shown = Default::default();
        self.shown[GONE] = Some(delete);
    }
}

impl Look {
    /// Whether an edit made at `source` may be claimed at `time`: as it is, or cut to the master's clock, or
    /// lifted from there if it `follows` another claim by a millisecond.
    fn allows(self, source: i64, time: i64, follows: bool) -> bool {
        let within = |from, to| time >= from && (time <= to || follows);
        (source <= self.latest + MAX_AHEAD_MILLIS && within(source, source))
            || (source > self.earliest + MAX_AHEAD_MILLIS && within(self.earliest, self.latest))
    }
}
