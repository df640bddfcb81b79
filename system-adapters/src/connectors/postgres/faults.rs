//! What PostgreSQL's errors mean: a refusal of the rows, or trouble with the server.

use crate::Error;
use crate::connector::{Cause, Refusal};
use crate::connectors::sql::{Fault, server};
use tokio_postgres::error::{DbError, Severity};

/// Whether an error that elsewhere tells of trouble with the server is, in a write, about the rows: it passed the time
/// limit, or came from a function, which may raise any code. Extensions report bad values as internal errors.
fn is_about_rows(failure: &DbError) -> bool {
    let code = failure.code().code();
    failure.parsed_severity() == Some(Severity::Error)
        && (failure.where_().is_some() || code == "57014" || code == "XX000")
}

pub fn write_fault(error: tokio_postgres::Error) -> Fault {
    let is_about_rows = error.as_db_error().is_some_and(is_about_rows);
    match fault(error) {
        Fault::Error(error) if is_about_rows => {
            Fault::Refused(Refusal { cause: Cause::Other, message: error.to_string() })
        }
        other => other,
    }
}

pub fn fault(error: tokio_postgres::Error) -> Fault {
    let Some(failure) = error.as_db_error() else {
        return Error::Unavailable(format!(
            "the connection to PostgreSQL failed ({})",
            server::root_cause(&error)
        ))
        .into();
    };
    let code = failure.code().code();
    let mut message = failure.message().to_owned();
    if code == "42501" && message.starts_with("permission denied") {
        message += "; have the owner run what `morhub grants` prints, or else grant that by hand";
    }
    let cause = match code {
        "23505" | "23P01" => Cause::Unique,
        "23502" => Cause::Missing,
        "55P03" | "40P01" | "40001" => Cause::Locked,
        // The connection, a read-only server, resources, a shutdown, the system, the server's own faults.
        _ if ["08", "25", "53", "57", "58", "XX"].contains(&&code[..2]) => {
            return Error::Unavailable(message).into();
        }
        _ => Cause::Other,
    };
    Fault::Refused(Refusal { cause, message })
}
