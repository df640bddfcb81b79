//! Views in MySQL and MariaDB. They have no triggers, so a write to one is a write to the table that it selects from.
//! Only the view's SQL tells which that is.

use super::{MySql, describe};
use crate::Result;
use crate::connectors::sql::views::{self, Definitions};
use crate::connectors::sql::{Execute, Introspect, Statement, Syntax};
use crate::mapping::{Column, Description, Native, View};

pub const DEFINITION: &str =
    "SELECT view_definition FROM information_schema.views WHERE table_schema = DATABASE() AND table_name = ?";

pub fn names(db: &mut MySql) -> Result<Vec<String>> {
    db.query_texts(
        "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() AND table_type = 'VIEW' ORDER BY 1",
    )
}

/// `columns` are as the catalogue has them for the view.
pub fn describe(db: &mut MySql, name: &str, columns: Vec<Column>) -> Result<Description> {
    let all = definitions(db)?;
    let mut view = views::from_source(name, &all);
    let source = |name: &str| all.get(name).and_then(Option::as_deref);
    let mut description =
        Description { name: name.to_owned(), columns, blind: true, ..Description::default() };
    description.creation = describe::creation(db, name)?;
    for table in &view.beneath {
        if let Some((creation, other)) = description.creation.as_mut().zip(describe::creation(db, table)?) {
            creation.is_older |= other.is_older;
        }
    }
    let is_updatable = "SELECT is_updatable = 'YES' FROM information_schema.views WHERE table_schema = DATABASE() AND table_name = ?";
    if source(name) == Some("") || view.beneath.iter().any(|name| source(name) == Some("")) {
        description.unfit =
            Some(format!("morhub lacks SHOW VIEW for {name}; `morhub grants` prints what it needs"));
    } else if description.columns.is_empty() {
        description.unfit =
            Some(format!("the view {name} cannot be read, since something that it uses is gone"));
    } else if !db.query_truth(Statement::with(is_updatable, &[name]))? {
        view.unwritable = Some(View::NOT_UPDATABLE.into());
    } else if let Some(selection) = Selection::of(source(name).unwrap_or_default())
        && view.beneath.contains(&selection.table)
        && let Some(table) = db.describe(&selection.table)?
    {
        view.unwritable = match table.view {
            Some(inner) => inner.unwritable,
            None => table.unfit.map(|_| format!("reads {}, which is not InnoDB", table.name)),
        };
        for (column, shown) in description.columns.iter_mut().zip(&selection.columns) {
            // The catalogue gives a view's column the default 0 in place of AUTO_INCREMENT.
            match table.columns.iter().find(|other| Some(&other.name) == shown.as_ref()) {
                Some(own) => {
                    *column = Column { name: column.name.clone(), ordinal: column.ordinal, ..own.clone() }
                }
                None => column.generated = true,
            }
        }
        description.aftermath = table.aftermath;
        description.referrers = table.referrers.into_iter().filter(|reference| reference.hidden).collect();
    } else {
        // One row of a joined table may show in many of the view's.
        view.unwritable = Some(
            "does not select from just one table of this database, so a write could change other rows".into(),
        );
    }
    description.view = Some(View { takes_inserts: true, takes_deletes: true, tells_key: true, ..view });
    Ok(description)
}

/// A view's SQL is empty without the right to see it. The database's name is left out, since a restore may change it.
fn definitions(db: &mut MySql) -> Result<Definitions> {
    let own = format!("{}.", MySql::quote(&db.query_texts("SELECT DATABASE()")?.concat()));
    let mut all = Definitions::from_iter(db.table_names()?.into_iter().map(|name| (name, None)));
    let sql =
        "SELECT table_name, view_definition FROM information_schema.views WHERE table_schema = DATABASE()";
    for row in db.query(sql)? {
        let [name, source] = Native::columns(row).map(Native::into_text);
        all.insert(name, Some(source.replace(&own, "")));
    }
    Ok(all)
}

/// A query on one table.
#[derive(Debug, PartialEq)]
struct Selection {
    table: String,
    /// For each of its columns the table's, unless it is computed.
    columns: Vec<Option<String>>,
}

impl Selection {
    /// Reads SQL as the server prints it: with keywords in lower case, and every name in backticks.
    fn of(source: &str) -> Option<Self> {
        let [items, rest] = split(source.strip_prefix("select ")?, " from ")[..] else { return None };
        let from = split(split(rest, " where ")[0], " order by ")[0];
        let ([table] | [table, _]) = split(from, " ")[..] else { return None };
        let column = |item: &str| {
            let parts = split(split(item, " AS ")[0], ".").into_iter().map(unquoted);
            parts.collect::<Option<Vec<_>>>()?.pop()
        };
        Some(Self { table: unquoted(table)?, columns: split(items, ",").into_iter().map(column).collect() })
    }
}

/// `None` unless it is just one name.
fn unquoted(text: &str) -> Option<String> {
    let name = text.strip_prefix('`')?.strip_suffix('`')?;
    (!name.replace("``", "").contains('`')).then(|| name.replace("``", "`"))
}

/// Splits SQL outside brackets and quotes. There is always a first part.
fn split<'s>(sql: &'s str, separator: &str) -> Vec<&'s str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut depth = 0_usize;
    let mut quote = None;
    let mut characters = sql.char_indices();
    while let Some((at, character)) = characters.next() {
        match (quote, character) {
            (Some('\''), '\\') => drop(characters.next()),
            (Some(mark), _) if mark == character => quote = None,
            (Some(_), _) => {}
            (None, '\'' | '`') => quote = Some(character),
            (None, '(') => depth += 1,
            (None, ')') => depth = depth.saturating_sub(1),
            _ if depth == 0 && at >= start && sql[at..].starts_with(separator) => {
                parts.push(&sql[start..at]);
                start = at + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&sql[start..]);
    parts
}

#[cfg(test)]
mod tests {
    use super::Selection;

    #[test]
    fn only_a_query_on_one_table_of_this_database_is_followed() {
        let source = r"select `q`.`id` AS `no`,`q`.`a` + `q`.`b` AS `s, t`,(select `c`.`t` from `c`) AS `u`,'\' from ' AS `v` from `p` `q` where `q`.`n` <> ' from '";
        let columns = vec![Some("id".into()), None, None, None];
        assert_eq!(Selection::of(source), Some(Selection { table: "p".into(), columns }));
        for from in
            ["`p` join `c`", "(`p` join `c` on(`p`.`c` = `c`.`id`))", "`other`.`p`", "(select 1) `p`", ""]
        {
            assert_eq!(Selection::of(&format!("select `p`.`id` AS `id` from {from}")), None, "{from}");
        }
    }
}
