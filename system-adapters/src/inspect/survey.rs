//! What a database that morhub has never seen looks like, for proposing a map.

use crate::Result;
use crate::connector::{Catalogue, Connector};
use crate::mapping::{Class, Column, DefaultValue, Description, Native, Row, canonical};
use morhub_schemas::Kind;

/// How much of a sampled value is kept.
const SAMPLE_CHARS: usize = 300;

pub struct Survey {
    pub table: String,
    pub columns: Vec<SurveyedColumn>,
    /// The primary key, or else other unique columns.
    pub key: Vec<String>,
    pub has_primary_key: bool,
    /// Every set of columns that is declared unique.
    pub unique: Vec<Vec<String>>,
}

pub struct SurveyedColumn {
    pub name: String,
    /// Its name as it stands in SQL.
    pub quoted: String,
    /// Its type as the table declares it, in lower case.
    pub declared: String,
    /// It takes any text, unlike an enum or a UUID.
    pub is_text: bool,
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
    pub default: DefaultValue,
    /// The database computes it, and it cannot be written.
    pub is_generated: bool,
    /// The database sets it at each update.
    pub is_maintained: bool,
    /// The start of its value in each sampled row. NULL and bytes are `None`.
    pub sample: Vec<Option<String>>,
}

fn suggested(Column { declared, class, .. }: &Column) -> Kind {
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    // An application's own type may have any name, like `status_enum`.
    let is_own = *class == Class::Other && !["bool", "json"].iter().any(|start| declared.starts_with(start));
    [
        ((is_own && !has(&["blob"])) || has(&["[]", "interval", "point", "enum(", "set("]), Kind::String),
        (has(&["bool", "tinyint(1)"]), Kind::Boolean),
        (has(&["int", "year"]), Kind::Integer),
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

/// Whether SQL code has `column =` or `column :=` in it, however the name is quoted.
fn assigns(code: &str, column: &str) -> bool {
    let (code, column) = (code.to_lowercase(), column.to_lowercase());
    code.match_indices(&column).any(|(at, name)| {
        let rest = code[at + name.len()..].trim_start_matches(['"', '`', ']']).trim_start();
        !code[..at].ends_with(|c: char| c.is_alphanumeric() || c == '_')
            && (rest.starts_with('=') || rest.starts_with(":="))
    })
}

fn sampled(value: &Native) -> Option<String> {
    match value {
        Native::Bytes(_) | Native::Garbled(_) => None,
        other => Some(other.id_part()?.chars().take(SAMPLE_CHARS).collect()),
    }
}

/// What has been read of a table besides its description.
struct Contents {
    rows: Vec<Row>,
    update_code: Vec<String>,
}

fn survey_column(
    catalogue: &dyn Catalogue,
    table: &Description,
    at: usize,
    Contents { rows, update_code }: &Contents,
    all: &[Description],
) -> SurveyedColumn {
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
        quoted: catalogue.quoted(&column.name),
        declared: column.declared.clone(),
        is_text: column.class == Class::Text || column.declared.is_empty(),
        kind: suggested(column),
        fits: Kind::NAMED.into_iter().map(|(_, kind)| kind).filter(fits).collect(),
        required: not_null && column.default == DefaultValue::None && !column.generated,
        nullable: !not_null,
        unique: table.unique.iter().any(|names| is_it(names)),
        max_chars: column.max_chars,
        parent: all.iter().find(is_parent).map(|parent| parent.name.clone()),
        default: column.default.clone(),
        is_generated: column.generated,
        is_maintained: column.generated || update_code.iter().any(|code| assigns(code, &column.name)),
        sample: rows.iter().map(|row| sampled(&row[at])).collect(),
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
            let contents =
                Contents { rows: catalogue.sample(table)?, update_code: catalogue.update_code(&table.name)? };
            let named = table.unique.iter().find(|names| names.iter().all(|name| !name.is_empty()));
            surveys.push(Survey {
                table: table.name.clone(),
                columns: (0..table.columns.len())
                    .map(|at| survey_column(catalogue, table, at, &contents, &all))
                    .collect(),
                key: if table.primary_key.is_empty() {
                    named.cloned().unwrap_or_default()
                } else {
                    table.primary_key.clone()
                },
                has_primary_key: !table.primary_key.is_empty(),
                unique: table.unique.clone(),
            });
        }
    }
    Ok(surveys)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_enum_is_text_whatever_its_name() {
        for (declared, class, expected) in [
            ("status_enum", Class::Other, Kind::String),
            ("print_state", Class::Other, Kind::String),
            ("jsonb", Class::Other, Kind::Json),
            ("blob", Class::Other, Kind::Bytes),
            ("numeric", Class::Number, Kind::Decimal),
        ] {
            assert_eq!(
                suggested(&Column { declared: declared.to_owned(), class, ..Column::default() }),
                expected
            );
        }
    }

    #[test]
    fn a_column_is_maintained_only_by_code_that_sets_it() {
        for (code, expected) in [
            ("BEGIN NEW.updated_at := now(); RETURN NEW; END", true),
            ("UPDATE t SET \"Updated_At\"=CURRENT_TIMESTAMP WHERE id = NEW.id", true),
            ("INSERT INTO audit VALUES (NEW.updated_at)", false),
            ("SET NEW.stock_updated_at = now()", false),
        ] {
            assert_eq!(assigns(code, "updated_at"), expected, "{code}");
        }
    }
}
