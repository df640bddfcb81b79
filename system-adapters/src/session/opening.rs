//! Puts the adapter's tables and triggers in place, and brings its state into line with the maps.

use crate::binding::{Bound, Undescribed, bind_maps, confirm_views, describe};
use crate::connector::{ChangeLog, Connector, Freshness, Installed, LAST_NAME, Permit, StateTable};
use crate::mapping::{Medium, Table, has_staging};
use crate::state::{Certainty, FORMAT, Owed, STARTING_OVER, State};
use crate::{Error, Result};
use morhub_schemas::Digest;
use morhub_schemas::config::Config;

pub struct Opened {
    pub tables: Vec<Table>,
    /// As it is stored.
    pub state: State,
    /// The version of the schema that `tables` describe.
    pub schema: Digest,
}

/// It changes morhub's tables and triggers only as far as `permit` allows.
pub fn open(db: &mut dyn Connector, config: &Config, system: &str, permit: Permit) -> Result<Opened> {
    let (mut bound, stored) = begin(db, config, system)?;
    let mut state = stored.clone().unwrap_or_else(|| State { system: system.to_owned(), ..State::default() });
    if state.system != system {
        let other = &state.system;
        return Err(Error::Stop(format!(
            "the database is already synced as system `{other}`; use that name, or {STARTING_OVER}"
        )));
    }
    // This comes first, since making a table ends MySQL's transaction.
    if stored.is_some() {
        open_state_tables(db, &state)?;
    }
    create_tables(db, &bound.tables, permit)?;
    if stored.is_none() {
        clear_state_tables(db)?;
    }
    // The version is read before the triggers are, so that it shows any that are dropped after that look.
    let mut schema = db.schema_version(&bound.tables, Freshness::Current)?;
    confirm_views(db, &bound.tables)?;
    let gaps = match db.installer() {
        Some(installer) => installer.gaps(&bound.tables)?,
        None => vec![false; bound.tables.len()],
    };
    state.adopt(&mut bound.tables, &bound.suspended, &gaps)?;
    let spared = bound.suspended_types();
    let tables = bound.tables;
    owe_scans_for_lost_changes(db, &tables, &mut state)?;
    // The scans that gaps call for are stored first, since making a trigger may commit.
    if stored.as_ref() != Some(&state) {
        state.save(db)?;
    }
    let saved = state.clone();
    let installed = match db.installer() {
        Some(installer) => installer.install_triggers(&tables, &spared, permit)?,
        None => Installed::Already,
    };
    let has_new_triggers = installed == Installed::JustNow || gaps.contains(&true);
    if has_new_triggers {
        schema = db.schema_version(&tables, Freshness::Current)?;
    }
    if has_new_triggers || stored.is_none() {
        note_what_was_made(db, &tables, &mut state)?;
    }
    state.log_edition = log_edition(db)?;
    if state != saved {
        state.save(db)?;
    }
    db.commit()?;
    Ok(Opened { tables, state, schema })
}

/// Begins the transaction, binds the maps to the tables, and reads the state.
fn begin(db: &mut dyn Connector, config: &Config, system: &str) -> Result<(Bound, Option<State>)> {
    let is_exclusive = db.is_exclusive();
    // Only within such a transaction does the schema stay as it is. A server's would be failed by an unreadable table.
    if is_exclusive {
        db.begin()?;
    }
    let state = State::find(db)?;
    let bound = bind_maps(db, config, system, state.as_ref())?;
    if !is_exclusive {
        db.begin()?;
        if State::find(db)? != state {
            // A load has replaced it meanwhile.
            return Err(Error::Again);
        }
    }
    Ok((bound, state))
}

fn open_state_tables(db: &mut dyn Connector, state: &State) -> Result<()> {
    if State::format(db)? == Some(FORMAT) {
        return db.open_state_tables();
    }
    db.upgrade_state_tables()?;
    // The new format's number commits with them, so that no older morhub misreads them.
    state.save(db)
}

