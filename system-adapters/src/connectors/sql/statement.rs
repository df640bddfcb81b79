//! A statement with its parameters, and what comes of running it.

use crate::Error;
use crate::connector::{Cause, Refusal};
use crate::mapping::{Native, Row};
use serde::Serialize;
use std::ops::ControlFlow;

#[derive(Default, Serialize)]
pub struct Statement {
    pub sql: String,
    pub params: Vec<Param>,
}

#[derive(Serialize)]
pub enum Param {
    One(Native),
    /// Only where [`super::Syntax::ARRAYS`].
    Many(Vec<Native>),
}

#[derive(Default)]
pub struct Done {
    pub rows: Vec<Row>,
    /// About how many bytes those take.
    pub bytes: usize,
    /// There were more, for which there was no room.
    pub is_cut: bool,
    /// For a write that cannot return rows: how many it found, and the number that it gave a new one.
    pub found: u64,
    pub number: Option<Native>,
}

impl Done {
    /// Takes the next row, unless those before it are already past `max_bytes`. So one row is never too large.
    pub fn add(&mut self, row: Row, max_bytes: usize) -> ControlFlow<()> {
        if self.bytes > max_bytes {
            self.is_cut = true;
            return ControlFlow::Break(());
        }
        self.bytes += row.iter().map(Native::size).sum::<usize>();
        self.rows.push(row);
        ControlFlow::Continue(())
    }
}

pub enum Fault {
    /// About this statement.
    Refused(Refusal),
    /// About the database.
    Error(Error),
}

impl Statement {
    pub fn with(sql: impl Into<String>, params: &[&str]) -> Self {
        Self { sql: sql.into(), params: params.iter().map(|text| Param::from(text.to_string())).collect() }
    }

    /// About how many bytes its parameters take.
    pub fn size(&self) -> usize {
        let size = |param: &Param| match param {
            Param::One(value) => value.size(),
            Param::Many(values) => values.iter().map(Native::size).sum(),
        };
        self.params.iter().map(size).sum()
    }
}

impl From<String> for Statement {
    fn from(sql: String) -> Self {
        Self { sql, params: Vec::new() }
    }
}

impl From<&str> for Statement {
    fn from(sql: &str) -> Self {
        sql.to_owned().into()
    }
}

impl From<Native> for Param {
    fn from(value: Native) -> Self {
        Self::One(value)
    }
}

impl From<String> for Param {
    fn from(text: String) -> Self {
        Self::One(Native::Text(text))
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(Refusal { cause: Cause::Locked, .. }) => Self::Busy,
            Fault::Refused(refusal) => Self::Unavailable(refusal.message),
            Fault::Error(error) => error,
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}
