//! How MySQL and MariaDB spell SQL.

use super::{MySql, instants};
use crate::connectors::sql::{Purpose, Role, Syntax, Types, joined};
use crate::mapping::{Class, Column, Native};
use morhub_schemas::Kind;

impl Syntax for MySql {
    const LOCK: &str = "FOR UPDATE SKIP LOCKED";
    const JOIN: &str = "STRAIGHT_JOIN";
    const ROW_RANGES: bool = false;
    const TEXT: &str = "CHAR";
    const OR_REPLACE: &str = "ON DUPLICATE KEY UPDATE tag = VALUES(tag), body = VALUES(body)";
    const NO_VALUES: &str = "() VALUES ()";
    const MAX_NAME_BYTES: Option<usize> = Some(2900);
    const TYPES: Types = Types {
        name: "VARBINARY(2900)",
        tag: "VARBINARY(150)",
        text: "LONGTEXT",
        serial: "BIGINT AUTO_INCREMENT PRIMARY KEY",
        now: "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000",
        options: "ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = utf8mb4",
    };

    fn quote(name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    /// Only a referring table in another database has a dot in its name.
    fn table(&self, name: &str) -> String {
        joined(name.splitn(2, '.').map(Self::quote), ".")
    }

    fn selected(value: &str, column: &Column, _role: Role) -> String {
        match column.class {
            // The session's zone may repeat an hour, so this goes by the stored number.
            Class::Instant => format!(
                "IF(UNIX_TIMESTAMP({value}) > 0, CONCAT(CAST('1970-01-01' AS DATETIME(6)) + INTERVAL UNIX_TIMESTAMP({value}) * 1000000 MICROSECOND, 'Z'), \
                 CAST({value} AS CHAR))"
            ),
            Class::Time | Class::Other => format!("CAST({value} AS CHAR)"),
            // This drops ZEROFILL's padding, and makes bits a number.
            Class::Number if column.range.is_some() => format!("({value} + 0)"),
            _ => value.to_owned(),
        }
    }

    /// An enum sorts by its members' places, but compares as text.
    fn sorted(value: &str, column: &Column) -> String {
        if matches!(column.sql_type.as_str(), "enum" | "set") {
            format!("CAST({value} AS CHAR)")
        } else {
            value.to_owned()
        }
    }

    fn typed(mark: &str, column: &Column, purpose: Purpose) -> String {
        match column.class {
            Class::Instant => instants::localised(mark),
            // Compared with text, a number would be rounded to a float.
            Class::Number if column.sql_type == "decimal" && purpose == Purpose::Compare => {
                format!("CAST({mark} AS DECIMAL(65, 30))")
            }
            // The largest numbers travel as text, which a column of bits would take for its bytes.
            // Without CONCAT, MySQL finds no row by such a number.
            Class::Number if column.range.as_ref().is_some_and(|range| *range.end() > i64::MAX.into()) => {
                format!("CAST(CONCAT({mark}, '') AS UNSIGNED)")
            }
            // A number would pick a member by its place. A cast would bring a collation that may clash.
            Class::Other => format!("CONCAT({mark}, '')"),
            _ => mark.to_owned(),
        }
    }

    fn candidates(column: &Column, part: String) -> Vec<Native> {
        Vec::from_iter(match column.class {
            Class::Bytes => hex::decode(part).map(Native::Bytes).ok(),
            Class::Number => Kind::Decimal
                .canonical(part.clone().into())
                .ok()
                .map(|_| part.parse().map_or(Native::Text(part), Native::Integer)),
            _ => Some(Native::Text(part)),
        })
    }
}
