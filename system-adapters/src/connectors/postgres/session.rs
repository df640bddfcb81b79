//! The settings of morhub's connection, and what it must know of the database.

use super::undefined::Undefined;
use super::{Postgres, values};
use crate::Result;
use crate::connectors::sql::{Execute, Fault, Statement, Syntax, Transact};
use crate::error::STATEMENT_TIMEOUT;
use crate::mapping::Native;

/// The time zone is left alone, since the application's defaults and triggers depend on it.
/// - Locks are given up well before the server would look for a deadlock and perhaps end the application's side.
/// - A row that a policy hides would look deleted, so `row_security` makes that an error.
/// - morhub's tables grow faster than they are analysed, and a plan made for an empty one must not stay.
/// - A time limit goes on applying to writes to the application's tables, where it makes for smaller batches or one
///   row's problem. It is lifted for the rest, which it could only stop for good.
const SETTINGS: [&str; 12] = [
    "lock_timeout = '100ms'",
    "row_security = off",
    "enable_seqscan = off",
    "jit = off",
    "statement_timeout = 0",
    "idle_in_transaction_session_timeout = '60s'",
    "synchronous_commit = on",
    "client_min_messages = error",
    "standard_conforming_strings = on",
    "quote_all_identifiers = off",
    "array_nulls = on",
    "xmloption = content",
];

/// A server takes this name from the client's login. A pooler logs in by itself, and passes the name on with `SET`.
pub const NAME_AT_LOGIN: &str =
    "SELECT setting FROM pg_settings WHERE name = 'application_name' AND source = 'client'";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Encoding {
    #[default]
    Unicode,
    /// One such as LATIN1, which lacks most characters.
    Narrow,
    /// SQL_ASCII, which takes any bytes.
    Unknown,
}

/// How morhub reaches the server.
pub enum Route {
    /// The session is morhub's own, and keeps its settings and prepared statements.
    Direct,
    /// Each transaction may get another session, which then goes to another client. So nothing outlasts a transaction,
    /// and each begins with these statements.
    Pooled { settings: String },
}

#[derive(Default)]
pub struct Server {
    pub encoding: Encoding,
    pub undefined: Option<Undefined>,
    /// How long a write may take. It ends well before the connection would be given up.
    pub write_millis: i64,
}

/// Finds the route, and makes the settings. Until then the connection counts as pooled.
pub fn prepare(db: &mut Postgres, application_name: &str, schema: Option<&str>) -> Result<()> {
    let facts = format!(
        "SELECT current_setting('server_encoding'), setting, current_setting('transaction_timeout', true) IS NOT NULL,
            ({NAME_AT_LOGIN})
        FROM pg_settings WHERE name = 'statement_timeout'"
    );
    let [encoding, limit, has_transaction_limit, name_at_login] =
        Native::columns(db.query(facts)?.pop().unwrap_or_default());
    let encoding = match encoding.into_text().as_str() {
        "UTF8" => Encoding::Unicode,
        "SQL_ASCII" => Encoding::Unknown,
        _ => Encoding::Narrow,
    };
    let search_path = schema.map(|schema| format!("search_path = {}", Postgres::quote(schema)));
    let mut settings = [&SETTINGS[..], &values::STYLES].concat();
    settings.extend(search_path.as_deref());
    if has_transaction_limit.is_true() {
        settings.push("transaction_timeout = 0");
    }
    // Otherwise one value that is not UTF-8 would fail every query that meets it.
    if encoding == Encoding::Unknown {
        settings.push("client_encoding = SQL_ASCII");
    }
    let statements =
        |verb: &str| String::from_iter(settings.iter().map(|setting| format!("{verb} {setting};")));
    if name_at_login == Native::Text(application_name.to_owned()) {
        db.route = Route::Direct;
        db.script(&statements("SET"))?;
    } else {
        db.route = Route::Pooled { settings: statements("SET LOCAL") };
    }
    let longest = STATEMENT_TIMEOUT.as_millis() as i64 / 2;
    let write_millis = limit.integer().filter(|limit| (1..longest).contains(limit)).unwrap_or(longest);
    let undefined = if encoding == Encoding::Narrow { Undefined::find(db)? } else { None };
    db.server = Server { encoding, undefined, write_millis };
    Ok(())
}

/// Only the server knows its encoding's characters, and it tells by refusing one.
pub fn can_encode(db: &mut Postgres, character: char) -> Result<bool> {
    if let Some(known) = db.characters.get(&character) {
        return Ok(*known);
    }
    if db.in_transaction {
        db.open_savepoint()?;
    }
    let text = character.to_string();
    let is_known = match db.run(&Statement::with("SELECT $1", &[&text])) {
        Ok(done) => done.rows == [[Native::Text(text)]],
        Err(Fault::Refused(_)) => false,
        Err(Fault::Error(error)) => return Err(error),
    };
    if db.in_transaction {
        db.undo_savepoint()?;
    }
    db.characters.insert(character, is_known);
    Ok(is_known)
}