fn create_tables(db: &mut dyn Connector, tables: &[Table], permit: Permit) -> Result<()> {
    if let Some(installer) = db.installer()
        && let Some(objection) = installer.objection(tables)?
    {
        return Err(Error::Stop(objection));
    }
    if permit == Permit::RunOnly {
        return Ok(());
    }
    db.create_state_tables()?;
    match db.staging() {
        Some(staging) if has_staging(tables) => staging.create_staging_table(),
        _ => Ok(()),
    }
}

/// So that triggers and state tables which morhub has just made are not taken for a dump's.
fn note_what_was_made(db: &mut dyn Connector, tables: &[Table], state: &mut State) -> Result<()> {
    for table in tables {
        let description = match describe(db, &table.map) {
            Ok(descriptions) => descriptions.combined(),
            Err(Undescribed::Missing(_)) => continue,
            Err(Undescribed::Locked(_)) => return Err(Error::Busy),
            Err(Undescribed::Failed(error)) => return Err(error),
        };
        let known = state.of(table);
        known.own_tables = description.creation.map(|creation| creation.own_tables);
        if table.is_triggered() {
            known.triggers_made = Some(description.triggers_made);
        }
    }
    Ok(())
}

/// State tables that have outlived the state itself are from an earlier install. The saved rows are the user's.
fn clear_state_tables(db: &mut dyn Connector) -> Result<()> {
    for table in StateTable::ALL.into_iter().filter(|table| *table != StateTable::Saved) {
        db.trim_entries(table, LAST_NAME)?;
    }
    db.open_state_tables()
}

/// A remote system's file may have been put back from a backup, and a change log may have been emptied.
fn owe_scans_for_lost_changes(db: &mut dyn Connector, tables: &[Table], state: &mut State) -> Result<()> {
    if let Some(remote) = db.remote()
        && remote.may_be_backup(tables)?
        && state.hub.is_some()
    {
        for table in tables.iter().filter(|table| table.medium == Medium::Api) {
            state.suspect_forgotten_writes(table, Certainty::Suspected);
        }
    }
    if state.log_edition.is_some() && state.log_edition != log_edition(db)? {
        for table in tables.iter().filter(|table| table.is_triggered()) {
            state.owe(table, Owed::Background);
        }
    }
    Ok(())
}

fn log_edition(db: &mut dyn Connector) -> Result<Option<Digest>> {
    db.change_log().map_or(Ok(None), ChangeLog::edition)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    const CONFIG: &str = r#"
        [types.person.properties]
        name = "string"
        [systems.crm]
        url = "sqlite://crm.db"
        [systems.crm.map.person]
        table = "people"
        fields = { name = "name" }
    "#;

    /// A load drops each table and makes it again, and may do so just after the adapter has seen all in place.
    #[test]
    fn what_a_load_has_just_dropped_is_not_made_again() {
        for (kind, name) in
            [("TABLE", "morhub_waits"), ("TABLE", "morhub_log"), ("TRIGGER", "morhub_person_update")]
        {
            let folder = tempfile::tempdir().unwrap();
            let application = rusqlite::Connection::open(folder.path().join("crm.db")).unwrap();
            application.execute_batch("CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT)").unwrap();
            let config = Config::parse(CONFIG).unwrap();
            let mut db = crate::connect("sqlite://crm.db", folder.path()).unwrap();
            let install = Permit::Install { patience: Duration::ZERO };
            open(&mut *db, &config, "crm", install).unwrap();

            application.execute_batch(&format!("DROP {kind} {name}")).unwrap();
            let opened = open(&mut *db, &config, "crm", Permit::RunOnly);
            assert!(matches!(opened, Ok(_) | Err(Error::Again)), "{name}");
            db.roll_back().unwrap();

            let mut find = application.prepare("SELECT 1 FROM sqlite_schema WHERE name = ?").unwrap();
            assert!(!find.exists([name]).unwrap(), "{name} was made again");
        }
    }
}
