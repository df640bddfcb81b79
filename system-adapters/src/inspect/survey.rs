//! What a database that morhub has never seen looks like, for proposing a map.

use crate::Result;
use crate::connector::Connector;
use crate::mapping::{Column, DefaultValue, Description, Native, Row, canonical};
use morhub_schemas::Kind;

pub struct Survey {
    pub table: String,
    pub columns: Vec<SurveyedColumn>,
    /// The primary key, or else other unique columns.
    pub key: Vec<String>,
    pub has_primary_key: bool,
}

pub struct SurveyedColumn {
    pub name: String,
    /// What its declared type suggests.
    pub kind: Kind,
    /// The kinds that its type can hold, and that its sampled values are.
    pub fits: Vec<Kind>,
    /// An insert must give it a value.
    pub required: bool,
    pub nullable: bool,
    pub unique: bool,
    pub max_chars: Option<usize>,
    /// The table whose key it refers to.
    pub parent: Option<String>,
}

fn suggested(declared: &str) -> Kind {
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    [
        (has(&["[]", "interval", "point", "enum(", "set("]), Kind::String),
        (has(&["bool", "tinyint(1)"]), Kind::Boolean),
        (has(&["int"]), Kind::Integer),
        (has(&["dec", "num", "money"]), Kind::Decimal),
        (has(&["real", "floa", "doub"]), Kind::Float),
        (has(&["timestamp", "datetime"]), Kind::Timestamp),
        (has(&["date"]), Kind::Date),
        (has(&["blob", "bytea", "binary"]), Kind::Bytes),
        (has(&["json"]), Kind::Json),
    ]
    .into_iter()
    .find_map(|(applies, kind)| applies.then_some(kind))
    .unwrap_or(Kind::String)
}

fn survey_column(table: &Description, at: usize, rows: &[Row], all: &[Description]) -> SurveyedColumn {
    let column: &Column = &table.columns[at];
    let is_it = |names: &[String]| matches!(names, [only] if only.eq_ignore_ascii_case(&column.name));
    let is_parent = |parent: &&Description| {
        let mut references = parent.referrers.iter();
        references.any(|reference| {
            reference.table == table.name && is_it(&reference.columns) && reference.to == parent.primary_key
        })
    };
    let values = || rows.iter().map(|row| &row[at]).filter(|value| **value != Native::Null);
    let fits = |kind: &Kind| {
        column.can_hold(kind) && values().all(|value| canonical(kind, value, &column.zone).is_ok())
    };
    let not_null = column.not_null || table.primary_key.contains(&column.name);
    SurveyedColumn {
        name: column.name.clone(),
        kind: suggested(&column.declared),
        fits: Kind::NAMED.into_iter().map(|(_, kind)| kind).filter(fits).collect(),
        required: not_null && column.default == DefaultValue::None && !column.generated,
        nullable: !not_null,
        unique: table.unique.iter().any(|names| is_it(names)),
        max_chars: column.max_chars,
        parent: all.iter().find(is_parent).map(|parent| parent.name.clone()),
    }
}

/// Every table that morhub may read.
pub fn survey(db: &mut dyn Connector) -> Result<Vec<Survey>> {
    let names = db.table_names()?;
    let all = names.iter().filter_map(|name| db.describe(name).transpose()).collect::<Result<Vec<_>>>()?;
    let Some(catalogue) = db.catalogue() else { return Ok(Vec::new()) };
    let mut surveys = Vec::new();
    for table in all.iter().filter(|table| table.unfit.is_none()) {
        if catalogue.missing_rights(Some(&table.name), &["SELECT"])?.is_empty() {
            let rows = catalogue.sample(table)?;
            let named = table.unique.iter().find(|names| names.iter().all(|name| !name.is_empty()));
            surveys.push(Survey {
                table: table.name.clone(),
                columns: (0..table.columns.len()).map(|at| survey_column(table, at, &rows, &all)).collect(),
                key: if table.primary_key.is_empty() {
                    named.cloned().unwrap_or_default()
                } else {
                    table.primary_key.clone()
                },
                has_primary_key: !table.primary_key.is_empty(),
            });
        }
    }
    Ok(surveys)
}

/// Whether no two rows are alike in these columns; `None` if no row has values in them.
pub fn is_unique(db: &mut dyn Connector, table: &str, columns: &[&str]) -> Result<Option<bool>> {
    let most = db.catalogue().map_or(Ok(0), |catalogue| catalogue.most_alike(table, columns))?;
    Ok((most > 0).then_some(most == 1))
}
