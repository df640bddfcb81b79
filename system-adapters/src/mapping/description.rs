//! What a connector says of one of an application's tables.

use super::{Column, View};
use morhub_schemas::Digest;

#[derive(Clone, Default)]
pub struct Description {
    /// As the database spells it.
    pub name: String,
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
    /// Every set of columns that is unique in all rows, the primary key among them.
    pub unique: Vec<Vec<String>>,
    /// The foreign keys that point at it.
    pub referrers: Vec<Reference>,
    pub aftermath: Aftermath,
    /// The types whose triggers are on it.
    pub watched_as: Vec<String>,
    /// Tells the making of morhub's triggers on it from any other. It changes when the table is dropped and made again
    /// with those triggers, as loading a dump does. It may change at other rare times, which costs one scan.
    pub triggers_made: Digest,
    /// Changes when the table is written anew, as by an `ALTER TABLE` that computes values and fires no trigger.
    pub storage: Digest,
    /// Where a dump is loaded piece by piece, this tells how far it has come.
    pub creation: Option<Creation>,
    /// Its rows can change in ways that no trigger sees.
    pub blind: bool,
    /// Why it cannot be synced at all, and the remedy.
    pub unfit: Option<String>,
    pub view: Option<View>,
}

/// How far the load of a dump may have come.
#[derive(Clone, Copy, Debug)]
pub struct Creation {
    /// Changes when the state tables are made anew, as by a load. On MySQL, `OPTIMIZE TABLE` does that too.
    pub own_tables: Digest,
    /// A load would replace the described table after those, and it is older than they are.
    pub is_older: bool,
}

/// Columns of `table` that point at the columns `to` of another.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reference {
    pub table: String,
    pub columns: Vec<String>,
    pub to: Vec<String>,
    /// A delete removes the rows that refer through it.
    pub removes: bool,
    /// A delete removes or changes those rows, instead of being refused.
    pub acts: bool,
    /// It cascades without firing triggers.
    pub silent: bool,
    /// morhub may not read its table. It has no columns if not even the foreign key can be seen.
    pub hidden: bool,
    /// The columns on its two sides have different types.
    pub unlike: bool,
}

impl Reference {
    /// Whether a delete can just be tried: its rows cannot be counted, but the database refuses to leave them behind.
    pub fn is_left_to_database(&self) -> bool {
        self.hidden && !self.acts && !self.columns.is_empty()
    }

    /// Whether it starts from the same columns as another.
    pub fn is_from(&self, other: &Self) -> bool {
        (&self.table, &self.columns) == (&other.table, &other.columns)
    }
}

/// What the application's own triggers do when a row of a table is deleted, as far as their source tells.
#[derive(Clone, Debug, Default)]
pub struct Aftermath {
    /// The table has any, for whichever event.
    pub has_triggers: bool,
    /// It is known that nothing answers an insert or an update: no trigger, no rule and no foreign key's action.
    pub is_inert: bool,
    pub of_delete: Losses,
    /// A soft delete is an update.
    pub of_update: Losses,
    /// The tables in which they keep a copy of each row for text search.
    pub search_indexes: Vec<String>,
    /// The database's count of removed rows leaves out those of the table itself.
    pub is_uncounted: bool,
}

/// The rows that the triggers of one event may remove.
#[derive(Clone, Debug, Default)]
pub struct Losses {
    /// The tables that they may remove rows from.
    pub removes_from: Vec<String>,
    /// More such tables, which must be asked about beforehand: a trial would not show their loss, or not undo it.
    pub unwatched: Vec<String>,
    /// They run code that morhub cannot read, which may remove rows from any table.
    pub is_opaque: bool,
    /// Trying would not show what they do, or could not be undone.
    pub is_untriable: bool,
}
