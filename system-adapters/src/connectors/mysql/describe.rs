//! Reads a table's columns, keys and referrers from `information_schema`.

use super::session::Server;
use super::{MySql, sequences, views};
use crate::Result;
use crate::connector::StateTable;
use crate::connectors::sql::{Execute, Introspect, Statement, Syntax, joined, literal};
use crate::mapping::{
    Class, Column, Creation, DefaultValue, Description, Members, Native, Reference, Row, Spelling, Table,
    type_of_trigger,
};
use morhub_schemas::Digest;
use mysql_async::prelude::Queryable;

const COLUMNS: &str = "SELECT column_name, ordinal_position, data_type, column_type, is_nullable, column_default, extra, character_maximum_length,
    numeric_precision FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = ? ORDER BY ordinal_position";
const TRIGGERS: &str =
    "SELECT trigger_name, CAST(UNIX_TIMESTAMP(created) AS CHAR) FROM information_schema.triggers
    WHERE event_object_schema = DATABASE() AND event_object_table = ? ORDER BY 1";

impl Introspect for MySql {
    fn table_names(&mut self) -> Result<Vec<String>> {
        let sql = "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() AND table_type <> 'VIEW' ORDER BY 1";
        self.query_texts(sql)
    }

    /// The rule of each key is not looked up: MariaDB shows it only to those with rights on the whole database.
    fn referrers(&mut self, table: &str) -> Result<Vec<Reference>> {
        let sql = "SELECT IF(table_schema = DATABASE(), table_name, CONCAT(table_schema, '.', table_name)), constraint_name, column_name, referenced_column_name
        FROM information_schema.key_column_usage WHERE referenced_table_schema = DATABASE() AND referenced_table_name = ?
        ORDER BY 1, 2, ordinal_position";
        let parts = self.query(Statement::with(sql, &[table]))?;
        let parts =
            Vec::from_iter(parts.into_iter().map(|row| Native::columns::<4>(row).map(Native::into_text)));
        let mut references = Vec::new();
        for key in parts.chunk_by(|a, b| a[..2] == b[..2]) {
            let [columns, to] = [2, 3].map(|at| key.iter().map(|part| part[at].clone()).collect());
            let definition =
                self.query(format!("SHOW CREATE TABLE {}", self.table(&key[0][0]))).unwrap_or_default();
            let definition = definition.into_iter().flatten().map(Native::into_text).nth(1);
            // Under ANSI_QUOTES the name has other quotes.
            let names = [MySql::quote(&key[0][1]), format!("\"{}\"", key[0][1])];
            let is_its = |line: &&str| names.iter().any(|name| line.contains(&format!("{name} FOREIGN KEY")));
            let line = definition.as_deref().and_then(|text| text.lines().find(is_its));
            let silent = line.is_none_or(|line| line.contains("CASCADE") || line.contains("SET NULL"));
            let removes = line.is_none_or(|line| line.contains("ON DELETE CASCADE"));
            let acts = removes || line.is_some_and(|line| line.contains("ON DELETE SET"));
            let table = key[0][0].clone();
            references.push(Reference { table, columns, to, removes, acts, silent, ..Reference::default() });
        }
        Ok(references)
    }

    fn schema_version(&mut self, tables: &[Table]) -> Result<Digest> {
        let keys = "SELECT table_name, constraint_name, column_name FROM information_schema.key_column_usage WHERE table_schema = DATABASE() ORDER BY 1, 2, 3";
        let mut facts = self.query(keys)?;
        facts.extend(self.query(super::fulltext::INDEXED_TABLES)?);
        // A constraint that has gone may let in rows that were refused.
        facts.extend(self.query(
            "SELECT table_name, constraint_name FROM information_schema.table_constraints
         WHERE table_schema = DATABASE() AND constraint_type = 'CHECK' ORDER BY 1, 2",
        )?);
        for table in tables {
            let definition = table.view.is_some().then_some(views::DEFINITION);
            for name in table.relations() {
                for sql in [COLUMNS, TRIGGERS].into_iter().chain(definition) {
                    facts.extend(self.query(Statement::with(sql, &[name]))?);
                }
            }
        }
        Ok(Digest::of(&facts))
    }

    fn describe(&mut self, table: &str) -> Result<Option<Description>> {
        describe(self, table)
    }

    fn update_code(&mut self, table: &str) -> Result<Vec<String>> {
        let stamped = "SELECT CONCAT(column_name, ' =') FROM information_schema.columns
            WHERE table_schema = DATABASE() AND table_name = ? AND lower(extra) LIKE '%on update%'";
        let triggers = "SELECT action_statement FROM information_schema.triggers
            WHERE event_object_schema = DATABASE() AND event_object_table = ? AND event_manipulation = 'UPDATE'
            AND action_timing = 'BEFORE' AND left(trigger_name, 7) <> 'morhub_'";
        let mut code = self.query_texts(Statement::with(stamped, &[table]))?;
        code.extend(self.query_texts(Statement::with(triggers, &[table]))?);
        Ok(code)
    }

