//! Works out what a join needs so that morhub can both read and write through it. Pure.

use super::filling::{self, Fill, Filling, Fills, Given};
use super::names;
use super::roles::{self, Role};
use super::schema::{Part, Schema, Table};
use super::sources::{Link, Source, Step};
use morhub_system_adapters::SurveyedColumn as Column;

/// The most characters in the names of a type and its join together.
const MAX_NAMES_CHARS: usize = 47;

pub struct Join<'a> {
    pub name: String,
    /// The steps that lead to it, and then its own.
    pub path: &'a [Step<'a>],
    pub step: &'a Step<'a>,
    /// The join that it starts from.
    pub holder: Option<String>,
    /// SQL conditions, all of which its rows meet.
    pub conditions: Vec<String>,
    pub first: Vec<String>,
    /// A lookup gets the rows that it lacks.
    pub creates: bool,
    pub filling: Filling<'a>,
    pub on_write: Fills<'a>,
    /// Only properties that are commented out need it.
    pub is_unsure: bool,
}

/// One map, as far as its joins depend on it.
pub struct Scope<'a, 'b> {
    pub schema: &'a Schema,
    /// The system's tables that are types.
    pub mapped: &'b [&'a Table],
    /// The sources of the map's fields.
    pub used: &'b [&'a Source<'a>],
}

