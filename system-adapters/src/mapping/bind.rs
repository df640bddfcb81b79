//! Binds one map to the columns of its table. Pure.

use super::Description;
use super::field::Input;
use super::set::Layout;
use super::{Column, DefaultValue, Field, Medium, Table, Zone, column, view};
use morhub_schemas::config::{self, Fill, Map, Setting, Source, System, Type, suggest};
use morhub_schemas::{Digest, Expression, Problem, ProblemKind};
use std::collections::BTreeMap;

/// By property, the digest of the source from which it has been synced so far.
pub type SyncedSources = BTreeMap<String, Digest>;

/// A map that is to be bound.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub type_name: &'a str,
    pub declared: &'a Type,
    pub system: &'a System,
    pub map: &'a Map,
    /// Columns that are read and watched although no field has them. They follow the key.
    pub watched: &'a [String],
}

impl<'a> Subject<'a> {
    pub fn new(config: &'a config::Config, system: &str, type_name: &'a str) -> Self {
        let system = &config.systems[system];
        Self {
            type_name,
            declared: &config.types[type_name],
            system,
            map: &system.maps[type_name],
            watched: &[],
        }
    }
}

pub(super) fn no_column(table: &str, columns: &[Column], name: &str) -> String {
    format!("{table} has no column {name:?}; {}", suggest(name, columns.iter().map(|column| &column.name)))
}

/// Gives each column its place in [`Table::columns`] as it is first named.
struct Placing<'a> {
    description: &'a Description,
    order: Vec<usize>,
    mistakes: Vec<String>,
}

impl Placing<'_> {
    fn find(&self, name: &str) -> Result<usize, String> {
        let Description { name: table, columns, .. } = self.description;
        column::find(columns, name).ok_or_else(|| no_column(table, columns, name))
    }

    fn place(&mut self, name: &str) -> Option<usize> {
        let found = self.find(name).map_err(|message| self.mistakes.push(message)).ok()?;
        if !self.order.contains(&found) {
            self.order.push(found);
        }
        self.order.iter().position(|other| *other == found)
    }

    fn all(&mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<usize> {
        names.into_iter().filter_map(|name| self.place(name.as_ref())).collect()
    }

    fn each<'v, V: Clone + 'v>(
        &mut self,
        values: impl IntoIterator<Item = (&'v String, &'v V)>,
    ) -> Vec<(usize, V)> {
        values.into_iter().filter_map(|(name, value)| Some((self.place(name)?, value.clone()))).collect()
    }

    fn column(&self, place: usize) -> &Column {
        &self.description.columns[self.order[place]]
    }
}

/// Whether a field's column holds its property as it is: with no expression, list of values or format.
pub fn is_plain(field: &config::Field) -> bool {
    matches!(field.source, Source::Column(_)) && field.form.values.is_empty() && field.form.format.is_none()
}

pub fn read_columns(map: &Map, field: &config::Field) -> Vec<String> {
    match &field.source {
        Source::Column(column) => vec![column.clone()],
        Source::Computed { read: None, .. } => Vec::new(),
        Source::Computed { read: Some(read), .. } => {
            let columns = |(name, input): (&String, Input)| match input {
                Input::Column => vec![name.clone()],
                Input::Row(columns) => columns.iter().map(|column| format!("{name}.{column}")).collect(),
            };
            read.names().iter().zip(inputs(map, read)).flat_map(columns).collect()
        }
    }
}

/// What each name in a `read` expression stands for.
fn inputs(map: &Map, read: &Expression) -> Vec<Input> {
    let input = |name: &String| {
        if map.joins.contains_key(name) {
            Input::Row(read.members_of(name).cloned().collect())
        } else {
            Input::Column
        }
    };
    read.names().iter().map(input).collect()
}

/// The columns that a field reads, writes or has its time from.
pub(super) fn used_columns(map: &Map, field: &config::Field) -> Vec<String> {
    let written =
        if let Source::Computed { write, .. } = &field.source { write.keys().collect() } else { Vec::new() };
    read_columns(map, field).into_iter().chain(written.into_iter().chain(&field.modified).cloned()).collect()
}

/// The problem of a field that has been synced as it is mapped now, and whose column has gone since. Any other
/// missing column is a mistake in the map.
fn breakage(
    placing: &Placing,
    map: &Map,
    property: &str,
    field: &config::Field,
    synced: &SyncedSources,
) -> Option<Problem> {
    if synced.get(property) != Some(&Digest::of(&field.source)) {
        return None;
    }
    let missing = used_columns(map, field).into_iter().find(|name| placing.find(name).is_err())?;
    let message = format!(
        "{} has lost its column {missing:?}, so the field is not synced; mend the map",
        placing.description.name
    );
    Some(Problem::new(ProblemKind::Column, None, Some(property.to_owned()), message))
}

