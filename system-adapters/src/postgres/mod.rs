//! The dialect of PostgreSQL. Values travel as text, which every type can be cast from and to.

mod aftermath;
mod describe;
mod triggers;

use crate::connector::{Cause, Change, Description, Reference, Refusal, Shelf};
use crate::mapping::{Class, Column, Table};
use crate::native::Native;
use crate::sql::server::{self, Tls};
use crate::sql::{Dialect, Done, Fault, Param, Removals, Statement, Types, joined};
use crate::{Error, Result};
use morhub_schemas::{Digest, Kind, RecordId};
use std::collections::HashMap;
use std::path::Path;
use tokio::runtime::Runtime;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config};

/// The time zone is left alone, since the application's defaults and triggers depend on it.
/// - Locks are given up well before the server would look for a deadlock and perhaps end the application's side.
/// - A row that a policy hides would look deleted, so `row_security` makes that an error.
/// - morhub's tables grow faster than they are analysed, and a plan made for an empty one must not stay.
const SETTINGS: &str = "SET lock_timeout = '100ms'; SET DateStyle = ISO; SET extra_float_digits = 3; SET row_security = off;
    SET standard_conforming_strings = on; SET enable_seqscan = off; SET jit = off; SET client_min_messages = error; SET synchronous_commit = on;
    SET idle_in_transaction_session_timeout = '60s'";
const VACUUM_AFTER: usize = 20_000;
const MAX_PREPARED: usize = 500;

pub struct Postgres {
    client: Client,
    prepared: HashMap<String, tokio_postgres::Statement>,
    runtime: Runtime,
    in_transaction: bool,
    /// How many entries have left the change log since it was last vacuumed, and whether it is empty now.
    taken: (usize, bool),
}

/// A connection, which is driven by its own runtime.
pub fn connect(url: &str, folder: &Path) -> Result<(Client, Runtime)> {
    let (tls, url) = Tls::take(url, folder)?;
    let mut config: Config = url.parse().map_err(|error| Error::Url(server::root_cause(&error)))?;
    let hosts = config
        .get_hosts()
        .iter()
        .map(|host| if let Host::Tcp(name) = host { name.clone() } else { "localhost".to_owned() });
    let hosts = Vec::from_iter(hosts.chain(config.get_hostaddrs().iter().map(ToString::to_string)));
    let roots = tls.roots(hosts.iter().map(String::as_str))?;
    config.ssl_mode(if roots.is_some() { SslMode::Require } else { SslMode::Disable });
    if config.get_application_name().is_none() {
        config.application_name("morhub");
    }
    let mut trusted = rustls::RootCertStore::empty();
    trusted.add_parsable_certificates(roots.unwrap_or_default());
    let runtime = server::runtime()?;
    let tls = rustls::ClientConfig::builder_with_provider(server::crypto().into())
        .with_safe_default_protocol_versions();
    let tls = tls
        .map_err(|error| Error::Unavailable(error.to_string()))?
        .with_root_certificates(trusted)
        .with_no_client_auth();
    let connector = tokio_postgres_rustls::MakeRustlsConnect::new(tls);
    let address =
        format!("PostgreSQL at {}:{}", hosts.join(","), config.get_ports().first().unwrap_or(&5432));
    let (client, connection) = server::connect(&runtime, &address, config.connect(connector))?;
    runtime.spawn(connection);
    Ok((client, runtime))
}

impl Postgres {
    pub fn connect(url: &str, folder: &Path) -> Result<Self> {
        let (client, runtime) = connect(url, folder)?;
        let mut postgres =
            Self { client, prepared: HashMap::new(), runtime, in_transaction: false, taken: (0, false) };
        postgres.script(SETTINGS)?;
        Ok(postgres)
    }

    fn prepare(&mut self, statement: &Statement) -> Result<tokio_postgres::Statement, Fault> {
        if let Some(prepared) = self.prepared.get(&statement.sql) {
            return Ok(prepared.clone());
        }
        if self.prepared.len() >= MAX_PREPARED {
            self.prepared.clear();
        }
        let types = Vec::from_iter(
            statement
                .params
                .iter()
                .map(|param| if matches!(param, Param::One(_)) { Type::TEXT } else { Type::TEXT_ARRAY }),
        );
        let prepared =
            server::wait(&self.runtime, self.client.prepare_typed(&statement.sql, &types))?.map_err(fault)?;
        self.prepared.insert(statement.sql.clone(), prepared.clone());
        Ok(prepared)
    }
}

