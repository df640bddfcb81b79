//! Finds every place where a table's records may keep a value: their own columns, and those of joined rows. Pure.

use super::names;
use super::roles::{self, Role};
use super::schema::{Labelling, Part, Schema, Table};
use morhub_system_adapters::SurveyedColumn as Column;
use morhub_system_adapters::connector::{Label, Selection};

/// The most joins in a row. It also ends a circle of foreign keys.
const MAX_STEPS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    /// The joined rows point at the record's.
    On,
    /// The same, and they are keys and values.
    Pairs,
    /// The row before points at a row of its own.
    Via,
    /// The row before points at a shared row.
    Lookup,
}

/// One join.
#[derive(Clone)]
pub struct Step<'a> {
    pub table: &'a Table,
    pub link: Link,
    /// The column that does the pointing.
    pub column: &'a Column,
    /// Columns, each with the text that it has in the joined rows.
    pub having: Vec<(&'a Column, &'a str)>,
}

impl PartialEq for Step<'_> {
    fn eq(&self, other: &Self) -> bool {
        let texts = |step: &Self| Vec::from_iter(step.having.iter().map(|(_, text)| *text));
        std::ptr::eq(self.column, other.column) && self.link == other.link && texts(self) == texts(other)
    }
}

#[derive(Clone)]
pub struct Source<'a> {
    /// The name of the property that it would give.
    pub name: String,
    /// That name is a second choice, as `city` is for `billing_city`.
    pub is_alias: bool,
    pub path: Vec<Step<'a>>,
    /// The table at the end of the path.
    pub table: &'a Table,
    pub column: &'a Column,
    /// The label of its rows, where the column has values of several meanings.
    pub label: Option<&'a Label>,
    pub doubt: Option<String>,
}

impl<'a> Source<'a> {
    pub fn own(table: &'a Table, column: &'a Column) -> Self {
        Self {
            name: table.meaning(column),
            is_alias: false,
            path: Vec::new(),
            table,
            column,
            label: None,
            doubt: None,
        }
    }

    pub fn link(&self) -> Option<Link> {
        self.path.last().map(|step| step.link)
    }

    /// Whether two are the same place, perhaps under different names.
    pub fn is_at(&self, other: &Self) -> bool {
        self.path == other.path
            && std::ptr::eq(self.column, other.column)
            && self.label.map(|label| &label.text) == other.label.map(|label| &label.text)
    }

    pub fn examples(&self) -> Vec<&'a str> {
        match self.label {
            Some(label) => vec![&label.example],
            None => self.column.sample.iter().flatten().map(String::as_str).collect(),
        }
    }

    /// The rows that have its values.
    pub fn rows(&self) -> Selection<'a> {
        let mut having =
            Vec::from_iter(self.table.with_role(Role::DeletedAt).map(|at| (at.name.as_str(), None)));
        let picked = self.path.last().into_iter().flat_map(|step| &step.having);
        having.extend(picked.map(|(column, text)| (column.name.as_str(), Some(*text))));
        if let (Some(Link::Pairs), Some(key), Some(pairs)) = (self.link(), self.label, self.table.labelling())
        {
            having.push((&pairs.label.name, Some(&key.text)));
        }
        Selection { table: &self.table.survey.table, having }
    }
}

/// The sources of a table's values, the likeliest first. Only a lookup leads into one of the `types`.
pub fn of<'a>(schema: &'a Schema, table: &'a Table, types: &[&'a Table]) -> Vec<Source<'a>> {
    let mut search = Search { schema, main: table, types, found: Vec::new() };
    search.found.extend(table.values().map(|column| Source::own(table, column)));
    search.parents(table, &Way::default());
    search.children();
    let mut found = search.found;
    found.retain(|source| source.path.is_empty() || !names::is_secret(&source.name));
    // Of `name` and `display_name`, the first is the name.
    found.sort_by_key(|source| {
        (source.path.len(), !names::is_same(&source.name, &source.column.name.to_lowercase()))
    });
    let alias = |source: &Source<'a>| {
        Some(Source { name: names::unqualified(&source.name)?, is_alias: true, ..source.clone() })
    };
    found.extend(Vec::from_iter(found.iter().filter_map(alias)));
    if found.iter().all(|source| source.name != "email") {
        let email = table.values().find(|column| holds_own_emails(table, column));
        found.splice(
            ..0,
            email.map(|column| Source { name: "email".to_owned(), ..Source::own(table, column) }),
        );
    }
    found
}

