//! The least rights that a system's adapter needs in its database, as SQL for whoever administers that.
//! It is made from the map alone, since a user without rights may not even be able to connect.

use crate::Result;
use crate::connector::StateTable;
use crate::connectors::postgres::{sequences, views};
use crate::connectors::sql::login::Login;
use crate::connectors::sql::{joined, staging};
use morhub_schemas::config::{Capture, Lookup, Map, OnDelete, Source, System};

pub fn grants(url: &str, system: &System) -> Result<Vec<String>> {
    Ok(match Login::of(url)? {
        Some(Login::Postgres { user, schema }) => for_postgres(&user, schema.as_deref(), system),
        Some(Login::MySql { user, database }) => for_mysql(&user, &database, system),
        None => Vec::new(),
    })
}

/// What a map does with one of its tables.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// It is the map's own.
    Mapped,
    /// Its rows belong to the map's records.
    Owned,
    /// It is a lookup that gets new rows.
    Extended,
    Read,
}

impl Access {
    pub fn rights(self, map: &Map) -> Vec<&'static str> {
        let mut rights = vec!["SELECT"];
        let deletes = matches!(map.on_delete, OnDelete::Delete) || map.capture == Capture::Staging;
        match self {
            _ if !map.mode.subscribes() => {}
            Self::Mapped if !deletes => rights.extend(["INSERT", "UPDATE"]),
            Self::Mapped | Self::Owned => rights.extend(["INSERT", "UPDATE", "DELETE"]),
            Self::Extended => rights.push("INSERT"),
            Self::Read => {}
        }
        if !matches!(map.capture, Capture::Poll(_)) {
            rights.push("TRIGGER");
        }
        rights
    }
}

/// One table of a map.
struct Use<'m> {
    map: &'m Map,
    table: &'m str,
    access: Access,
    /// The columns that morhub gives values.
    written: Vec<&'m str>,
}

fn uses(system: &System) -> Vec<Use<'_>> {
    let mut uses = Vec::new();
    for map in system.maps.values() {
        let fields = map.fields.values().filter(|field| field.mode.subscribes());
        let columns = Vec::from_iter(fields.flat_map(|field| match &field.source {
            Source::Column(column) => vec![column],
            Source::Computed { write, .. } => write.keys().collect(),
        }));
        let own = columns.iter().copied().filter(|column| map.joined(column).is_none());
        let written = own.chain(map.insert.keys()).map(String::as_str).collect();
        uses.push(Use { map, table: &map.table, access: Access::Mapped, written });
        for (name, join) in &map.joins {
            let access = match join.lookup {
                Some(Lookup::Create) => Access::Extended,
                _ if map.is_shared(name) || map.only_reads(name) => Access::Read,
                _ => Access::Owned,
            };
            let own =
                columns.iter().filter_map(|column| map.joined(column)).filter(|(other, _)| other == name);
            let written =
                own.map(|(_, column)| column).chain(join.insert.keys().map(String::as_str)).collect();
            uses.push(Use { map, table: &join.table, access, written });
        }
    }
    uses
}

fn quoted(text: &str, mark: char) -> String {
    format!("{mark}{}{mark}", text.replace(mark, &format!("{mark}{mark}")))
}

fn for_postgres(user: &str, schema: Option<&str>, system: &System) -> Vec<String> {
    let user = quoted(user, '"');
    let mut statements = vec![format!(
        "GRANT USAGE, CREATE ON SCHEMA {} TO {user};",
        schema.map_or("public".to_owned(), |name| quoted(name, '"'))
    )];
    for Use { map, table, access, written } in uses(system) {
        let mut parts = Vec::from_iter(table.splitn(2, '.').map(|part| quoted(part.trim_matches('"'), '"')));
        match (&parts[..], schema) {
            ([schema, _], _) => statements.push(format!("GRANT USAGE ON SCHEMA {schema} TO {user};")),
            (_, Some(schema)) => parts.insert(0, quoted(schema, '"')),
            _ => {}
        }
        let table = parts.join(".");
        statements.push(format!("GRANT {} ON {table} TO {user};", access.rights(map).join(", ")));
        let written = joined(written.iter().map(|column| quoted(&column.to_lowercase(), '\'')), ", ");
        let table = quoted(&table, '\'');
        let user = quoted(&user, '\'');
        if !matches!(map.capture, Capture::Poll(_)) {
            statements.push(for_triggers(&table, &user));
        }
        if map.mode.subscribes() && access != Access::Read {
            statements.push(for_sequences(&table, &written, &user));
            let drawn = sequences::drawn_on("used.oid");
            let script =
                include_str!("postgres/trigger_rights.sql").trim_end().replace("{sequences}", &drawn);
            let script = script.replace("{written}", &views::with_those_beneath("names[1]::regclass"));
            statements.push(script.replace("{names}", &format!("{table}, {user}")));
        }
    }
    statements
}

