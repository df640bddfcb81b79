//! Reads a table's columns, keys and referrers from SQLite's schema.

use super::triggers::literals;
use super::{Sqlite, inode};
use crate::connectors::sql::views::{self, Definitions};
use crate::connectors::sql::{Execute, Introspect, sources};
use crate::mapping::{
    Aftermath, Class, Column, DefaultValue, Description, Native, Reference, Spelling, Table, View,
    type_of_trigger,
};
use crate::{Error, Result};
use morhub_schemas::Digest;
use rusqlite::{Connection, Params, Row};

const TABLES: &str = "SELECT name FROM sqlite_schema WHERE type = 'table' AND sql NOT LIKE 'CREATE VIRTUAL%' \
                      AND name NOT GLOB 'sqlite_*'";

impl Introspect for Sqlite {
    fn table_names(&mut self) -> Result<Vec<String>> {
        table_names(&self.connection)
    }

    fn describe(&mut self, table: &str) -> Result<Option<Description>> {
        // The trigger that refused may be gone.
        self.fatal = None;
        describe(&self.connection, table)
    }

    fn referrers(&mut self, table: &str) -> Result<Vec<Reference>> {
        Ok(describe(&self.connection, table)?.map(|table| table.referrers).unwrap_or_default())
    }

    fn schema_version(&mut self, _: &[Table]) -> Result<Digest> {
        // The connection would go on reading the old file, in which nothing happens any more.
        if let Some((path, _)) = self.file.as_ref().filter(|(path, opened)| inode(path) != *opened) {
            return Err(Error::Unavailable(format!("{} was moved or replaced", path.display())));
        }
        Ok(Digest::of(&self.query("PRAGMA schema_version")?))
    }

    /// A trigger's event is in the words before its first `ON`.
    fn update_code(&mut self, table: &str) -> Result<Vec<String>> {
        let sql = "SELECT sql FROM sqlite_schema
            WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE AND name NOT GLOB 'morhub_*'";
        let mut triggers: Vec<String> = all(&self.connection, sql, [table], |row| row.get(0))?;
        triggers.retain(|sql| {
            let mut head = sql.split_whitespace().take_while(|word| !word.eq_ignore_ascii_case("ON"));
            head.any(|word| word.eq_ignore_ascii_case("UPDATE"))
        });
        Ok(triggers)
    }

    fn missing_rights(&mut self, table: Option<&str>, _: &[&str]) -> Result<Vec<String>> {
        let is_read_only = table.is_none() && self.connection.is_readonly("main")?;
        Ok(Vec::from_iter(is_read_only.then(|| "the right to write the file".to_owned())))
    }
}

fn all<T>(
    connection: &Connection,
    sql: &str,
    params: impl Params,
    read: impl FnMut(&Row) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    Ok(connection.prepare(sql)?.query_map(params, read)?.collect::<rusqlite::Result<_>>()?)
}

fn table_names(connection: &Connection) -> Result<Vec<String>> {
    all(connection, TABLES, [], |row| row.get(0))
}