/// Whether each row has an e-mail address of its own here. A name like `author_email` says that it is another's.
fn holds_own_emails(table: &Table, column: &Column) -> bool {
    let mut values = Vec::from_iter(column.sample.iter().flatten().filter(|value| !value.is_empty()));
    values.sort();
    let is_email = |value: &&String| {
        !value.contains([' ', '/']) && value.split_once('@').is_some_and(|(_, host)| host.contains('.'))
    };
    !table.meaning(column).contains('_')
        && !values.is_empty()
        && values.iter().all(is_email)
        && values.windows(2).all(|pair| pair[0] != pair[1])
}

/// Text that every database reads alike between single quotes.
fn is_plain(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || " _-.:".contains(c))
}

/// The way to a joined table.
#[derive(Clone, Default)]
struct Way<'a> {
    path: Vec<Step<'a>>,
    /// Goes before the names of what is found there, as `shipping_` does.
    prefix: String,
    doubt: Option<String>,
}

impl<'a> Way<'a> {
    fn and(&self, table: &'a Table, link: Link, column: &'a Column) -> Self {
        let mut way = self.clone();
        way.path.push(Step { table, link, column, having: Vec::new() });
        way
    }

    fn having(mut self, column: &'a Column, text: &'a str) -> Self {
        if let Some(step) = self.path.last_mut() {
            step.having.push((column, text));
        }
        self
    }

    fn unless_internal(self, table: &Table) -> Self {
        match names::is_internal(&table.name) {
            true => self.doubted(format!("{} may be the application's own business", table.table)),
            false => self,
        }
    }

    fn doubted(self, why: String) -> Self {
        Self { doubt: self.doubt.or(Some(why)), ..self }
    }
}

struct Search<'a, 'b> {
    schema: &'a Schema,
    main: &'a Table,
    types: &'b [&'a Table],
    found: Vec<Source<'a>>,
}

