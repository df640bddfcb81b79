//! A system's tables, and the shapes that they have: parts of a record, keys and values, links. Pure.

use super::names;
use super::roles::{self, Role};
use heck::ToSnakeCase;
use morhub_system_adapters::connector::Label;
use morhub_system_adapters::{Survey, SurveyedColumn as Column};

pub struct Schema {
    pub tables: Vec<Table>,
}

pub struct Table {
    pub survey: Survey,
    /// As [`names::of_table`] makes it.
    pub name: String,
    /// The same without the prefix of an application or a module, as in `wp_user`.
    pub noun: String,
    /// Those of its [`Table::labelling`].
    pub labels: Vec<Label>,
    /// Of a link or a [`Part`], the references that have the same value in several rows, polymorphic ones too.
    pub repeated: Vec<String>,
}

/// What a table holds, if its rows are parts of other rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Address,
    /// Ways to reach someone, all of which are of this kind.
    Channel(&'static str),
    /// More columns of the row that it belongs to.
    Profile,
}

/// Each row has one value, and a label that says what the value is.
pub struct Labelling<'a> {
    pub label: &'a Column,
    pub value: &'a Column,
    /// The labels are any keys, and not a few types of row.
    pub is_pairs: bool,
}

impl std::ops::Deref for Table {
    type Target = Survey;

    fn deref(&self) -> &Survey {
        &self.survey
    }
}

impl Schema {
    pub fn new(surveys: Vec<Survey>) -> Self {
        let all = Vec::from_iter(surveys.iter().map(|survey| names::of_table(&survey.table)));
        let table = |(survey, name): (Survey, &String)| {
            // In `order_item`, the first word is no prefix but another table.
            let prefixed = name.split_once('_').filter(|(prefix, _)| !all.contains(&names::of_table(prefix)));
            let noun = prefixed.map_or(name.as_str(), |(_, noun)| noun).to_owned();
            Table { survey, name: name.clone(), noun, labels: Vec::new(), repeated: Vec::new() }
        };
        Self { tables: surveys.into_iter().zip(&all).map(table).collect() }
    }

    /// The table that a column refers to, if morhub may read it.
    pub fn parent(&self, column: &Column) -> Option<&Table> {
        self.tables.iter().find(|table| column.parent.as_ref() == Some(&table.table) && table.key.len() == 1)
    }

    /// The table that a column without a foreign key refers to by its name, as `user_id` does.
    pub fn named_parent(&self, table: &Table, column: &Column) -> Option<&Table> {
        let name = column.name.to_snake_case();
        let stem = name.strip_suffix("_id").filter(|_| column.parent.is_none())?;
        if table.key == [column.name.as_str()] || table.discriminator(column).is_some() {
            return None;
        }
        let is_fit = |other: &&Table| other.key_column().is_some_and(|key| key.kind == column.kind);
        let only = |is_named: &dyn Fn(&Table) -> bool| match Vec::from_iter(
            self.tables.iter().filter(is_fit).filter(|other| is_named(other)),
        )[..]
        {
            [only] if only.table != table.table => Some(only),
            _ => None,
        };
        only(&|other| names::is_same(&other.name, stem))
            .or_else(|| only(&|other| names::is_same(&other.noun, stem)))
    }

    /// Whether a table does nothing but connect the rows of others.
    pub fn is_link(&self, table: &Table) -> bool {
        let is_ordering = |column| roles::is_position(column) || roles::is_preference(column);
        let mut all_columns = self.tables.iter().flat_map(|other| &other.columns);
        table.references().count() >= 2
            && table.values().all(is_ordering)
            && all_columns.all(|column| column.parent.as_ref() != Some(&table.table))
    }

    /// The references by which a table's rows may belong to other rows. An address does not belong to its country.
    pub fn owners<'a>(&self, table: &'a Table) -> Vec<&'a Column> {
        let may_own = |parent: &Table| {
            parent.table != table.table
                && parent.part().is_none()
                && !names::is_vocabulary(&parent.noun)
                && !names::PLACES.contains(&parent.noun.as_str())
        };
        let all =
            Vec::from_iter(table.references().filter(|column| self.parent(column).is_some_and(may_own)));
        let is_named =
            |column: &&Column| self.parent(column).is_some_and(|parent| table.name.contains(&parent.noun));
        let named = Vec::from_iter(all.iter().copied().filter(is_named));
        if named.is_empty() { all } else { named }
    }

    /// Whether a table's rows are by all signs parts of other records.
    pub fn is_part(&self, table: &Table) -> bool {
        let is_owned = !self.owners(table).is_empty()
            || table.columns.iter().any(|column| table.discriminator(column).is_some());
        is_owned && (table.part().is_some() || table.labelling().is_some())
    }
}