fn describe(connection: &Connection, table: &str) -> Result<Option<Description>> {
    let Some(name) = table_names(connection)?.into_iter().find(|name| name.eq_ignore_ascii_case(table))
    else {
        return describe_view(connection, table);
    };
    let names = |sql: &str, of: &str| all(connection, sql, [of], |row| row.get::<_, String>(0));
    let primary_key = names("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", &name)?;
    let mut columns = columns(connection, &name)?;
    // A primary key without an index of its own is the rowid, which SQLite fills in.
    if names("SELECT name FROM pragma_index_list(?) WHERE origin = 'pk'", &name)?.is_empty() {
        for column in columns.iter_mut().filter(|column| primary_key.contains(&column.name)) {
            column.default = DefaultValue::Computed;
        }
    }
    let mut unique = Vec::from_iter(Some(primary_key.clone()).filter(|key| !key.is_empty()));
    for index in names(r#"SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial"#, &name)? {
        // An expression has no name, and so is in no key.
        unique.push(names("SELECT coalesce(name, '') FROM pragma_index_info(?)", &index)?);
    }
    // A trigger that is made again gets a later place in the schema, which `triggers::plan` sees to.
    let sql = "SELECT name, rowid FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE";
    let mut triggers: Vec<(String, i64)> = all(connection, sql, [&name], |row| row.try_into())?;
    let has_triggers = triggers.iter().any(|(name, _)| type_of_trigger(name).is_none());
    triggers.retain(|(name, _)| type_of_trigger(name).is_some());
    let watched_as =
        triggers.iter().filter_map(|(name, _)| type_of_trigger(name)).map(str::to_owned).collect();
    let referrers = referrers(connection, &name, &columns, &primary_key)?;
    // UPDATE OR REPLACE removes a row that clashes on another unique index without firing a trigger.
    let blind = !names(r#"SELECT name FROM pragma_index_list(?) WHERE "unique" AND origin <> 'pk'"#, &name)?
        .is_empty();
    Ok(Some(Description {
        name,
        columns,
        primary_key,
        unique,
        referrers,
        // Every delete is watched, and a search index is a virtual table.
        aftermath: Aftermath { has_triggers, ..Aftermath::default() },
        watched_as,
        triggers_made: Digest::of(&triggers),
        creation: None,
        storage: Digest::default(),
        blind,
        unfit: None,
        view: None,
    }))
}

fn columns(connection: &Connection, table: &str) -> Result<Vec<Column>> {
    let sql = r#"SELECT name, upper(type), "notnull", dflt_value, hidden, cid FROM pragma_table_xinfo(?)"#;
    all(connection, sql, [table], |row| {
        let default = row.get::<_, Option<String>>(3)?.map(|sql| default_value(&sql)).unwrap_or_default();
        Ok(Column {
            name: row.get(0)?,
            not_null: row.get(2)?,
            default,
            generated: row.get(4)?,
            ordinal: row.get(5)?,
            ..declared(&row.get::<_, String>(1)?)
        })
    })
}

/// A view takes just the writes that it has triggers for, and nothing tells what key those give a new row.
fn describe_view(connection: &Connection, view: &str) -> Result<Option<Description>> {
    let sql = "SELECT name, iif(type = 'view', sql, NULL) FROM sqlite_schema WHERE type IN ('table', 'view')";
    let definitions = Definitions::from_iter(all(connection, sql, [], |row| row.try_into())?);
    let mut names = definitions.iter().filter(|(_, sql)| sql.is_some()).map(|(name, _)| name);
    let Some(name) = names.find(|name| name.eq_ignore_ascii_case(view)) else { return Ok(None) };
    let sql = "SELECT sql FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE";
    let triggers = all(connection, sql, [name], |row| Ok(sources::tokens(&row.get::<_, String>(0)?)))?;
    let takes = |event: &str| {
        triggers.iter().any(|words| words.windows(3).any(|words| words == ["instead", "of", event]))
    };
    // SQLite lets a table be dropped from under a view.
    let (columns, unfit) = match columns(connection, name) {
        Err(Error::Unavailable(cause)) => {
            (Vec::new(), Some(format!("the view {name} cannot be read: {cause}")))
        }
        columns => (columns?, None),
    };
    let view = View {
        unwritable: (!takes("update")).then(|| View::NOT_UPDATABLE.to_owned()),
        takes_inserts: takes("insert"),
        takes_deletes: takes("delete"),
        ..views::from_source(name, &definitions)
    };
    Ok(Some(Description {
        name: name.clone(),
        columns,
        aftermath: Aftermath { has_triggers: !triggers.is_empty(), ..Aftermath::default() },
        unfit,
        view: Some(view),
        ..Description::default()
    }))
}

fn referrers(
    connection: &Connection,
    table: &str,
    columns: &[Column],
    primary_key: &[String],
) -> Result<Vec<Reference>> {
    let sql = format!(
        r#"SELECT t.name, f.id, f."from", f."to", f.on_delete FROM ({TABLES}) t, pragma_foreign_key_list(t.name) f
           WHERE f."table" = ? COLLATE NOCASE ORDER BY t.name, f.id, f.seq"#
    );
    let parts: Vec<(String, i64, String, Option<String>, String)> =
        all(connection, &sql, [table], |row| row.try_into())?;
    // A foreign key that names no existing column is broken, and SQLite says so when it matters.
    let reference = |parts: &[(String, i64, String, Option<String>, String)]| {
        let to = parts.iter().enumerate().map(|(at, (.., to, _))| {
            let name = to.as_ref().or(primary_key.get(at))?;
            Some(columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))?.name.clone())
        });
        let from = parts.iter().map(|(_, _, from, ..)| from.clone());
        Some(Reference {
            table: parts[0].0.clone(),
            columns: from.collect(),
            to: to.collect::<Option<_>>()?,
            removes: parts[0].4 == "CASCADE",
            acts: !["NO ACTION", "RESTRICT"].contains(&parts[0].4.as_str()),
            ..Reference::default()
        })
    };
    Ok(parts.chunk_by(|a, b| (&a.0, a.1) == (&b.0, b.1)).filter_map(reference).collect())
}

fn default_value(sql: &str) -> DefaultValue {
    let upper = sql.to_ascii_uppercase();
    match (literals(sql.as_bytes()).as_deref(), upper.as_str()) {
        (Some([Native::Null]), _) => DefaultValue::None,
        (Some([value]), _) => DefaultValue::Constant(value.clone()),
        (_, "TRUE") => DefaultValue::Constant(Native::Integer(1)),
        (_, "FALSE") => DefaultValue::Constant(Native::Integer(0)),
        _ if sql.contains('(') || upper.starts_with("CURRENT_") => DefaultValue::Computed,
        _ => DefaultValue::Constant(Native::Text(sql.trim_matches('"').to_owned())),
    }
}

/// What a declared type says. SQLite enforces none of it, but the application may count on it.
fn declared(name: &str) -> Column {
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let sizes = name.split(['(', ',', ')']).skip(1).filter_map(|size| size.trim().parse::<usize>().ok());
    let sizes = Vec::from_iter(sizes);
    let mut column = Column { declared: name.to_lowercase(), ..Column::default() };
    if has(&["INT"]) {
        let bits =
            [("TINYINT", 8), ("SMALLINT", 16), ("MEDIUMINT", 24)].into_iter().find(|(word, _)| has(&[word]));
        let half = 1_i128 << (bits.map_or(64, |(_, bits)| bits) - 1);
        let top = if has(&["UNSIGNED", "TINYINT"]) { 2 * half - 1 } else { half - 1 };
        column.range = Some(if has(&["UNSIGNED"]) { 0 } else { -half }..=top.min(i64::MAX.into()));
        column.class = Class::Number;
        column.spelling = Spelling::UnixSeconds;
    } else if has(&["CHAR", "CLOB", "TEXT"]) {
        column.class = Class::Text;
        column.max_chars = sizes.first().copied().filter(|size| *size > 0);
    } else if !has(&["BLOB", "ANY"]) && !name.is_empty() {
        column.class = Class::Number;
        if has(&["DEC", "NUM"]) {
            column.max_digits =
                sizes.first().map(|digits| digits.saturating_sub(sizes.get(1).copied().unwrap_or(0)));
        } else if has(&["TIME"]) {
            column.spelling = Spelling::WITH_TIME;
        }
    }
    column
}