impl<'a> Search<'a, '_> {
    fn add(&mut self, way: &Way<'a>, name: &str, column: &'a Column, label: Option<&'a Label>) {
        let table = way.path.last().map_or(self.main, |step| step.table);
        let name = format!("{}{name}", way.prefix);
        let Way { path, doubt, .. } = way.clone();
        self.found.push(Source { name, path, label, doubt, ..Source::own(table, column) });
    }

    fn may_own(&self, table: &Table) -> bool {
        !table.key.is_empty() && self.types.iter().chain([&self.main]).all(|other| other.table != table.table)
    }

    /// Follows the references of the table at the end of a way.
    fn parents(&mut self, table: &'a Table, way: &Way<'a>) {
        let last = way.path.last();
        let is_shared = last.is_some_and(|step| step.link == Link::Lookup);
        let is_address = last.is_some() && table.part() == Some(Part::Address);
        // To point a row's only key at another row would give it another ID.
        let may_change = |column: &&Column| table.key != [column.name.as_str()];
        for column in table.references().filter(may_change).filter(|_| way.path.len() < MAX_STEPS) {
            let is_new = |parent: &&Table| {
                parent.table != self.main.table
                    && way.path.iter().all(|step| step.table.table != parent.table)
            };
            let Some(parent) = self.schema.parent(column).filter(is_new) else { continue };
            let name = table.meaning(column);
            let is_place = names::PLACES.contains(&name.as_str());
            if parent.part().is_none() && (is_place || !(is_shared || is_address)) {
                self.lookup(parent, &name, &way.and(parent, Link::Lookup, column).unless_internal(parent));
            } else if parent.part().is_some() && !is_shared && self.may_own(parent) {
                let mut way = way.and(parent, Link::Via, column);
                let kind = name.rsplit_once('_').filter(|_| parent.part() != Some(Part::Profile));
                way.prefix.extend(kind.map(|(kind, _)| format!("{kind}_")));
                self.part(parent, &way);
            }
        }
    }

    fn lookup(&mut self, table: &'a Table, name: &str, way: &Way<'a>) {
        for column in table.name_column().into_iter().chain(table.code_columns()) {
            self.add(way, name, column, None);
        }
        for (end, column) in [("name", table.name_column()), ("code", table.code_columns().next())] {
            if let Some(column) = column {
                self.add(way, &format!("{name}_{end}"), column, None);
            }
        }
        self.parents(table, way);
    }

    /// The `name` of an address is not that of the person who lives there, so only a profile gives all its columns.
    fn part(&mut self, table: &'a Table, way: &Way<'a>) {
        if let Some(Part::Channel(kind)) = table.part() {
            table.value_column().into_iter().for_each(|column| self.add(way, kind, column, None));
            return;
        }
        for column in table.values() {
            let name = table.meaning(column);
            if table.part() != Some(Part::Address) || names::is_contact(&name) {
                self.add(way, &name, column, None);
            }
        }
        self.parents(table, way);
    }

    /// The way to the rows of `table` that point at the record's, if there are such.
    fn way_to_child(&self, table: &'a Table) -> Option<Way<'a>> {
        let is_ours = |column: &&Column| column.parent.as_ref() == Some(&self.main.table);
        let references =
            if self.schema.is_link(table) { table.references().collect() } else { self.schema.owners(table) };
        if let [column] = Vec::from_iter(references.into_iter().filter(is_ours))[..] {
            return Some(Way::default().and(table, Link::On, column));
        }
        table.columns.iter().find_map(|column| {
            let discriminator = table.discriminator(column)?;
            let mut classes = discriminator.sample.iter().flatten();
            let class = classes.find(|class| is_plain(class) && names::of_table(class) == self.main.name)?;
            Some(Way::default().and(table, Link::On, column).having(discriminator, class))
        })
    }

    /// A joined row is deleted with its record. So orders and the like, which are records of their own, give nothing.
    fn children(&mut self) {
        for table in self.schema.tables.iter().filter(|_| self.main.key.len() == 1) {
            if !self.may_own(table) {
                continue;
            }
            let Some(way) = self.way_to_child(table) else { continue };
            let owner = way.path[0].column;
            let is_repeated = table.repeated.contains(&owner.name);
            if let Some(labelling) = table.labelling().filter(|_| !table.labels.is_empty()) {
                self.labelled(table, &labelling, way);
            } else if self.schema.is_link(table) {
                self.linked(table, way, owner.unique || (!is_repeated && table.sampled() > 0));
            } else if table.part().is_some_and(|part| part != Part::Profile || !is_repeated) {
                let picks_one = table
                    .columns
                    .iter()
                    .any(|column| roles::is_preference(column) || roles::is_position(column));
                let doubt = format!(
                    "a record may have several rows in {}, and nothing says which counts",
                    table.table
                );
                self.part(table, &if is_repeated && !picks_one { way.doubted(doubt) } else { way });
            } else if owner.unique && !names::is_internal(&table.name) {
                self.part(
                    table,
                    &way.doubted(format!("the rows of {} may be records of their own", table.table)),
                );
            }
        }
    }

    /// One of several addresses can stand for them all, but one of several tags cannot.
    fn linked(&mut self, table: &'a Table, way: Way<'a>, is_single: bool) {
        let start = self.found.len();
        self.parents(table, &way);
        let is_looked_up =
            |source: &&mut Source| source.path.get(1).is_some_and(|step| step.link == Link::Lookup);
        for source in self.found[start..].iter_mut().filter(is_looked_up).filter(|_| !is_single) {
            source.doubt = Some(format!("a record may have several rows in {}", table.table));
        }
    }

    fn labelled(&mut self, table: &'a Table, labelling: &Labelling<'a>, mut way: Way<'a>) {
        if labelling.is_pairs {
            way.path[0].link = Link::Pairs;
        } else {
            way = way.unless_internal(table);
        }
        for label in &table.labels {
            let name = names::of_column(&label.text, "", false);
            if labelling.is_pairs {
                if !roles::is_private(&name) {
                    self.add(&way, &name, labelling.value, Some(label));
                }
                continue;
            }
            let name = match table.part() {
                _ if names::CHANNELS.contains(&name.as_str()) => name,
                Some(Part::Channel(kind)) => format!("{name}_{kind}"),
                _ => name,
            };
            if is_plain(&label.text) && names::is_fact(&name) {
                self.add(
                    &way.clone().having(labelling.label, &label.text),
                    &name,
                    labelling.value,
                    Some(label),
                );
            }
        }
    }
}
