//! The key of a new row. MySQL has no `RETURNING` and tells only an AUTO_INCREMENT number, so any other default of a
//! key is worked out first, and inserted like a given value.

use super::MySql;
use crate::Result;
use crate::connectors::sql::{Execute, Fault, Role, Statement, Syntax, Verb, Writing};
use crate::mapping::{Class, Column, Native, Table};

/// Completes an insert, which gives `values` to the table's columns at `places`.
pub fn complete(
    db: &mut MySql,
    table: &Table,
    places: &mut Vec<usize>,
    values: &mut Vec<Native>,
) -> Result<()> {
    if db.can_return(Verb::Insert) {
        return Ok(());
    }
    for (place, column) in table.key().iter().enumerate() {
        if let Some(given) = places.iter().position(|other| *other == place) {
            values[given] = as_stored(column, std::mem::take(&mut values[given]));
        } else if let Some(value) = default(db, column)? {
            places.push(place);
            values.push(as_stored(column, value));
        }
    }
    Ok(())
}

/// `None` also for an expression that reads the row's other columns.
fn default(db: &mut MySql, column: &Column) -> Result<Option<Native>> {
    let Some(expression) = &column.default_sql else {
        // The catalogue shows bytes in a form of its own.
        return Ok(if column.class == Class::Bytes { None } else { column.default.constant() });
    };
    let sql = format!("SELECT {}", MySql::selected(&format!("({expression})"), column, Role::Key));
    match db.run(&Statement::from(sql)) {
        Ok(done) => Ok(done.rows.into_iter().flatten().next()),
        Err(Fault::Refused(_)) => Ok(None),
        Err(Fault::Error(error)) => Err(error),
    }
}

/// The row is looked for by this value, and BINARY pads what is too short.
fn as_stored(column: &Column, value: Native) -> Native {
    let mut bytes = match value {
        Native::Text(text) if column.class == Class::Bytes => text.into_bytes(),
        Native::Bytes(bytes) if column.class == Class::Bytes => bytes,
        other => return other,
    };
    bytes.resize(bytes.len().max(column.fixed_bytes().unwrap_or(0)), 0);
    Native::Bytes(bytes)
}

/// A default's SQL, from MySQL's catalogue, which escapes its quotes once more. It garbles other than ASCII, and what
/// any further backslash means depends on the SQL mode, so there is none then.
pub fn default_sql(shown: &str) -> Option<String> {
    Some(shown.replace(r"\'", "'")).filter(|sql| sql.is_ascii() && !sql.contains('\\'))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_default_is_worked_out_only_where_its_text_is_certain() {
        for (shown, expected) in [
            ("uuid_to_bin(uuid(),1)", Some("uuid_to_bin(uuid(),1)")),
            (r"concat(_utf8mb4\'t-\',uuid())", Some("concat(_utf8mb4't-',uuid())")),
            (r"concat(_utf8mb4\'it\\\'s\',uuid())", None),
            (r"concat(_utf8mb4\'Ã¥\',uuid())", None),
        ] {
            assert_eq!(super::default_sql(shown).as_deref(), expected);
        }
    }
}
