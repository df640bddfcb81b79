//! One read of one row, beside what the copy has and what morhub has lately written. Pure.

use super::omissions::with_nulls;
use crate::connectors::mirror::document;
use crate::connectors::rest::history::columns;
use crate::connectors::rest::history::lag::{Account, Belief, Columns, Moment, Recent};
use crate::mapping::Table;
use crate::mapping::fidelity::may_show_sent;
use morhub_schemas::{NativeId, Value};

pub struct Sighting {
    pub(super) id: NativeId,
    /// The row as the copy has it, and as it was read. `None` is no row.
    pub copy: Option<Value>,
    pub read: Option<Value>,
    pub(super) copy_columns: Option<Columns>,
    pub(super) read_columns: Option<Columns>,
    pub recent: Recent,
    pub(super) moment: Moment,
    pub belief: Belief,
}

impl Sighting {
    pub fn new(
        table: &Table,
        id: &NativeId,
        copy: Option<Value>,
        read: Option<Value>,
        recent: Recent,
        moment: Moment,
    ) -> Self {
        let read =
            read.map(|row| document::completed(table, with_nulls(row, recent.first_filled()), copy.as_ref()));
        let copy_columns = copy.as_ref().map(|row| columns(table, row));
        let read_columns = read.as_ref().map(|row| columns(table, row));
        let shows = |column: &str, sent: &Value, found: &Value| may_show_sent(table, column, sent, found);
        let mut belief = recent.judge(copy_columns.as_ref(), read_columns.as_ref(), moment, &shows);
        // Only in a quantity does it matter what an edit was made over. In any other column the edit stands.
        if let Belief::Believed(account) = &mut belief {
            account.overtaken.retain(|column, _| table.quantity_in(column).is_some());
        }
        Self { id: id.clone(), copy, read, copy_columns, read_columns, recent, moment, belief }
    }

    pub fn differs(&self) -> bool {
        self.copy_columns != self.read_columns
    }

    /// Whether the copy has any value in the mapped columns.
    pub fn has_values(&self) -> bool {
        self.copy_columns.iter().flatten().any(|(_, value)| !value.is_null())
    }

    /// Whether the read may be from before morhub's own write.
    pub fn is_old(&self) -> bool {
        self.belief == Belief::Old
    }

    /// Whether the read is believed, and has nothing to say of morhub's writes.
    pub fn is_plain(&self) -> bool {
        self.belief == Belief::Believed(Account::default())
    }

    /// Whether the read is believed, and differs from the copy only by what the application has done.
    pub fn is_edit(&self) -> bool {
        self.differs() && self.recent.deleting.is_none() && self.is_plain()
    }
}
