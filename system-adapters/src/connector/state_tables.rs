//! The adapter's own tables. Each holds entries of a name, a tag and a body, which mean nothing to the connector.
//! They commit with the application's rows, so that a crash or a restore cannot set the two apart.

use crate::Result;

pub trait Entries {
    fn read_entries(&mut self, table: StateTable, which: Which) -> Result<Vec<Entry>>;

    fn write_entries(&mut self, table: StateTable, put: Put, entries: Vec<Entry>) -> Result<()>;

    fn remove_entries(&mut self, table: StateTable, names: Vec<String>) -> Result<()>;

    /// Removes the entries whose names sort no later than `last`.
    fn trim_entries(&mut self, table: StateTable, last: &str) -> Result<()>;

    /// Leaves nothing of the entries that have been removed, nor of what any held under another tag. Only a connector
    /// that keeps their past has anything to do.
    fn scrub_entries(&mut self) -> Result<Scrubbed> {
        Ok(Scrubbed::Nothing)
    }

    /// The longest name that an entry can have, if there is a limit.
    fn max_name_bytes(&self) -> Option<usize>;
}

pub trait OwnTables {
    /// Those of [`StateTable::ALL`] that are not there.
    fn missing_state_tables(&mut self) -> Result<Vec<StateTable>>;

    /// Makes those that are missing.
    fn create_state_tables(&mut self) -> Result<()>;

    /// Readies them for an adapter, which may take long. None of the application's rows is locked yet.
    fn open_state_tables(&mut self) -> Result<()> {
        Ok(())
    }

    /// The same for tables of format 1, which it brings up to date. That commits with the transaction.
    fn upgrade_state_tables(&mut self) -> Result<()> {
        self.open_state_tables()
    }

    /// Removes the state tables, and any other table of morhub's.
    fn drop_own_tables(&mut self) -> Result<()>;

    fn has_state_table(&mut self, table: StateTable) -> Result<bool> {
        Ok(!self.missing_state_tables()?.contains(&table))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scrubbed {
    Nothing,
    Something,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StateTable {
    State,
    Shadows,
    Matches,
    Marks,
    Outbox,
    InsertFences,
    RetryEntries,
    Held,
    Formers,
    Deletes,
    Saved,
    /// These two are only of a system that is not a database.
    Rows,
    Intents,
}

impl StateTable {
    pub const ALL: [Self; 11] = [
        Self::State,
        Self::Shadows,
        Self::Matches,
        Self::Marks,
        Self::Outbox,
        Self::InsertFences,
        Self::RetryEntries,
        Self::Held,
        Self::Formers,
        Self::Deletes,
        Self::Saved,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::State => "morhub_state",
            Self::Shadows => "morhub_shadows",
            Self::Matches => "morhub_matches",
            Self::Marks => "morhub_marks",
            Self::Outbox => "morhub_outbox",
            Self::InsertFences => "morhub_guards",
            Self::RetryEntries => "morhub_waits",
            Self::Held => "morhub_held",
            Self::Formers => "morhub_formers",
            Self::Deletes => "morhub_deletes",
            Self::Rows => "morhub_rows",
            Self::Intents => "morhub_intents",
            Self::Saved => "morhub_saved",
        }
    }

    /// Whether it is searched by tag.
    pub fn is_indexed(self) -> bool {
        matches!(self, Self::Shadows | Self::Matches | Self::Marks | Self::RetryEntries)
    }
}

/// Sorts after the name of every entry.
pub const LAST_NAME: &str = "~";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub name: String,
    pub tag: String,
    /// It is UTF-8, except in shadows and marks.
    pub body: Vec<u8>,
}

/// Whether the entries being written are in their table already. Knowing it makes the write cheaper.
#[derive(Clone, Copy)]
pub enum Put {
    New,
    Old,
    Either,
}

/// Names and tags sort by their bytes.
#[derive(Clone, Copy)]
pub enum Which<'a> {
    Named(&'a [String]),
    Tagged(&'a [String]),
    /// The first so many by name.
    AfterName(&'a str, usize),
    /// The first so many by tag, then name.
    AfterTag(&'a str, &'a str, usize),
}
