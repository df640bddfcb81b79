//! How a set's members are kept in a row: reading them out of its column, and making the cell that holds others. Pure.

use super::{Cell, Class, Column, Field, Item, Native, Precision, Spelling, Table};
use morhub_schemas::config::{self, Link, Map};
use morhub_schemas::{Kind, Value, excerpt, set, text_of};

#[derive(Clone, Debug, PartialEq)]
pub enum Layout {
    /// In one column of all the rows of a join. The whole table has them [`packed`].
    Rows,
    /// In a JSON list, as which a PostgreSQL array is read too.
    List,
    /// In text, with this between them.
    Separated(String),
}

/// One of the things that a set's column holds. It is kept as it is spelled, whether or not it can be read.
#[derive(Clone, Debug, PartialEq)]
pub struct Element {
    native: Native,
    /// For [`Layout::List`].
    json: Value,
}

/// Whether a set's field stands for all the rows of a join, and not for a list in one row.
pub fn spans_rows(map: &Map, field: &config::Field) -> Option<String> {
    let config::Source::Column(column) = &field.source else { return None };
    let (name, _) = map.joined(column)?;
    let join = &map.joins[name];
    let picks_one = matches!(join.link, Link::Via(_)) || join.pairs.is_some() || !join.first.is_empty();
    (!picks_one && field.form.separator.is_none()).then(|| name.to_owned())
}

impl Layout {
    pub(super) fn of(map: &Map, field: &config::Field, column: &Column) -> Self {
        match &field.form.separator {
            Some(separator) => Self::Separated(separator.clone()),
            None if spans_rows(map, field).is_some() => Self::Rows,
            None if column.members.is_some() => Self::Separated(",".to_owned()),
            None => Self::List,
        }
    }
}

/// The values of some rows as one, in which their order does not show.
pub fn packed(values: impl IntoIterator<Item = Native>) -> Native {
    let mut values = Vec::from_iter(values.into_iter().filter(|value| *value != Native::Null));
    values.sort_by_cached_key(Native::id_part);
    values.dedup();
    if values.is_empty() {
        Native::Null
    } else {
        Native::Bytes(postcard::to_stdvec(&values).expect("a list has a length"))
    }
}

pub fn unpacked(cell: &Native) -> Vec<Native> {
    let Native::Bytes(bytes) = cell else { return Vec::new() };
    postcard::from_bytes(bytes).expect("only `packed` makes the cell of a join's rows")
}

/// A field that is a set, with the column that it is kept in.
#[derive(Clone, Copy)]
pub struct SetField<'t> {
    pub field: &'t Field,
    layout: &'t Layout,
    /// The column's place.
    pub at: usize,
    column: &'t Column,
}

impl Table {
    pub fn set_field<'t>(&'t self, field: &'t Field) -> Option<SetField<'t>> {
        SetField::of(field, &self.columns)
    }
}

impl<'t> SetField<'t> {
    pub(super) fn of(field: &'t Field, columns: &'t [Column]) -> Option<Self> {
        let (layout, at) = field.layout.as_ref().zip(field.reads.first().copied())?;
        Some(Self { field, layout, at, column: &columns[at] })
    }

    /// What its column holds, or why that is no list.
    pub fn elements(self, cell: &Native) -> Result<Vec<Element>, String> {
        let plain = |native| Element { native, json: Value::Null };
        let is_empty = *cell == Native::Null || self.field.form.null.iter().any(|other| cell.is(other));
        let elements = match self.layout {
            Layout::Rows => Vec::from_iter(unpacked(cell).into_iter().map(plain)),
            _ if is_empty => Vec::new(),
            Layout::Separated(separator) => {
                let text = self.text(cell)?;
                // People leave out the space in a separator like ", ".
                let mark = Some(separator.trim()).filter(|mark| !mark.is_empty()).unwrap_or(separator);
                let parts = text.split(mark).map(str::trim).filter(|part| !part.is_empty());
                parts.map(|part| plain(Native::Text(part.to_owned()))).collect()
            }
            Layout::List => {
                let text = self.text(cell)?;
                let list = if text.trim().is_empty() {
                    Ok(None)
                } else {
                    serde_json::from_str::<Option<Vec<Value>>>(&text)
                };
                let list = list.map_err(|_| {
                    format!(
                        "column {}: {} is not a JSON list; if it is text with a separator, give the field `separator`",
                        self.column.name,
                        excerpt(&text.as_str().into())
                    )
                })?;
                list.into_iter()
                    .flatten()
                    .map(|json| Element { native: Native::from_value(&json), json })
                    .collect()
            }
        };
        if elements.len() > set::MAX_MEMBERS {
            return Err(format!(
                "column {} has more than {} members, the most that a set can",
                self.column.name,
                set::MAX_MEMBERS
            ));
        }
        Ok(elements)
    }