/// The table is fit for use only if there is no mistake.
pub fn bind(subject: Subject, description: Description, synced: &SyncedSources) -> (Table, Vec<String>) {
    let Subject { type_name, declared, system, map, watched } = subject;
    let mut placing = Placing {
        description: &description,
        order: Vec::new(),
        mistakes: Vec::from_iter(description.unfit.clone()),
    };
    let key = placing.all(if map.key.is_empty() { &description.primary_key } else { &map.key });
    let key_len = placing.order.len();
    if key.len() >= map.key.len() {
        let key = Vec::from_iter(key.iter().map(|place| placing.column(*place).name.clone()));
        placing.mistakes.extend(check_key(&description, &key).err());
    }
    placing.all(watched);
    let broken = Vec::from_iter(
        map.fields.iter().filter_map(|(property, field)| breakage(&placing, map, property, field, synced)),
    );
    let sound =
        Vec::from_iter(map.fields.iter().filter(|(property, _)| {
            broken.iter().all(|problem| problem.property.as_ref() != Some(property))
        }));
    for (_, field) in &sound {
        placing.all(read_columns(map, field).iter().chain(&field.modified));
    }
    let modified = map.modified.as_ref().and_then(|column| placing.place(column));
    let tombstone = placing.each(map.on_delete.settings());
    placing.all(description.columns.iter().map(|column| &column.name).filter(|name| mentions(map, name)));
    let watched_len = placing.order.len();

    let fields = Vec::from_iter(
        sound.into_iter().map(|(property, field)| bind_field(&mut placing, subject, property, field)),
    );
    let fills = placing.each(&map.insert);
    let stamps = placing.each(&map.on_write);
    placing.all(description.columns.iter().map(|column| &column.name));
    let zoned = |place| Column { zone: Zone(system.timezone.clone()), ..placing.column(place).clone() };
    let mut columns = Vec::from_iter((0..placing.order.len()).map(zoned));
    // SQLite lets a key be NULL, but such a row would have no ID.
    for column in &mut columns[..key_len] {
        column.not_null = true;
        // A view does not show whether the table beneath it gives a new row a key.
        if description.view.is_some() && column.default == DefaultValue::None {
            column.default = DefaultValue::Computed;
        }
    }
    for (place, column) in columns.iter_mut().enumerate().skip(key_len) {
        if is_mapped_as_json(&fields, place) {
            column.list_of = column.item;
        }
    }
    let mut mistakes = placing.mistakes;
    mistakes.extend(check_writes(&columns, &fields, &fills, &stamps));
    if let Some((at, _)) =
        stamps.iter().find(|(at, _)| *at < key_len || tombstone.iter().any(|(other, _)| other == at))
    {
        mistakes.push(format!(
            "`on_write` cannot set {}, which is in the key or in `on_delete`",
            columns[*at].name
        ));
    }
    mistakes.extend(check_tombstone(&columns, &tombstone));
    mistakes.sort();
    mistakes.dedup();
    let read_as = Vec::from_iter(fields.iter().map(|field| (field.fingerprint, field.declared.sum)));
    let table = Table {
        type_name: type_name.to_owned(),
        fingerprint: Digest::of(&(
            &map.fields,
            &declared.matches,
            read_as,
            map.mode,
            &map.filter,
            &map.create,
            &map.on_delete,
        )),
        was_watched: description.watched_as.iter().any(|other| other == type_name),
        creation: description.creation,
        triggers_made: description.triggers_made,
        storage: Digest::of(&(
            description.storage,
            Vec::from_iter(columns[..watched_len].iter().map(Column::form)),
        )),
        medium: match system.access {
            config::Access::Database => Medium::Database,
            config::Access::Rest(_) => Medium::Api,
            config::Access::Csv(_) if map.mode.subscribes() => Medium::Export,
            config::Access::Csv(_) => Medium::Import,
        },
        declared: declared.clone(),
        map: map.clone(),
        unique: unique_fields(&description.unique, &columns, &fields),
        name: description.name,
        referrers: description.referrers,
        aftermath: description.aftermath,
        blind: description.blind,
        view: description.view,
        rank: 0,
        columns,
        key_len,
        watched_len,
        fields,
        broken,
        fills,
        stamps,
        modified,
        tombstone,
        joins: None,
    };
    mistakes.extend(table.view.iter().flat_map(|view| view::mistakes(&table, view)));
    (table, mistakes)
}

fn unique_fields(indexes: &[Vec<String>], columns: &[Column], fields: &[Field]) -> Vec<Vec<usize>> {
    let fields_in = |index: &Vec<String>| {
        let is_in = |at: &usize| {
            !fields[*at].is_set()
                && fields[*at].reads.iter().any(|column| index.contains(&columns[*column].name))
        };
        Vec::from_iter((0..fields.len()).filter(is_in))
    };
    indexes.iter().map(fields_in).filter(|index| !index.is_empty()).collect()
}

/// Whether a column is mapped, and only ever as a whole `json` property or a list of members.
fn is_mapped_as_json(fields: &[Field], place: usize) -> bool {
    let uses = |field: &&Field| field.uses(place);
    let is_json = |field: &Field| {
        (field.declared.kind == morhub_schemas::Kind::Json && field.read.is_none())
            || field.layout == Some(Layout::List)
    };
    let mut users = fields.iter().filter(uses).peekable();
    users.peek().is_some() && users.all(is_json)
}

