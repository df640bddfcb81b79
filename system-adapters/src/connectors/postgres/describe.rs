//! Reads a table's columns, keys and referrers from PostgreSQL's catalogue.

use super::session::Encoding;
use super::{Postgres, sequences, triggers, views};
use crate::Result;
use crate::connector::StateTable;
use crate::connectors::sql::{Execute, Introspect, Param, Statement, Triggers};
use crate::mapping::{
    Class, Column, Creation, DefaultValue, Description, Item, Native, Reference, Row, Spelling, Style, Table,
};
use morhub_schemas::Digest;

/// An expression on `pg_class` that changes whenever the table is renamed, even there and back. Its triggers log nothing
/// while another table has its name.
const NAMING: &str = "(SELECT xmin::text FROM pg_type WHERE oid = reltype)";

const RELATIONS: &str = "FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'";

/// The names of the columns of `table` whose numbers are in the array `numbers`, as JSON.
fn names(table: &str, numbers: &str) -> String {
    format!(
        "(SELECT json_agg(coalesce(a.attname, '') ORDER BY k.n)::text FROM unnest({numbers}) WITH ORDINALITY k (attnum, n)
          LEFT JOIN pg_attribute a ON a.attrelid = {table} AND a.attnum = k.attnum)"
    )
}

impl Introspect for Postgres {
    fn table_names(&mut self) -> Result<Vec<String>> {
        let rows =
            self.query(format!("SELECT c.oid::regclass::text {RELATIONS} AND c.relkind IN ('r', 'p') AND NOT c.relispartition ORDER BY 1"))?;
        Ok(rows.into_iter().flatten().map(Native::into_text).collect())
    }

    fn referrers(&mut self, table: &str) -> Result<Vec<Reference>> {
        let sql = format!(
        "SELECT conrelid::regclass::text, {}, {}, confdeltype::text,
             has_table_privilege(conrelid, 'SELECT') AND has_schema_privilege(connamespace, 'USAGE') AND NOT row_security_active(conrelid)
         FROM pg_constraint WHERE contype = 'f' AND confrelid = $1::regclass AND conparentid = 0 ORDER BY 1, conname",
        names("conrelid", "conkey"),
        names("confrelid", "confkey")
    );
        Ok(self.query(Statement::with(sql, &[table]))?.into_iter().map(reference).collect())
    }