    /// The catalogue does not show what a role grants, so a user with one is taken to have everything.
    fn missing_rights(&mut self, table: Option<&str>, rights: &[&str]) -> Result<Vec<String>> {
        let sql = "SELECT privilege_type FROM (
                SELECT grantee, privilege_type FROM information_schema.user_privileges
                UNION ALL SELECT grantee, privilege_type FROM information_schema.schema_privileges WHERE DATABASE() LIKE table_schema
                UNION ALL SELECT grantee, privilege_type FROM information_schema.table_privileges
                    WHERE table_schema = DATABASE() AND table_name = ?
            ) p WHERE REPLACE(grantee, '''', '') = CURRENT_USER()";
        let has_role = self.query_truth("SELECT coalesce(CURRENT_ROLE(), 'NONE') <> 'NONE'")?;
        let held = self.query(Statement::with(sql, &[table.unwrap_or(StateTable::State.name())]))?;
        let held = Vec::from_iter(held.into_iter().flatten().map(Native::into_text));
        let wanted = rights.iter().map(|right| (*right).to_owned());
        let mut missing = Vec::from_iter(wanted.filter(|right| !has_role && !held.contains(right)));
        if let Some(table) = table
            && rights.contains(&"INSERT")
        {
            for (_, sequence) in sequences::of_table(self, table)? {
                if !sequences::may_use(self, &sequence)? {
                    missing
                        .push(format!("INSERT on the sequence {sequence} (grant that by hand) for inserts"));
                }
            }
        }
        Ok(missing)
    }
}

/// A dump has the tables in the order of their names, and its load replaces one after the other.
pub(super) fn creation(db: &mut MySql, table: &str) -> Result<Option<Creation>> {
    let last = StateTable::State.name();
    // The oldest of these tells when the load began.
    let own = StateTable::ALL.map(StateTable::name).into_iter().filter(|name| *name <= last);
    let sql = |names: &str| {
        format!(
            "SELECT CAST(UNIX_TIMESTAMP(min(create_time)) AS SIGNED) FROM information_schema.tables
             WHERE table_schema = DATABASE() AND table_name IN ({names})"
        )
    };
    let mut made = |statement| -> Result<_> { db.query_integer(statement) };
    let Some(own_tables) = made(Statement::from(sql(&joined(own.map(literal), ", "))))? else {
        return Ok(None);
    };
    let is_older =
        table > last && made(Statement::with(sql("?"), &[table]))?.is_some_and(|made| made < own_tables);
    Ok(Some(Creation { own_tables: Digest::of(&own_tables), is_older }))
}

fn describe(db: &mut MySql, table: &str) -> Result<Option<Description>> {
    let views = views::names(db)?;
    let names = [db.table_names()?, views.clone()].concat();
    let exact = names.iter().find(|name| *name == table);
    let Some(name) = exact.or_else(|| names.iter().find(|name| name.eq_ignore_ascii_case(table))) else {
        return Ok(None);
    };
    let rows = db.query(Statement::with(COLUMNS, &[name]))?;
    let mut columns = Vec::from_iter(rows.into_iter().map(|row| column(row, &db.server)));
    if views.contains(name) {
        return views::describe(db, name, columns).map(Some);
    }
    for (column_name, sequence) in sequences::of_table(db, name)? {
        let Some(column) = columns.iter_mut().find(|column| column.name == column_name) else { continue };
        if sequences::may_use(db, &sequence)? {
            column.sequence = Some(sequence);
        } else {
            column.unwritable =
                Some(format!("grant INSERT on the sequence {sequence}, so that it can skip what is written"));
        }
    }
    let mut query = |sql: &str| db.query(Statement::with(sql, &[name]));
    let parts = query(
        "SELECT index_name, column_name FROM information_schema.statistics
         WHERE table_schema = DATABASE() AND table_name = ? AND non_unique = 0 ORDER BY index_name, seq_in_index",
    )?;
    let parts = Vec::from_iter(parts.into_iter().map(|row| Native::columns::<2>(row).map(Native::into_text)));
    let index_columns =
        |index: &[[String; 2]]| Vec::from_iter(index.iter().map(|[_, column]| column.clone()));
    let indexes = || parts.chunk_by(|a, b| a[0] == b[0]);
    let engine = query(
        "SELECT engine FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = ?",
    )?;
    let engine = engine.into_iter().flatten().map(Native::into_text).next().unwrap_or_default();
    let mut triggers = Vec::from_iter(
        query(TRIGGERS)?.into_iter().map(|row| Native::columns::<2>(row).map(Native::into_text)),
    );
    triggers.retain(|[name, _]| type_of_trigger(name).is_some());
    Ok(Some(Description {
        name: name.clone(),
        columns,
        primary_key: indexes().find(|index| index[0][0] == "PRIMARY").map(index_columns).unwrap_or_default(),
        unique: indexes().map(index_columns).collect(),
        referrers: db.referrers(name)?.into_iter().chain(unseen_referrers(db)?).collect(),
        aftermath: super::aftermath::aftermath(db, name)?,
        watched_as: triggers
            .iter()
            .filter_map(|[name, _]| type_of_trigger(name))
            .map(str::to_owned)
            .collect(),
        triggers_made: Digest::of(&triggers),
        creation: creation(db, name)?,
        storage: Digest::default(),
        // Neither TRUNCATE nor a cascade fires triggers.
        blind: true,
        unfit: (engine != "InnoDB").then(|| {
            format!("its engine, {engine}, cannot commit together with morhub's tables; convert it to InnoDB")
        }),
        view: None,
    }))
}

/// The catalogue hides the foreign keys of tables on which the user has no rights. So unless it may read the whole
/// database, any row may have children there. Only then is it told that a table does not exist, and not refused.
fn unseen_referrers(db: &mut MySql) -> Result<Option<Reference>> {
    const ACCESS_DENIED: u16 = 1142;
    let is_refused = db.with(async |connection| {
        match connection.query_drop("SELECT 1 FROM morhub_no_such_table").await {
            Err(mysql_async::Error::Server(failure)) => Ok(failure.code == ACCESS_DENIED),
            other => other.map(|()| false),
        }
    })?;
    if !is_refused {
        return Ok(None);
    }
    let [table] = Native::columns(db.query("SELECT CONCAT(DATABASE(), '.*')")?.pop().unwrap_or_default());
    Ok(Some(Reference { table: table.into_text(), hidden: true, ..Reference::default() }))
}

fn column(row: Row, server: &Server) -> Column {
    let [name, ordinal, sql_type, full_type, nullable, default, extra, length, precision] =
        Native::columns(row);
    let full_type = full_type.into_text();
    let extra = extra.into_text().to_ascii_uppercase();
    let is_computed = extra.contains("DEFAULT_GENERATED");
    let default_sql = is_computed.then(|| super::keys::default_sql(&default.clone().into_text())).flatten();
    let is_numbered = extra.contains("AUTO_INCREMENT");
    let default = match default {
        _ if is_numbered => DefaultValue::Computed,
        Native::Null => DefaultValue::None,
        _ if is_computed => DefaultValue::Computed,
        shown if server.is_mariadb => mariadb_default(&shown.into_text()),
        bare => DefaultValue::Constant(Native::Text(bare.into_text())),
    };
    let mut column = Column {
        name: name.into_text(),
        ordinal: ordinal.integer().unwrap_or_default(),
        sql_type: sql_type.into_text(),
        declared: full_type.to_lowercase(),
        members: Members::of(&full_type),
        not_null: nullable.into_text() == "NO",
        default_sql,
        is_numbered,
        default,
        generated: extra.contains(" GENERATED"),
        ..Column::default()
    };
    let range = |bits: i64| {
        Some(if full_type.contains("unsigned") {
            0..=(1_i128 << bits) - 1
        } else {
            -(1 << (bits - 1))..=(1 << (bits - 1)) - 1
        })
    };
    let integers =
        [("tinyint", 8), ("smallint", 16), ("mediumint", 24), ("int", 32), ("bigint", 64), ("year", 16)];
    match column.sql_type.as_str() {
        name if let Some((_, bits)) = integers.iter().find(|(other, _)| *other == name) => {
            column.class = Class::Number;
            column.range = range(*bits);
        }
        "bit" => {
            column.class = Class::Number;
            column.range = Some(0..=(1 << precision.integer().unwrap_or(64)) - 1);
        }
        "decimal" | "float" | "double" => column.class = Class::Number,
        "date" | "datetime" => {
            column.class = Class::Time;
            column.spelling = Spelling::WITH_TIME;
        }
        "timestamp" => {
            column.class = Class::Instant;
            column.spelling = Spelling::IN_UTC;
        }
        "char" | "varchar" => {
            column.class = Class::Text;
            column.max_chars = length.integer().and_then(|length| length.try_into().ok());
        }
        name if name.ends_with("text") => column.class = Class::Text,
        name if ["binary", "blob", "geometry", "point", "linestring", "polygon", "collection", "vector"]
            .iter()
            .any(|word| name.ends_with(word)) =>
        {
            column.class = Class::Bytes;
        }
        _ => {}
    }
    column
}

/// MariaDB shows a default as SQL. MySQL shows the bare value, and marks an expression in `extra`.
fn mariadb_default(text: &str) -> DefaultValue {
    match text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        Some(quoted) => DefaultValue::Constant(Native::Text(quoted.replace("''", "'").replace("\\\\", "\\"))),
        None if text == "NULL" => DefaultValue::None,
        None if text.parse::<f64>().is_ok() => DefaultValue::Constant(Native::number(text)),
        None => DefaultValue::Computed,
    }
}