/// Whether `where` may use a column. Watching one too many does no harm.
pub fn mentions(map: &Map, column: &str) -> bool {
    let filter = map.filter.as_deref().unwrap_or_default().to_lowercase();
    let column = column.to_lowercase();
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    filter
        .match_indices(&column)
        .any(|(at, _)| !filter[..at].ends_with(in_word) && !filter[at + column.len()..].starts_with(in_word))
}

fn bind_field(placing: &mut Placing, subject: Subject, property: &str, field: &config::Field) -> Field {
    let Subject { declared, system, map, .. } = subject;
    let reads = placing.all(read_columns(map, field));
    let (read, mut writes): (_, Vec<_>) = match &field.source {
        Source::Column(_) => (None, reads.iter().map(|column| (*column, None)).collect()),
        Source::Computed { read, write } => {
            let cell =
                |(column, write): (&String, &Expression)| Some((placing.place(column)?, Some(write.clone())));
            (read.clone(), write.iter().filter_map(cell).collect())
        }
    };
    writes.retain(|(place, _)| field.mode.subscribes() && !placing.column(*place).generated);
    let mut declared = declared.properties[morhub_schemas::slot::property(property)].clone();
    if let Some(target) = &field.target {
        declared.kind = morhub_schemas::Kind::Ref(vec![target.clone()]);
    }
    let names = Vec::from_iter(reads.iter().map(|place| placing.column(*place).name.to_lowercase()));
    let zone =
        if declared.kind == morhub_schemas::Kind::Timestamp { system.timezone.iana_name() } else { None };
    let claims = field.mode.publishes() && !reads.is_empty();
    let mut fingerprint =
        Digest::of(&(&declared.kind, &declared.one_of, &read, names, &field.form, zone, claims));
    for (join, _) in reads.iter().filter_map(|place| map.joined(&placing.column(*place).name)) {
        fingerprint = Digest::of(&(fingerprint, map.meaning_of_join(join)));
    }
    let layout =
        reads.first().filter(|_| declared.set).map(|place| Layout::of(map, field, placing.column(*place)));
    if declared.set {
        fingerprint = Digest::of(&(fingerprint, "set"));
    }
    Field {
        layout,
        property: property.to_owned(),
        fingerprint,
        inputs: read.as_ref().map(|read| inputs(map, read)).unwrap_or_default(),
        modified: field.modified.as_ref().and_then(|column| placing.place(column)),
        homes: Vec::new(),
        form: field.form.clone(),
        cut: field.cut,
        former: None,
        declared,
        reads,
        read,
        writes,
        claims,
    }
}

fn check_key(description: &Description, key: &[String]) -> Result<(), String> {
    if description.view.is_some() {
        // Only its rows can show whether the key is unique.
        let advice = "name the columns that identify a row with `key = [\"…\"]`";
        return if key.is_empty() {
            Err(format!("{} is a view; {advice}", description.name))
        } else {
            Ok(())
        };
    }
    if key.is_empty() {
        return Err(format!(
            "{} has no primary key; name its unique columns with `key = [\"…\"]`",
            description.name
        ));
    }
    if description.unique.iter().any(|unique| unique.iter().all(|column| key.contains(column))) {
        return Ok(());
    }
    Err(format!(
        "the key ({}) of {} has no unique index, so a write could hit several rows; add one",
        key.join(", "),
        description.name
    ))
}

fn check_tombstone(columns: &[Column], tombstone: &[(usize, Setting)]) -> Option<String> {
    let (at, _) = tombstone
        .iter()
        .find(|(at, setting)| matches!(setting, Setting::Computed(_)) && columns[*at].not_null)?;
    Some(format!(
        "column {} is never NULL, so every row would count as deleted; give `on_delete` a constant for it",
        columns[*at].name
    ))
}

fn check_writes(
    columns: &[Column],
    fields: &[Field],
    fills: &[(usize, Fill)],
    stamps: &[(usize, Setting)],
) -> Vec<String> {
    let mut mistakes = Vec::new();
    for (place, column) in columns.iter().enumerate() {
        let writers = Vec::from_iter(fields.iter().filter(|field| field.writes_to(place)));
        if let [first, second, ..] = writers[..] {
            mistakes.push(format!(
                "`{}` and `{}` both write column {}",
                first.property, second.property, column.name
            ));
        }
        let is_stamped = stamps.iter().any(|(other, _)| *other == place);
        if let (Some(writer), true) = (writers.first(), is_stamped) {
            mistakes.push(format!(
                "`{}` and `on_write` both write column {}; give the field `mode = \"publish\"`",
                writer.property, column.name
            ));
        }
        if !writers.is_empty() || is_stamped || fills.iter().any(|(other, _)| *other == place) {
            mistakes.extend(
                column.unwritable.iter().map(|remedy| format!("to write column {}, {remedy}", column.name)),
            );
        }
    }
    mistakes
}