impl Dialect for Postgres {
    const LOCK: &str = "FOR NO KEY UPDATE SKIP LOCKED";
    const LOCK_FOR_DELETE: Option<&str> = Some("FOR UPDATE SKIP LOCKED");
    const WATCHES_HIDDEN: bool = true;
    const ARRAYS: bool = true;
    const SNAPSHOT: &[&str] = &["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"];
    const OVERRIDING: &str = "OVERRIDING SYSTEM VALUE";
    const TYPES: Types = Types {
        name: "text COLLATE \"C\"",
        tag: "text COLLATE \"C\"",
        text: "text",
        serial: "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        now: "(date_part('epoch', clock_timestamp()) * 1000)::int8",
        options: "",
    };

    fn run(&mut self, statement: &Statement) -> Result<Done, Fault> {
        let prepared = self.prepare(statement)?;
        let params = Vec::from_iter(statement.params.iter().map(|param| -> Box<dyn ToSql + Sync> {
            match param {
                Param::One(value) => Box::new(text(value)),
                Param::Many(values) => Box::new(Vec::from_iter(values.iter().map(text))),
            }
        }));
        let params = Vec::from_iter(params.iter().map(Box::as_ref));
        let rows = server::wait(&self.runtime, self.client.query(&prepared, &params))?.map_err(fault)?;
        let rows = rows.iter().map(|row| (0..row.len()).map(|at| native(row, at)).collect());
        Ok(Done { rows: rows.collect::<Result<_, _>>().map_err(fault)?, ..Done::default() })
    }

    fn script(&mut self, sql: &str) -> Result<(), Fault> {
        server::wait(&self.runtime, self.client.batch_execute(sql))?.map_err(fault)
    }

    /// A deferred constraint would fail the commit, and all other rows with it. The lock keeps out a second copy
    /// of this adapter.
    fn begin(&mut self) -> Result<()> {
        self.in_transaction = true;
        Ok(self.script(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE;
            SELECT pg_advisory_xact_lock(hashtext('morhub adapter'), hashtext(current_schema()))",
        )?)
    }

    fn end(&mut self, commit: bool) -> Result<()> {
        if std::mem::take(&mut self.in_transaction) {
            self.script(if commit { "COMMIT" } else { "ROLLBACK" })?;
        }
        // Until then, every look at the log wades through the dead entries. If this fails, autovacuum gets to it.
        if commit && matches!(self.taken, (VACUUM_AFTER.., true)) {
            self.taken.0 = 0;
            self.script("VACUUM (SKIP_LOCKED, TRUNCATE false) morhub_log").ok();
        }
        Ok(())
    }