    fn text(self, cell: &Native) -> Result<String, String> {
        super::canonical(&Kind::String, cell, &self.column.zone)
            .map(|text| text_of(&text))
            .map_err(|cause| format!("column {}: {cause}", self.column.name))
    }

    /// The member that an element stands for, or null. A reference is still a native ID.
    pub fn member(self, element: &Element) -> Result<Value, String> {
        let member = match &element.json {
            Value::Array(_) | Value::Object(_) => {
                Err(format!("{} is not a single value", excerpt(&element.json)))
            }
            _ => self.field.decode(self.column, &element.native),
        };
        let member = member.map_err(|cause| format!("column {}: {cause}", self.column.name))?;
        if self.field.member_target().is_some() { Ok(member) } else { self.field.declared.allowed(member) }
    }

    /// The set of the members that can be read. Null if there is none.
    pub fn value(self, cell: &Native) -> Result<Value, String> {
        let members = set::of(self.elements(cell)?.iter().filter_map(|element| self.member(element).ok()));
        Ok(if set::members(&members).is_empty() { Value::Null } else { members })
    }

    /// Why one of its elements is no member, if there is such a one.
    pub fn unreadable(self, cell: &Native) -> Option<String> {
        self.elements(cell).ok()?.iter().find_map(|element| self.member(element).err())
    }

    /// How a member is spelled here. `parent` is the key of its row, for a reference.
    pub fn element(self, member: &Value, parent: Option<&Native>) -> Result<Element, String> {
        let in_text;
        let column = if *self.layout == Layout::Rows {
            self.column
        } else {
            let Column { name, zone, members, declared, .. } = self.column.clone();
            in_text = Column {
                name,
                zone,
                members,
                declared,
                class: Class::Other,
                sql_type: "text".to_owned(),
                ..Column::default()
            };
            &in_text
        };
        let cell = match parent {
            Some(key) => column.fit(key.clone())?,
            None => self.field.encode(column, member)?,
        };
        let native = match cell {
            Cell::Time { time, precision } => {
                let spelling =
                    if precision == Precision::Date { &Spelling::DateOnly } else { &column.spelling };
                spelling.spell(time, precision, &column.zone)
            }
            cell => cell.into_value().unwrap_or_default(),
        };
        let element = self.spelled(member, native);
        // Not everything comes out of a list as it went in, like text with the separator in it.
        let found = self.elements(&self.cell_of(std::slice::from_ref(&element)))?;
        let expected = parent.map_or(Some(member.clone()), |key| key.id_part().map(Value::from));
        if !matches!(&found[..], [only] if self.member(only).ok() == expected) {
            return Err(format!(
                "{} would not be read back from column {} as it is",
                excerpt(member),
                column.name
            ));
        }
        Ok(element)
    }

    fn spelled(self, member: &Value, native: Native) -> Element {
        let text = || native.id_part().unwrap_or_default();
        let is_plain = self.field.form.values.is_empty();
        let json = match (self.layout, self.column.list_of, member) {
            (Layout::Rows | Layout::Separated(_), ..) => Value::Null,
            (_, Some(Item::Text), _) => text().into(),
            (_, Some(Item::Number), _) => text().parse().map_or_else(|_| text().into(), Value::Number),
            (_, _, Value::Bool(_)) if is_plain => member.clone(),
            _ if self.field.member_target().is_some() && matches!(native, Native::Bytes(_)) => text().into(),
            _ => native.to_value(),
        };
        Element { native, json }
    }

    /// The cell that makes its column hold just these, or why they do not fit.
    pub fn cell(self, elements: &[Element]) -> Result<Cell, String> {
        if elements.len() > set::MAX_MEMBERS {
            return Err(format!("a set has at most {} members in one row", set::MAX_MEMBERS));
        }
        let native = self.cell_of(elements);
        if *self.layout == Layout::Rows { Ok(Cell::Value(native)) } else { self.column.fit(native) }
    }

    fn cell_of(self, elements: &[Element]) -> Native {
        match self.layout {
            Layout::Rows => packed(elements.iter().map(|element| element.native.clone())),
            Layout::List => {
                Native::from_value(&Value::from_iter(elements.iter().map(|element| element.json.clone())))
            }
            Layout::Separated(separator) => {
                let parts = elements.iter().filter_map(|element| element.native.id_part());
                Native::Text(Vec::from_iter(parts).join(separator))
            }
        }
    }
}