/// Only the database knows which columns have a sequence. One whose column is among the `written` must be moved on.
/// An insert into a view draws on those of the table beneath it. All names are literals.
fn for_sequences(table: &str, written: &str, user: &str) -> String {
    format!(
        "DO $morhub$ DECLARE drawn record; BEGIN
  FOR drawn IN {}
  LOOP
    EXECUTE format('GRANT %s ON SEQUENCE %s TO %s', CASE WHEN lower(drawn.attname) = ANY (ARRAY[{written}]::text[])
      THEN 'USAGE, SELECT, UPDATE' ELSE 'USAGE' END, drawn.sequence, {user});
  END LOOP;
END $morhub$;",
        sequences::drawn_on(&format!("ANY ({})", views::with_those_beneath(&format!("{table}::regclass"))))
    )
}

/// Lets morhub put triggers on the tables that inherit from a mapped one. And has its triggers fire in a session that
/// acts as a replica too, which only the table's owner can do, and only once they are there. Both names are literals.
fn for_triggers(table: &str, user: &str) -> String {
    format!(
        "-- Run this again after morhub's first start, so that its triggers also see replicated writes.
DO $morhub$ DECLARE member regclass; own name; BEGIN
  FOR member IN WITH RECURSIVE family (oid) AS (SELECT {table}::regclass::oid
    UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid) SELECT oid FROM family
  LOOP
    EXECUTE format('GRANT TRIGGER ON %s TO %s', member, {user});
    FOR own IN SELECT tgname FROM pg_trigger WHERE tgrelid = member AND tgname ~ '^(zz_)?morhub_' AND tgenabled = 'O' LOOP
      EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', member, own);
    END LOOP;
  END LOOP;
END $morhub$;"
    )
}

/// Two rights are on the whole database, since the server hides the foreign keys and triggers of other tables. A delete
/// would cascade through those unnoticed, and morhub's own triggers stay on a table that is swapped for its copy.
fn for_mysql(user: &str, database: &str, system: &System) -> Vec<String> {
    let user = quoted(user, '`');
    let database = quoted(database, '`');
    let grant =
        |rights: &str, table: &str| format!("GRANT {rights} ON {database}.{} TO {user};", quoted(table, '`'));
    let staging = system.maps.values().any(|map| map.capture == Capture::Staging).then_some(staging::TABLE);
    let own = StateTable::ALL.map(StateTable::name).into_iter().chain(["morhub_log"]).chain(staging);
    // In a grant on a whole database, `_` and `%` are wildcards.
    let whole = database.replace('_', "\\_").replace('%', "\\%");
    // The map does not say whether its table is a view, but only one that is polled and names its key can be.
    let may_be_view = |map: &Map| matches!(map.capture, Capture::Poll(_)) && !map.key.is_empty();
    let for_views = if system.maps.values().any(may_be_view) { ", SHOW VIEW" } else { "" };
    [format!(
        "-- Also grant SELECT on any other database with a foreign key to a mapped table, or it cascades unseen.
GRANT SELECT, TRIGGER{for_views} ON {whole}.* TO {user};"
    )]
        .into_iter()
        .chain(uses(system).iter().map(|Use { map, table, access, .. }| grant(&access.rights(map).join(", "), table)))
        .chain(own.map(|table| grant("CREATE, DROP, INDEX, INSERT, UPDATE, DELETE", table)))
        .collect()
}