    /// A shadow is rewritten with every edit, which costs far less where there is room on its page. A parcel is
    /// gone too soon to be worth compressing.
    fn tuning(shelf: Shelf) -> Option<&'static str> {
        match shelf {
            Shelf::Shadows => Some("ALTER TABLE morhub_shadows SET (fillfactor = 50)"),
            Shelf::Outbox => Some("ALTER TABLE morhub_outbox ALTER body SET STORAGE EXTERNAL"),
            _ => None,
        }
    }

    fn before_write(&mut self, unlogged: Option<&Table>) -> Result<()> {
        let type_name = unlogged.map_or("", |table| &table.type_name);
        Ok(self.script(&format!("SAVEPOINT morhub; SET LOCAL morhub.writing = '{type_name}'"))?)
    }

    fn table_names(&mut self) -> Result<Vec<String>> {
        describe::table_names(self)
    }

    fn describe(&mut self, table: &str) -> Result<Option<Description>> {
        // A statement prepared for another shape of a table would fail.
        self.prepared.clear();
        describe::describe(self, table)
    }

    fn referrers(&mut self, table: &str) -> Result<Vec<Reference>> {
        describe::referrers(self, table)
    }

    fn removals(&mut self, table: &Table) -> Result<Removals> {
        aftermath::removals(self, table)
    }

    fn schema_version(&mut self, tables: &[Table]) -> Result<Digest> {
        describe::schema_version(self, tables)
    }

    fn triggers(&mut self, tables: &[Table], spared: &[String]) -> Result<(Vec<bool>, Vec<String>)> {
        triggers::plan(self, tables, spared)
    }

    fn changes(&mut self, limit: usize, keep: bool) -> Result<Vec<Change>> {
        let changes = triggers::changes(self, limit, keep)?;
        self.taken = (self.taken.0 + changes.len(), changes.len() < limit);
        Ok(changes)
    }

    fn missing_rights(&mut self, table: Option<&str>, rights: &[&str]) -> Result<Vec<String>> {
        let mut missing = Vec::new();
        for right in rights {
            let statement = match table {
                Some(table) => Statement::with("SELECT has_table_privilege($1, $2)", &[table, right]),
                None => Statement::with("SELECT has_schema_privilege(current_schema(), $1)", &[right]),
            };
            missing.extend(
                (!self.query(statement)?.iter().flatten().any(Native::is_true)).then(|| (*right).to_owned()),
            );
        }
        let sequences = "SELECT 'USAGE of ' || s FROM pg_attribute, pg_get_serial_sequence($1, attname) s
            WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped AND attidentity = ''
            AND NOT has_sequence_privilege(s, 'USAGE, UPDATE')";
        if let Some(table) = table.filter(|_| rights.contains(&"INSERT")) {
            missing.extend(
                self.query(Statement::with(sequences, &[table]))?
                    .into_iter()
                    .flatten()
                    .map(Native::into_text),
            );
        }
        Ok(missing)
    }

    /// Names come from `regclass`, which quotes and qualifies them as needed.
    fn table(&self, name: &str) -> String {
        name.to_owned()
    }

    fn mark(n: usize) -> String {
        format!("${n}")
    }

    fn selected(value: &str, column: &Column, key: bool) -> String {
        match column.sql_type.as_str() {
            _ if key && matches!(column.class, Class::Time | Class::Instant) => {
                triggers::key_text(value, column)
            }
            "smallint" | "integer" | "bigint" => format!("{value}::int8"),
            "boolean" => format!("{value}::int4::int8"),
            // Through text, a real stays 0.1.
            "real" | "double precision" if !key => format!("{value}::text::float8"),
            "money" => format!("{value}::numeric::text"),
            "bytea" => format!("{value}::bytea"),
            _ => format!("{value}::text"),
        }
    }

    /// The type has no length: a cast would cut what an assignment refuses.
    fn typed(mark: &str, column: &Column, _stored: bool) -> String {
        let mark = if column.sql_type == "money" { format!("{mark}::numeric") } else { mark.to_owned() };
        format!("CAST({mark} AS {})", column.sql_type)
    }

    /// Text that the type cannot hold would fail the whole statement.
    fn candidates(column: &Column, part: String) -> Vec<Native> {
        let possible = match (column.class, &column.range) {
            (Class::Bytes, _) => return Vec::from_iter(hex::decode(part).map(Native::Bytes)),
            (_, Some(range)) => part.parse().is_ok_and(|number| range.contains(&number)),
            (Class::Number, _) => Kind::Decimal.canonical(part.clone().into()).is_ok(),
            _ if column.sql_type == "uuid" => part.parse::<RecordId>().is_ok(),
            _ => !part.contains('\0'),
        };
        Vec::from_iter(possible.then_some(Native::Text(part)))
    }

    fn skip_numbers(&mut self, table: &Table, column: &Column) -> Result<()> {
        let Some(sequence) = &column.sequence else { return Ok(()) };
        let sql = format!(
            "SELECT setval($1::regclass, top) FROM (SELECT max({})::int8 AS top FROM {}) t, {sequence} s
             WHERE top > s.last_value OR top = s.last_value AND NOT s.is_called",
            Self::quote(&column.name),
            table.name
        );
        self.query(Statement::with(sql, &[sequence])).map(drop)
    }

    fn one_of(statement: &mut Statement, value: &str, column: &Column, list: Vec<Native>) -> String {
        if column.sql_type.ends_with("[]") {
            let marks = list.into_iter().map(|item| Self::typed(&Self::bind(statement, item), column, false));
            return format!("{value} IN ({})", joined(marks, ", "));
        }
        format!("{value} = ANY(CAST({} AS {}[]))", Self::bind(statement, Param::Many(list)), column.sql_type)
    }
}

fn text(value: &Native) -> Option<std::borrow::Cow<'_, str>> {
    match value {
        Native::Text(text) => Some(text.into()),
        Native::Bytes(bytes) | Native::Garbled(bytes) => Some(format!("\\x{}", hex::encode(bytes)).into()),
        other => other.id_part().map(Into::into),
    }
}

fn native(row: &tokio_postgres::Row, at: usize) -> Result<Native, tokio_postgres::Error> {
    let value = match *row.columns()[at].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(at)?.map(Native::Integer),
        Type::INT4 => row.try_get::<_, Option<i32>>(at)?.map(|number| Native::Integer(number.into())),
        Type::BOOL => row.try_get::<_, Option<bool>>(at)?.map(|flag| Native::Integer(flag.into())),
        Type::FLOAT8 => row.try_get::<_, Option<f64>>(at)?.map(Native::Real),
        Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(at)?.map(Native::Bytes),
        _ => row.try_get::<_, Option<String>>(at)?.map(Native::Text),
    };
    Ok(value.unwrap_or_default())
}

fn fault(error: tokio_postgres::Error) -> Fault {
    let Some(failure) = error.as_db_error() else {
        return Error::Unavailable(format!(
            "the connection to PostgreSQL failed ({})",
            server::root_cause(&error)
        ))
        .into();
    };
    let (code, message) = (failure.code().code(), failure.message().to_owned());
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
