//! The dialect of MySQL and MariaDB.

mod aftermath;
mod bundles;
mod connect;
mod describe;
mod fulltext;
mod instants;
mod keys;
mod locks;
mod sequences;
mod session;
mod syntax;
mod transactions;
mod triggers;
mod views;

use crate::connector::{Cause, Refusal};
use crate::connectors::sql::{Done, Execute, Fault, Param, Pieces, Statement, Syntax, server};
use crate::mapping::Native;
use crate::{Error, Result};
use mysql_async::consts::ColumnType;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};
use std::collections::HashSet;
use std::path::Path;
use tokio::runtime::Runtime;

/// What a packet needs besides its parameters.
const PACKET_OVERHEAD: usize = 1024;
/// From this size on, the driver sends each parameter in packets of its own.
const LONG_DATA_BYTES: usize = 16 << 20;
const BINARY_CHARSET: u16 = 63;

pub struct MySql {
    /// Always there; it is taken out only to be closed.
    connection: Option<Conn>,
    runtime: Runtime,
    server: session::Server,
    pieces: Pieces,
    /// The days since 1970 on which the session's clocks are known not to go back.
    plain_days: HashSet<i64>,
    /// This connection has the lock that keeps out a second copy of this adapter.
    is_alone: bool,
    /// How many savepoints are open. Each needs its own name, since a second one replaces the first.
    depth: usize,
    /// Savepoints need the precautions of [`fulltext`].
    has_fulltext: bool,
    /// The open transaction has taken those precautions.
    has_touched_fulltext: bool,
}

impl MySql {
    pub fn connect(url: &str, folder: &Path) -> Result<Self> {
        let (connection, runtime) = connect::connect(url, folder)?;
        let mut mysql = Self {
            connection: Some(connection),
            runtime,
            server: session::Server { max_packet: usize::MAX, ..Default::default() },
            pieces: Pieces::new(usize::MAX),
            plain_days: HashSet::new(),
            is_alone: false,
            depth: 0,
            has_fulltext: false,
            has_touched_fulltext: false,
        };
        mysql.server = session::prepare(&mut mysql)?;
        mysql.pieces = Pieces::new(mysql.server.max_packet / 2);
        Ok(mysql)
    }

    /// Runs `sql` in place of the statement's own.
    fn run_as(&mut self, sql: &str, statement: &Statement, max_bytes: usize) -> Result<Done, Fault> {
        self.check_size(statement)?;
        let Some(offset) = instants::offset_needed(self, statement)? else {
            return self.execute(sql, statement, max_bytes);
        };
        self.query(Statement::with("SET time_zone = ?", &[&offset]))?;
        let done = self.execute(sql, statement, max_bytes);
        if !matches!(done, Err(Fault::Error(Error::Silent))) {
            self.query(Statement::with("SET time_zone = ?", &[&self.server.time_zone]))?;
        }
        done
    }

    /// The server closes a connection that sends too much at once.
    fn check_size(&self, statement: &Statement) -> Result<(), Fault> {
        let sizes = statement.params.iter().map(|param| match param {
            Param::One(value) => value.size(),
            Param::Many(_) => 0,
        });
        let total: usize = sizes.clone().sum();
        let largest = if total > LONG_DATA_BYTES { sizes.max().unwrap_or(0) } else { total };
        if largest + PACKET_OVERHEAD <= self.server.max_packet {
            return Ok(());
        }
        let message =
            format!("it is larger than the server's max_allowed_packet of {} bytes", self.server.max_packet);
        Err(Fault::Refused(Refusal { cause: Cause::Other, message }))
    }

    fn execute(&mut self, sql: &str, statement: &Statement, max_bytes: usize) -> Result<Done, Fault> {
        let params = Vec::from_iter(statement.params.iter().map(value));
        self.with(async |connection| {
            let mut done = Done::default();
            let mut result = connection.exec_iter(sql, params).await?;
            while let Some(row) = result.next().await?
                && done.add(natives(row), max_bytes).is_continue()
            {}
            result.drop_result().await?;
            let number = connection.last_insert_id().map(|number| Native::number(&number.to_string()));
            Ok(Done { found: connection.affected_rows(), number, ..done })
        })
    }