impl<'a> Scope<'a, '_> {
    /// The fields' sources in the table at the end of a path.
    fn fields_at(&self, path: &[Step<'a>]) -> impl Iterator<Item = &&'a Source<'a>> {
        self.used.iter().filter(move |source| source.path == path)
    }

    /// Whether a join starts from a column of the table at the end of a path.
    pub fn follows(&self, path: &[Step<'a>], column: &Column) -> bool {
        self.used.iter().any(|source| {
            source.path.starts_with(path)
                && source.path.get(path.len()).is_some_and(|next| std::ptr::eq(next.column, column))
        })
    }

    /// Why a source cannot be written.
    pub fn objection(&self, source: &'a Source<'a>) -> Option<String> {
        source.path.iter().enumerate().find_map(|(at, step)| {
            let (path, table) = (&source.path[..=at], &step.table.table);
            if step.link == Link::Lookup {
                let is_found = self.fields_at(path).next().is_some();
                return (!is_found).then(|| format!("no property says which row of {table} is meant"));
            }
            let Filling { unfillable, serials, .. } = self.filling(path, step);
            let column = unfillable.into_iter().chain(serials).next()?;
            Some(format!("nothing can fill {} in a new row of {table}", column.name))
        })
    }

    fn filling(&self, path: &[Step<'a>], step: &'a Step<'a>) -> Filling<'a> {
        let is_child = matches!(step.link, Link::On | Link::Pairs);
        let mut fixed =
            Vec::from_iter(step.having.iter().map(|(column, text)| (*column, Fill::Text(text.to_string()))));
        if step.link == Link::On && step.table.part() != Some(Part::Profile) {
            let marks = step.table.columns.iter().filter(|column| {
                roles::is_active(column) || (roles::is_preference(column) && step.having.is_empty())
            });
            fixed.extend(
                marks
                    .filter(|column| !column.is_generated)
                    .map(|column| (column, filling::flag(column, true))),
            );
        }
        let pairs = step.table.labelling().filter(|_| step.link == Link::Pairs);
        // A row that has only one value is made only for the sake of that.
        let is_sole =
            is_child && self.used.iter().filter(|source| source.path.starts_with(path)).count() == 1;
        let given = |column: &Column| {
            let is_it = |other: &Column| std::ptr::eq(column, other);
            let is_field = self.fields_at(path).any(|source| is_it(source.column));
            let is_set = (is_child && is_it(step.column))
                || fixed.iter().any(|(other, _)| is_it(other))
                || pairs.as_ref().is_some_and(|pairs| is_it(pairs.label) || is_it(pairs.value))
                || self.follows(path, column);
            match is_field {
                _ if is_set => Given::Always,
                true if is_sole || step.link == Link::Lookup => Given::Always,
                true => Given::Sometimes,
                false => Given::Never,
            }
        };
        let mut filling = filling::of(self.schema, self.mapped, step.table, given);
        fixed.retain(|(column, _)| !self.fields_at(path).any(|source| std::ptr::eq(source.column, *column)));
        filling.fills.splice(..0, fixed);
        filling
    }

    /// A row can be added to a lookup if the fields say all that there is to say of it.
    fn can_extend(&self, path: &[Step<'a>], step: &'a Step<'a>) -> bool {
        let is_known = |column: &Column| {
            self.follows(path, column)
                || self.fields_at(path).any(|source| std::ptr::eq(source.column, column))
        };
        let is_numbered = |column: &Column| step.table.key.contains(&column.name) && !column.required;
        let Filling { unfillable, serials, .. } = self.filling(path, step);
        self.mapped.iter().all(|table| table.table != step.table.table)
            && names::family(&step.table.noun).is_none()
            && step.table.with_role(Role::Data).all(|column| is_known(column) || is_numbered(column))
            && unfillable.is_empty()
            && serials.is_empty()
    }

    /// Adds the joins that lead to a source, unless they are there.
    pub fn add_joins(
        &self,
        joins: &mut Vec<Join<'a>>,
        type_name: &str,
        main: &Table,
        source: &'a Source<'a>,
        is_unsure: bool,
    ) {
        for (at, step) in source.path.iter().enumerate() {
            let path = &source.path[..=at];
            if joins.iter().any(|join| join.path == path) {
                continue;
            }
            // A name before a dot in one of the table's own columns would be taken for the join's.
            let is_taken = |name: &str| {
                let starts = main.columns.iter().filter_map(|column| column.name.split('.').next());
                starts
                    .chain(joins.iter().map(|join| join.name.as_str()))
                    .any(|other| other.eq_ignore_ascii_case(name))
            };
            let is_lookup = step.link == Link::Lookup;
            let creates = is_lookup && self.can_extend(path, step);
            let join = Join {
                name: names::coin(&wanted_name(step, main), MAX_NAMES_CHARS - type_name.len(), is_taken),
                path,
                step,
                holder: joins.iter().find(|join| join.path == &path[..at]).map(|join| join.name.clone()),
                conditions: conditions(step),
                first: if step.link == Link::On { order(step.table) } else { Vec::new() },
                creates,
                filling: if is_lookup && !creates { Filling::default() } else { self.filling(path, step) },
                on_write: if is_lookup { Vec::new() } else { filling::on_write(step.table) },
                is_unsure,
            };
            joins.push(join);
        }
    }
}

fn wanted_name(step: &Step, main: &Table) -> String {
    let label = step
        .table
        .labelling()
        .and_then(|labelling| step.having.iter().find(|(column, _)| std::ptr::eq(*column, labelling.label)));
    let noun = &step.table.noun;
    match (step.link, label) {
        (Link::Via | Link::Lookup, _) => names::of_column(&step.column.name, "", true),
        (_, Some((_, text))) => names::of_column(text, "", false),
        _ => {
            let short = noun.strip_prefix(&main.noun).map(|rest| rest.trim_start_matches('_'));
            short.filter(|short| short.len() > 2).unwrap_or(noun).to_owned()
        }
    }
}

/// Child rows that the application has put aside are not the record's any more.
fn conditions(step: &Step) -> Vec<String> {
    let mut all =
        Vec::from_iter(step.having.iter().map(|(column, text)| format!("{} = '{text}'", column.quoted)));
    for column in step.table.columns.iter().filter(|_| matches!(step.link, Link::On | Link::Pairs)) {
        let quoted = &column.quoted;
        let [no, yes] = if column.declared.contains("bool") { ["FALSE", "TRUE"] } else { ["0", "1"] };
        match roles::of(column, &step.table.name) {
            Role::DeletedAt => all.push(format!("{quoted} IS NULL")),
            Role::DeletedFlag => all.push(format!("coalesce({quoted}, {no}) = {no}")),
            _ if roles::is_active(column)
                && step.link == Link::On
                && step.table.part() != Some(Part::Profile) =>
            {
                all.push(format!("{quoted} = {yes}"));
            }
            _ => {}
        }
    }
    all
}

/// A profile is the only one, and its columns are data.
fn order(table: &Table) -> Vec<String> {
    let columns = || table.columns.iter().filter(|_| table.part() != Some(Part::Profile));
    let preferred =
        columns().filter(|column| roles::is_preference(column)).map(|column| format!("-{}", column.name));
    preferred
        .chain(columns().filter(|column| roles::is_position(column)).map(|column| column.name.clone()))
        .collect()
}