    /// A foreign key shows as triggers on both its tables. Another owner needs rights, and a constraint that has gone may
    /// let in rows that were refused.
    fn schema_version(&mut self, tables: &[Table]) -> Result<Digest> {
        let sql = format!("SELECT t::int8, (SELECT concat_ws(' ', relfilenode, relowner, relhasrules, relhassubclass, {NAMING}) FROM pg_class WHERE oid = t AND relname <> 'morhub_log'),
            (SELECT string_agg(oid::text, ',' ORDER BY oid) FROM pg_constraint WHERE conrelid = t),
            (SELECT string_agg(indexrelid::text, ',' ORDER BY indexrelid) FROM pg_index WHERE indrelid = t AND indisunique),
            (SELECT string_agg(concat_ws(' ', attname, atttypid, atttypmod, attnotnull, atthasdef), ',' ORDER BY attnum)
             FROM pg_attribute WHERE attrelid = t AND attnum > 0),
            (SELECT string_agg(concat(oid, tgenabled), ',' ORDER BY oid) FROM pg_trigger WHERE tgrelid = t),
            (SELECT string_agg(md5(ev_action::text), ',' ORDER BY oid) FROM pg_rewrite WHERE ev_class = t),
            (WITH RECURSIVE heirs (oid) AS (SELECT t UNION SELECT inhrelid FROM pg_inherits JOIN heirs ON inhparent = heirs.oid)
             SELECT string_agg(oid::text, ',' ORDER BY oid) FROM heirs JOIN pg_class USING (oid) WHERE NOT relispartition)
        FROM unnest($1) name, CAST(to_regclass(name) AS oid) t ORDER BY name");
        let names = tables.iter().flat_map(Table::relations).map(String::as_str).chain(["morhub_log"]);
        let names = Param::Many(names.map(|name| Native::Text(name.to_owned())).collect());
        let mut facts = self.query(Statement { sql, params: vec![names] })?;
        let tables = StateTable::ALL.map(|table| format!("to_regclass('{}')::int8", table.name()));
        facts.extend(self.query(format!("SELECT {}", tables.join(", ")))?);
        Ok(Digest::of(&(facts, self.log_edition()?)))
    }

    fn describe(&mut self, table: &str) -> Result<Option<Description>> {
        // A statement prepared for another shape of a table would fail.
        self.prepared.clear();
        describe(self, table)
    }

    /// A trigger's arguments count as columns that it sets, which is how `moddatetime` is told its column.
    fn update_code(&mut self, table: &str) -> Result<Vec<String>> {
        // The bits of `tgtype` are those for ROW, BEFORE and UPDATE.
        let sql = "SELECT p.prosrc, replace(encode(t.tgargs, 'escape'), chr(92) || '000', ' = ')
            FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
            WHERE t.tgrelid = $1::regclass AND t.tgtype & 19 = 19 AND t.tgenabled <> 'D'";
        self.query_texts(Statement::with(sql, &[table]))
    }

    fn missing_rights(&mut self, table: Option<&str>, rights: &[&str]) -> Result<Vec<String>> {
        let mut missing = Vec::new();
        for right in rights {
            let statement = match table {
                Some(table) => Statement::with("SELECT has_table_privilege($1, $2)", &[table, right]),
                None => Statement::with("SELECT has_schema_privilege(current_schema(), $1)", &[right]),
            };
            if !self.query_truth(statement)? {
                missing.push((*right).to_owned());
            }
        }
        // The offset keeps the server from testing the right on what is no sequence.
        let sequences = format!(
            "SELECT DISTINCT 'USAGE of ' || sequence FROM ({} OFFSET 0) drawn
            WHERE is_default AND NOT has_sequence_privilege(sequence, 'USAGE, UPDATE')",
            sequences::drawn_on("$1::regclass")
        );
        if let Some(table) = table
            && rights.contains(&"INSERT")
        {
            missing.extend(self.query_texts(Statement::with(sequences, &[table]))?);
        }
        Ok(missing)
    }
}

fn list(names: Native) -> Vec<String> {
    serde_json::from_str(&names.into_text()).unwrap_or_default()
}

fn describe(db: &mut Postgres, table: &str) -> Result<Option<Description>> {
    // The exact spelling comes first, and then any case.
    let spellings = "ARRAY[c.oid::regclass::text, n.nspname || '.' || c.relname, CASE WHEN pg_table_is_visible(c.oid) THEN c.relname END]";
    let sql = format!(
        "SELECT c.oid::regclass::text {RELATIONS} AND lower($1) IN (SELECT lower(unnest({spellings})))
         ORDER BY ($1 = ANY({spellings})) IS TRUE DESC LIMIT 1"
    );
    let Some(found) = db.query(Statement::with(sql, &[table]))?.pop() else { return Ok(None) };
    let [name] = Native::columns(found).map(Native::into_text);
    let may_be_garbled = db.server.encoding == Encoding::Unknown || db.server.undefined.is_some();
    let mut query = |sql: &str| db.query(Statement::with(sql, &[&name]));
    let mut columns: Vec<Column> =
        query(&include_str!("columns.sql").replace("{sequences}", &sequences::drawn_on("$1::regclass")))?
            .into_iter()
            .map(column)
            .collect();
    for column in &mut columns {
        column.is_unencoded = may_be_garbled && column.class == Class::Text;
    }
    let unique = query(&format!(
        "SELECT {}, indisprimary FROM pg_index WHERE indrelid = $1::regclass AND indisunique AND indisvalid AND indpred IS NULL
         ORDER BY indisprimary DESC",
        names("indrelid", "(indkey::int2[])[0:indnkeyatts - 1]")
    ))?;
    let unique = Vec::from_iter(
        unique.into_iter().map(Native::columns).map(|[names, primary]| (list(names), primary.is_true())),
    );
    let watched = query(
        "SELECT substr(p.proname, 8) FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
         WHERE t.tgrelid = $1::regclass AND starts_with(p.proname, 'morhub_')",
    )?;
    // A trigger that is made again gets another object ID.
    let made = query(
        "SELECT t.oid::int8 FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
         WHERE t.tgrelid = $1::regclass AND starts_with(p.proname, 'morhub_') ORDER BY 1",
    )?;
    let storage =
        query(&format!("SELECT relfilenode::int8, {NAMING} FROM pg_class WHERE oid = $1::regclass"))?;
    // A dump drops all tables before it loads any.
    let [state] = Native::columns(db.query("SELECT to_regclass('morhub_state')::int8")?.concat());
    let creation = state.integer().map(|id| Creation { own_tables: Digest::of(&id), is_older: false });
    let view = views::describe(db, &name, &mut columns)?;
    Ok(Some(Description {
        primary_key: unique
            .iter()
            .find(|(_, primary)| *primary)
            .map(|(names, _)| names.clone())
            .unwrap_or_default(),
        unique: unique.into_iter().map(|(names, _)| names).collect(),
        referrers: db.referrers(&name)?,
        aftermath: super::aftermath::aftermath(db, &name)?,
        watched_as: watched.into_iter().flatten().map(Native::into_text).collect(),
        blind: view.is_some() || triggers::is_blind(db, &name)?,
        triggers_made: Digest::of(&made),
        storage: Digest::of(&storage),
        creation,
        unfit: None,
        view,
        columns,
        name,
    }))
}

fn reference(row: Row) -> Reference {
    let [table, columns, to, on_delete, readable] = Native::columns(row);
    let on_delete = on_delete.into_text();
    let refuses = on_delete == "a" || on_delete == "r";
    Reference {
        table: table.into_text(),
        columns: list(columns),
        to: list(to),
        removes: on_delete == "c",
        acts: !refuses,
        hidden: !readable.is_true(),
        ..Reference::default()
    }
}

fn column(row: Row) -> Column {
    let [
        name,
        ordinal,
        sql_type,
        modifier,
        category,
        not_null,
        default,
        generated,
        sequence,
        may_skip,
        item_category,
        item_type,
    ] = Native::columns(row);
    let [category, item_category, item_type] = [category, item_category, item_type].map(Native::into_text);
    let mut column = Column {
        name: name.into_text(),
        ordinal: ordinal.integer().unwrap_or_default(),
        sql_type: sql_type.into_text(),
        not_null: not_null.is_true(),
        default: default.id_part().map(|sql| default_value(&sql)).unwrap_or_default(),
        generated: generated.is_true(),
        ..Column::default()
    };
    column.declared.clone_from(&column.sql_type);
    match sequence.id_part() {
        Some(sequence) if !may_skip.is_true() => {
            column.unwritable = Some(format!(
                "grant SELECT and UPDATE on the sequence {sequence}, so that it can skip what is written"
            ));
        }
        sequence => column.sequence = sequence,
    }
    // The modifier is the declared size plus a header of 4 bytes.
    let size = modifier.integer().and_then(|modifier| usize::try_from(modifier - 4).ok());
    let range = |bits: u32| Some(-(1_i128 << (bits - 1))..=(1 << (bits - 1)) - 1);
    match (column.sql_type.as_str(), category.as_str()) {
        ("smallint", _) => {
            column.class = Class::Number;
            column.range = range(16);
        }
        ("integer", _) => {
            column.class = Class::Number;
            column.range = range(32);
        }
        ("bigint", _) => {
            column.class = Class::Number;
            column.range = range(64);
        }
        ("bytea", _) => column.class = Class::Bytes,
        ("date" | "timestamp without time zone", _) => {
            column.class = Class::Time;
            column.spelling = Spelling::WITH_TIME;
        }
        ("timestamp with time zone", _) => {
            column.class = Class::Instant;
            column.spelling = Spelling::IN_UTC;
        }
        (_, "N") => column.class = Class::Number,
        (_, "S") => {
            column.class = Class::Text;
            column.max_chars = size;
        }
        _ => {}
    }
    // These two types cut what is too long, even in an assignment.
    match column.sql_type.as_str() {
        "\"char\"" => column.max_chars = Some(1),
        "name" => column.max_chars = Some(63),
        _ => {}
    }
    column.is_unbounded = matches!(column.class, Class::Time | Class::Instant);
    column.style = style(&column.sql_type, &category, &item_category);
    column.item = item(&item_category, &item_type);
    column
}

/// The categories are those of `pg_type`: arrays, composites, dates, geometry, ranges, timespans and so on.
fn style(sql_type: &str, category: &str, item_category: &str) -> Style {
    match (category, item_category) {
        ("C" | "R", _) | ("A", "A" | "C" | "D" | "R") => Style::Zoned,
        ("A", "B" | "E" | "S") => Style::Fixed,
        ("A" | "G" | "T", _) => Style::Styled,
        _ if ["real", "double precision", "money"].contains(&sql_type) => Style::Styled,
        _ => Style::Fixed,
    }
}

fn item(category: &str, sql_type: &str) -> Option<Item> {
    match (category, sql_type) {
        ("", _) => None,
        ("A" | "C", _) | (_, "json" | "jsonb") => Some(Item::Any),
        ("N", _) => Some(Item::Number),
        ("B", _) => Some(Item::Boolean),
        _ => Some(Item::Text),
    }
}

/// Reads a default as the catalogue prints it: `5`, `true`, `'new'::text`, `now()`.
fn default_value(sql: &str) -> DefaultValue {
    let quoted = sql.strip_prefix('\'').and_then(|rest| rest.rsplit_once("'::"));
    match (quoted, sql) {
        (Some((text, _)), _) if !text.replace("''", "").contains('\'') => {
            DefaultValue::Constant(Native::Text(text.replace("''", "'")))
        }
        (_, "true") => DefaultValue::Constant(Native::Integer(1)),
        (_, "false") => DefaultValue::Constant(Native::Integer(0)),
        _ if sql.starts_with("NULL::") => DefaultValue::None,
        _ if sql.parse::<f64>().is_ok() => DefaultValue::Constant(Native::number(sql)),
        _ => DefaultValue::Computed,
    }
}