impl Table {
    pub fn key_column(&self) -> Option<&Column> {
        self.columns.iter().find(|column| self.key == [column.name.as_str()])
    }

    /// How many rows were sampled.
    pub fn sampled(&self) -> usize {
        self.columns.first().map_or(0, |column| column.sample.len())
    }

    /// What a column's name means.
    pub fn meaning(&self, column: &Column) -> String {
        names::of_column(&column.name, &self.name, column.parent.is_some())
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(move |column| roles::of(column, &self.name) == role)
    }

    pub fn references(&self) -> impl Iterator<Item = &Column> {
        self.with_role(Role::Data).filter(|column| column.parent.is_some())
    }

    /// The columns that hold data, and are neither references nor the table's own IDs.
    pub fn values(&self) -> impl Iterator<Item = &Column> {
        self.with_role(Role::Data).filter(|column| {
            let is_id = self.key.contains(&column.name)
                && !names::IDENTIFYING.contains(&self.meaning(column).as_str());
            column.parent.is_none() && !is_id
        })
    }

    /// For a column like `owner_id`, the column `owner_type` that names the table which it refers to.
    pub fn discriminator(&self, column: &Column) -> Option<&Column> {
        let name = column.name.to_snake_case();
        let wanted = format!("{}_type", name.strip_suffix("_id").filter(|_| column.parent.is_none())?);
        self.columns.iter().find(|other| other.is_text && other.name.to_snake_case() == wanted)
    }

    pub fn part(&self) -> Option<Part> {
        let name = self.name.replace('_', "");
        let ends = |endings: &[&str]| endings.iter().any(|end| name.ends_with(end));
        let is_message = self.columns.iter().any(|column| column.name.eq_ignore_ascii_case("subject"));
        if is_message || self.name.split('_').any(|word| ["ip", "mac", "wallet"].contains(&word)) {
            None
        } else if ends(&["email", "mailaddress"]) {
            Some(Part::Channel("email"))
        } else if ends(&["phone", "phonenumber"]) {
            Some(Part::Channel("phone"))
        } else if ends(&["address"]) {
            Some(Part::Address)
        } else {
            ends(&["profile", "detail", "info", "information", "extra"]).then_some(Part::Profile)
        }
    }

    /// The column that has a row's one value, as in a table of phone numbers.
    pub fn value_column(&self) -> Option<&Column> {
        let named = |wanted: &[&str]| {
            self.values()
                .find(|column| column.is_text && wanted.contains(&names::last_word(&self.meaning(column))))
        };
        match self.part() {
            Some(Part::Address) => None,
            Some(Part::Channel(kind)) => named(&[kind]).or_else(|| named(&["value", "number", "address"])),
            Some(Part::Profile) | None => named(&["value", "val"]),
        }
    }

    pub fn labelling(&self) -> Option<Labelling<'_>> {
        let value = self.value_column()?;
        let named = |wanted: &[&str]| {
            self.with_role(Role::Data).find(|column| {
                let is_discriminator = self
                    .columns
                    .iter()
                    .filter_map(|id| self.discriminator(id))
                    .any(|other| other.name == column.name);
                column.kind == value.kind
                    && column.parent.is_none()
                    && !is_discriminator
                    && wanted.contains(&names::last_word(&column.name.to_snake_case()))
            })
        };
        let types = || named(&["type", "kind", "channel", "medium", "label"]).map(|label| (label, false));
        let keys = |wanted| named(wanted).map(|label| (label, true));
        let (label, is_pairs) = match self.part() {
            Some(Part::Channel(_)) => types()?,
            _ => keys(&["key", "attribute", "property", "field"])
                .or_else(types)
                .or_else(|| keys(&["name"]).filter(|_| self.values().count() <= 2))?,
        };
        Some(Labelling { label, value, is_pairs })
    }

    pub fn has_pairs(&self) -> bool {
        self.labelling().is_some_and(|labelling| labelling.is_pairs)
    }

    /// The column by which people know a row.
    pub fn name_column(&self) -> Option<&Column> {
        ["name", self.noun.as_str(), "title", "label", "description"].into_iter().find_map(|wanted| {
            self.values().find(|column| column.is_text && names::is_same(&self.meaning(column), wanted))
        })
    }

    /// The columns that have a standard's short form of that.
    pub fn code_columns(&self) -> impl Iterator<Item = &Column> {
        self.with_role(Role::Data).filter(|column| {
            let name = self.meaning(column);
            column.is_text
                && column.parent.is_none()
                && ["code", "iso", "alpha", "abbr"].iter().any(|start| name.starts_with(start))
        })
    }
}
