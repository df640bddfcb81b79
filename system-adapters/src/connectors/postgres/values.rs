//! How values travel to and from PostgreSQL: as text that no setting of the server changes.

use super::undefined;
use crate::connectors::sql::{Param, Statement};
use crate::mapping::Native;
use std::borrow::Cow;
use tokio_postgres::types::private::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

/// The settings under which text is as on a server that nobody has configured. They hold in morhub's session, and in
/// those of its trigger functions that need them.
pub const STYLES: [&str; 4] =
    ["DateStyle = ISO", "IntervalStyle = postgres", "extra_float_digits = 3", "bytea_output = hex"];

type Failure = Box<dyn std::error::Error + Sync + Send>;

/// Text that need not be UTF-8, as in a database whose encoding is SQL_ASCII.
#[derive(Debug)]
pub struct Text<'t>(Cow<'t, [u8]>);

impl<'t> Text<'t> {
    pub fn of(value: &'t Native) -> Option<Self> {
        Some(Self(match value {
            Native::Text(text) => text.as_bytes().into(),
            Native::Garbled(bytes) => bytes.into(),
            Native::Bytes(bytes) => format!("\\x{}", hex::encode(bytes)).into_bytes().into(),
            other => other.id_part()?.into_bytes().into(),
        }))
    }

    pub fn into_owned(self) -> Text<'static> {
        Text(self.0.into_owned().into())
    }
}

impl ToSql for Text<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        out.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(sql_type: &Type) -> bool {
        <&str as ToSql>::accepts(sql_type)
    }

    to_sql_checked!();
}

impl<'t> FromSql<'t> for Text<'t> {
    fn from_sql(_: &Type, raw: &'t [u8]) -> Result<Self, Failure> {
        Ok(Self(raw.into()))
    }

    fn accepts(sql_type: &Type) -> bool {
        <&str as FromSql>::accepts(sql_type)
    }
}

/// `has_undefined` says that the database's encoding has bytes without a character. See [`undefined`].
pub fn params(statement: &Statement, has_undefined: bool) -> Vec<Box<dyn ToSql + Sync + '_>> {
    let text = |value| match value {
        &Native::Garbled(_) if has_undefined => Text::of(&undefined::sent(value)).map(Text::into_owned),
        _ => Text::of(value),
    };
    Vec::from_iter(statement.params.iter().map(|param| -> Box<dyn ToSql + Sync> {
        match param {
            Param::One(value) => Box::new(text(value)),
            Param::Many(values) => Box::new(Vec::from_iter(values.iter().map(text))),
        }
    }))
}

/// See [`params`] for `has_undefined`.
pub fn natives(row: &tokio_postgres::Row, has_undefined: bool) -> Result<Vec<Native>, tokio_postgres::Error> {
    let mut values = Vec::with_capacity(row.len());
    for at in 0..row.len() {
        let mut value = native(row, at)?;
        if has_undefined {
            undefined::received(&mut value);
        }
        values.push(value);
    }
    Ok(values)
}

fn native(row: &tokio_postgres::Row, at: usize) -> Result<Native, tokio_postgres::Error> {
    let value = match *row.columns()[at].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(at)?.map(Native::Integer),
        Type::INT4 => row.try_get::<_, Option<i32>>(at)?.map(|number| Native::Integer(number.into())),
        Type::BOOL => row.try_get::<_, Option<bool>>(at)?.map(|flag| Native::Integer(flag.into())),
        Type::FLOAT8 => row.try_get::<_, Option<f64>>(at)?.map(Native::Real),
        Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(at)?.map(Native::Bytes),
        _ => row.try_get::<_, Option<Text>>(at)?.map(|text| Native::text(&text.0)),
    };
    Ok(value.unwrap_or_default())
}
