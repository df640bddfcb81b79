//! How PostgreSQL spells SQL.

use super::{Postgres, undefined};
use crate::connector::StateTable;
use crate::connectors::sql::{Param, Purpose, Role, Statement, Syntax, Types, entries, in_list};
use crate::mapping::{Class, Column, Native, Style};
use morhub_schemas::{Kind, RecordId};

impl Syntax for Postgres {
    const LOCK: &str = "FOR NO KEY UPDATE SKIP LOCKED";
    const LOCK_FOR_DELETE: Option<&str> = Some("FOR UPDATE SKIP LOCKED");
    const ARRAYS: bool = true;
    const OVERRIDING: &str = "OVERRIDING SYSTEM VALUE";
    const TYPES: Types = Types {
        name: "text COLLATE \"C\"",
        tag: "text COLLATE \"C\"",
        text: "text",
        serial: "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        now: "(date_part('epoch', clock_timestamp()) * 1000)::int8",
        options: "",
    };

    /// Names come from `regclass`, which quotes and qualifies them as needed.
    fn table(&self, name: &str) -> String {
        name.to_owned()
    }

    fn mark(n: usize) -> String {
        format!("${n}")
    }

    /// A journal's segments are compressed already, and a change batch is gone too soon for that to pay.
    fn tuning(table: StateTable) -> Option<String> {
        if table != StateTable::Outbox && !entries::is_journal::<Self>(table) {
            return None;
        }
        Some(format!("ALTER TABLE {} ALTER body SET STORAGE EXTERNAL, RESET (fillfactor)", table.name()))
    }

    fn selected(value: &str, column: &Column, role: Role) -> String {
        let selected = match column.sql_type.as_str() {
            _ if role == Role::Key && matches!(column.class, Class::Time | Class::Instant) => {
                key_text(value, column)
            }
            "money[]" if column.list_of.is_some() => format!("to_jsonb({value}::numeric[])::text"),
            _ if column.list_of.is_some() => format!("to_jsonb({value})::text"),
            "smallint" | "integer" | "bigint" => format!("{value}::int8"),
            "boolean" => format!("{value}::int4::int8"),
            // Through text, a real stays 0.1.
            "real" | "double precision" if role == Role::Value => format!("{value}::text::float8"),
            "money" => format!("{value}::numeric::text"),
            "bytea" => format!("{value}::bytea"),
            _ => format!("{value}::text"),
        };
        if column.style == Style::Zoned { in_utc(&selected) } else { selected }
    }

    fn sendable(&self, selected: String) -> String {
        match &self.server.undefined {
            Some(undefined) if selected.ends_with("::text") => undefined.selected(&selected),
            _ => selected,
        }
    }

    fn is_unsendable(&self, selected: &str) -> Option<String> {
        match &self.server.undefined {
            Some(undefined) if selected.ends_with("::text") => Some(undefined.is_in(selected)),
            _ => None,
        }
    }

    fn garbled(&self, mark: String) -> String {
        if self.server.undefined.is_some() { undefined::stored(&mark) } else { mark }
    }

    /// The type has no length: a cast would cut what an assignment refuses.
    fn typed(mark: &str, column: &Column, purpose: Purpose) -> String {
        let sql_type = &column.sql_type;
        // As a number, money means the same in every locale.
        let list_type = if sql_type == "money[]" { "numeric[]" } else { sql_type };
        let value = match column.list_of {
            Some(_) => format!(
                "(SELECT list FROM jsonb_to_record(jsonb_build_object('list', {mark}::jsonb)) AS r (list {list_type}))"
            ),
            None if sql_type == "money" => format!("{mark}::numeric"),
            None => mark.to_owned(),
        };
        if purpose == Purpose::Store && column.style == Style::Zoned {
            return format!("CAST({} AS {sql_type})", in_utc(&format!("CAST({value} AS {sql_type})::text")));
        }
        format!("CAST({value} AS {sql_type})")
    }

    /// Text that the type cannot hold would fail the whole statement.
    fn candidates(column: &Column, part: String) -> Vec<Native> {
        if column.is_unencoded
            && let Ok(bytes) = hex::decode(&part)
            && str::from_utf8(&bytes).is_err()
            && !bytes.contains(&0)
        {
            return vec![Native::Garbled(bytes), Native::Text(part)];
        }
        let possible = match (column.class, &column.range) {
            (Class::Bytes, _) => return Vec::from_iter(hex::decode(part).map(Native::Bytes)),
            (_, Some(range)) => part.parse().is_ok_and(|number| range.contains(&number)),
            (Class::Number, _) => Kind::Decimal.canonical(part.clone().into()).is_ok(),
            _ if column.sql_type == "uuid" => part.parse::<RecordId>().is_ok(),
            _ => !part.contains('\0'),
        };
        Vec::from_iter(possible.then_some(Native::Text(part)))
    }

    fn one_of(statement: &mut Statement, value: &str, column: &Column, list: Vec<Native>) -> String {
        if column.sql_type.ends_with("[]") || column.sql_type == "money" {
            return in_list::<Self>(statement, value, column, list);
        }
        format!("{value} = ANY(CAST({} AS {}[]))", Self::bind(statement, Param::Many(list)), column.sql_type)
    }
}

/// Works out an expression of type text in UTC. The session keeps its own zone for everything else, since the
/// application's defaults and triggers depend on it. An array's items are worked out in order, and NULL resets.
fn in_utc(text: &str) -> String {
    format!("(ARRAY[set_config('TimeZone', 'UTC', true), {text}, set_config('TimeZone', NULL, true)])[2]")
}

/// A key as a trigger logs it.
pub fn key_text(value: &str, column: &Column) -> String {
    match column.class {
        Class::Bytes => format!("encode({value}, 'hex')"),
        Class::Time => format!("(to_jsonb({value}) #>> '{{}}')"),
        Class::Instant => format!("((to_jsonb({value} AT TIME ZONE 'UTC') #>> '{{}}') || 'Z')"),
        _ if column.sql_type == "boolean" => format!("{value}::int4::text"),
        _ if column.sql_type == "money" => format!("{value}::numeric::text"),
        _ => format!("{value}::text"),
    }
}