    fn with<T>(&mut self, work: impl AsyncFnOnce(&mut Conn) -> mysql_async::Result<T>) -> Result<T, Fault> {
        let connection = self.connection.as_mut().ok_or(Error::Again)?;
        server::wait(&self.runtime, work(connection))?.map_err(fault)
    }
}

impl Drop for MySql {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            // The server rolls back and closes anyway.
            server::connect(&self.runtime, "", connection.disconnect()).ok();
        }
    }
}

impl Execute for MySql {
    fn run_within(&mut self, statement: &Statement, max_bytes: usize) -> Result<Done, Fault> {
        // With a timeout of 0, MariaDB rolls back the whole transaction when it skips a row. It still does not wait.
        if self.server.is_mariadb && statement.sql.ends_with(Self::LOCK) {
            return self.run_as(
                &format!("SET STATEMENT innodb_lock_wait_timeout = 1 FOR {}", statement.sql),
                statement,
                max_bytes,
            );
        }
        self.run_as(&statement.sql, statement, max_bytes)
    }

    fn run_write(&mut self, statement: &Statement) -> Result<Done, Fault> {
        match &self.server.write_time_limit {
            Some(limit) => self.run_as(
                &format!("SET STATEMENT max_statement_time = {limit} FOR {}", statement.sql),
                statement,
                usize::MAX,
            ),
            None => self.run(statement),
        }
    }

    fn script(&mut self, sql: &str) -> Result<(), Fault> {
        self.with(async |connection| connection.query_drop(sql).await)
    }

    fn pieces(&mut self) -> Option<&mut Pieces> {
        Some(&mut self.pieces)
    }
}

fn value(param: &Param) -> Value {
    match param {
        Param::One(Native::Null) | Param::Many(_) => Value::NULL,
        Param::One(Native::Integer(number)) => Value::Int(*number),
        Param::One(Native::Real(number)) => Value::Double(*number),
        Param::One(Native::Text(text)) => Value::Bytes(text.clone().into_bytes()),
        Param::One(Native::Bytes(bytes) | Native::Garbled(bytes)) => Value::Bytes(bytes.clone()),
    }
}

fn natives(row: mysql_async::Row) -> Vec<Native> {
    let columns = row.columns();
    let native = |(value, column): (Value, &mysql_async::Column)| match value {
        Value::NULL => Native::Null,
        Value::Int(number) => Native::Integer(number),
        Value::UInt(number) => {
            i64::try_from(number).map_or_else(|_| Native::Text(number.to_string()), Native::Integer)
        }
        // Through text, a float stays 0.1.
        Value::Float(number) => Native::Real(number.to_string().parse().unwrap_or_default()),
        Value::Double(number) => Native::Real(number),
        Value::Bytes(bytes)
            if column.character_set() == BINARY_CHARSET
                && column.column_type() != ColumnType::MYSQL_TYPE_NEWDECIMAL =>
        {
            Native::Bytes(bytes)
        }
        Value::Bytes(bytes) => {
            String::from_utf8(bytes).map_or_else(|error| Native::Garbled(error.into_bytes()), Native::Text)
        }
        time => Native::Text(time.as_sql(true).trim_matches('\'').to_owned()),
    };
    row.unwrap().into_iter().zip(columns.iter()).map(native).collect()
}

fn fault(error: mysql_async::Error) -> Fault {
    let mysql_async::Error::Server(failure) = error else {
        return Error::Unavailable(format!(
            "the connection to MySQL failed ({})",
            server::root_cause(&error)
        ))
        .into();
    };
    // A trigger may signal any error number. The server's own errors of these kinds have other states.
    let is_signalled = !["HY", "08", "40", "70", "23"].iter().any(|class| failure.state.starts_with(class));
    let cause = match failure.code {
        _ if is_signalled => Cause::Other,
        1062 | 1586 => Cause::Unique,
        1048 | 1364 => Cause::Missing,
        1205 | 3572 => Cause::Locked,
        // A deadlock has rolled back the whole transaction.
        1213 => return Error::Again.into(),
        // A full disk, a failed engine, no memory, a shutdown, a killed query or connection, a read-only server.
        1021 | 1030 | 1037 | 1041 | 1053 | 1114 | 1290 | 1317 | 1665 | 1836 | 1927 => {
            return Error::Unavailable(failure.message).into();
        }
        _ => Cause::Other,
    };
    Fault::Refused(Refusal { cause, message: failure.message })
}
