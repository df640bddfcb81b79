//! Works out each system's map of a proposed type. Pure.

use super::filling::{self, Filling, Fills, Given};
use super::joins::{Join, Scope};
use super::properties::Property;
use super::proposal::{self, Proposed};
use super::roles;
use super::schema::{Schema, Table};
use super::sources::{Link, Source};
use morhub_schemas::Kind;
use morhub_system_adapters::SurveyedColumn as Column;

/// A type with its maps.
pub struct Draft<'a> {
    pub proposed: &'a Proposed<'a>,
    pub maps: Vec<Map<'a>>,
}

pub struct Map<'a> {
    /// The system's place.
    pub system: usize,
    pub table: &'a Table,
    pub fields: Vec<Field<'a>>,
    pub joins: Vec<Join<'a>>,
    pub filling: Filling<'a>,
    pub on_write: Fills<'a>,
    pub on_delete: Fills<'a>,
}

pub struct Field<'a> {
    pub property: &'a Property<'a>,
    pub source: &'a Source<'a>,
    /// `COLUMN`, `JOIN.COLUMN` or `JOIN.KEY`.
    pub column: String,
    pub is_blank_null: bool,
}

impl<'a> Draft<'a> {
    pub fn new(proposed: &'a Proposed<'a>, schemas: &'a [Schema], types: &[Proposed<'a>]) -> Self {
        let map = |(system, table): (&usize, &&'a Table)| {
            let (mapped, used) =
                (proposal::mapped_tables(types, proposed, *system), proposed.sources_in(*system));
            Map::new(
                proposed,
                *system,
                table,
                &Scope { schema: &schemas[*system], mapped: &mapped, used: &used },
            )
        };
        Self { proposed, maps: proposed.tables.iter().map(map).collect() }
    }
}

impl<'a> Map<'a> {
    fn new(proposed: &'a Proposed<'a>, system: usize, table: &'a Table, scope: &Scope<'a, '_>) -> Self {
        let own = Vec::from_iter(
            proposed
                .properties
                .iter()
                .filter_map(|property| Some((property, property.sources.get(&system)?))),
        );
        let mut joins = Vec::new();
        for source in scope.used {
            scope.add_joins(&mut joins, &proposed.name, table, source, false);
        }
        let all = Vec::from_iter(own.iter().map(|(_, source)| *source));
        for source in &all {
            Scope { used: &all, ..*scope }.add_joins(&mut joins, &proposed.name, table, source, true);
        }
        let field = |(property, source): &(&'a Property<'a>, &'a Source<'a>)| {
            let key = source.label.filter(|_| source.link() == Some(Link::Pairs));
            let name = key.map_or(&source.column.name, |key| &key.text);
            let join = joins.iter().find(|join| join.path == source.path);
            let column = join.map_or_else(|| name.clone(), |join| format!("{}.{name}", join.name));
            Field { property, source, column, is_blank_null: is_blank_null(proposed, property, source) }
        };
        let fields = Vec::from_iter(own.iter().map(field));
        let given = |column: &Column| {
            let has_it =
                |field: &&Field| field.property.doubt.is_none() && std::ptr::eq(field.source.column, column);
            match fields.iter().find(has_it) {
                Some(field) if is_always_there(proposed, field.property) => Given::Always,
                Some(_) => Given::Sometimes,
                None if scope.follows(&[], column) => Given::Always,
                None => Given::Never,
            }
        };
        let filling = filling::of(scope.schema, scope.mapped, table, given);
        let (on_write, on_delete) = (filling::on_write(table), filling::on_delete(table));
        Self { system, table, fields, joins, filling, on_write, on_delete }
    }

    /// A column that seems to mark deleted rows, where `on_delete` has none.
    pub fn unclear_delete(&self) -> Option<&'a Column> {
        let mut columns = self.table.columns.iter().filter(|_| self.on_delete.is_empty());
        columns.find(|column| roles::is_unclear_delete(column, &self.table.name))
    }

    /// The table's columns that nothing in the map has to do with.
    pub fn unmapped(&self) -> impl Iterator<Item = &'a Column> {
        self.table.columns.iter().filter(|column| {
            let mut used = (self.fields.iter().map(|field| field.source.column))
                .chain(self.joins.iter().map(|join| join.step.column))
                .chain(self.on_write.iter().chain(&self.on_delete).map(|(column, _)| *column));
            !self.table.key.contains(&column.name) && !used.any(|other| std::ptr::eq(other, *column))
        })
    }
}

fn has_blanks(source: &Source) -> bool {
    source.column.sample.iter().flatten().any(String::is_empty)
}

fn is_always_there(proposed: &Proposed, property: &Property) -> bool {
    property.sources.len() == proposed.tables.len()
        && property
            .sources
            .values()
            .all(|source| source.path.is_empty() && !source.column.nullable && !has_blanks(source))
}

/// Otherwise a blank would win over another system's value, and a column that cannot be NULL could not be cleared.
fn is_blank_null(proposed: &Proposed, property: &Property, source: &Source) -> bool {
    let column = source.column;
    let must_take_null = !column.nullable && !column.unique && !is_always_there(proposed, property);
    matches!(property.kind, Kind::String | Kind::Email | Kind::Phone)
        && column.is_text
        && source.link() != Some(Link::Lookup)
        && !source.table.key.contains(&column.name)
        && (has_blanks(source) || source.link() == Some(Link::Pairs) || must_take_null)
}
