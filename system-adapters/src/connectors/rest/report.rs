//! What the connector has yet to tell the engine, and when the engine is to ask again.

use crate::connector::{Deed, News, Notice, Review, Unfinished};
use crate::mapping::Table;
use morhub_schemas::{NativeId, Timestamp};

#[derive(Default)]
pub struct Report {
    review: Review,
    /// When a row, or a create in doubt, is next to be read again.
    next_review: Option<Timestamp>,
}

impl Report {
    /// A write of morhub's has happened, and the engine has not seen it happen.
    pub fn add_write(&mut self, table: &Table, id: &NativeId, deed: Deed, columns: Vec<String>) {
        let type_name = table.type_name.clone();
        self.review.unfinished.push(Unfinished { type_name, id: id.clone(), deed, columns });
    }

    /// Whether the engine has yet to hear of a write to the row. It must find the copy as that write left it.
    pub fn has_write(&self, table: &Table, id: &NativeId) -> bool {
        self.review.unfinished.iter().any(|write| write.type_name == table.type_name && write.id == *id)
    }

    pub fn add_news(&mut self, table: &Table, id: &NativeId, news: News) {
        self.review.notices.push(Notice { type_name: table.type_name.clone(), id: id.clone(), news });
    }

    /// A table's listing has failed before, and is whole again.
    pub fn add_regained(&mut self, table: &Table) {
        self.review.regained.push(table.type_name.clone());
    }

    /// Asks the engine to list a table, unless that has been asked already.
    pub fn ask_for_listing(&mut self, table: &Table) {
        if !self.review.to_fetch.contains(&table.type_name) {
            self.review.to_fetch.push(table.type_name.clone());
        }
    }

    /// Has the next review come no later than `due`.
    pub fn plan_review(&mut self, due: Timestamp) {
        self.next_review = Some(self.next_review.map_or(due, |planned| planned.min(due)));
    }

    pub fn next_review(&self) -> Option<Timestamp> {
        self.next_review
    }

    /// A review plans the next one anew, from all that it leaves open.
    pub fn begin_review(&mut self) {
        self.next_review = None;
    }

    pub fn end_review(&mut self) {
        self.review.is_unsettled = self.next_review.is_some();
    }

    pub fn take(&mut self) -> Review {
        std::mem::take(&mut self.review)
    }

    /// The local transaction has been rolled back, and with it all that there was to tell.
    pub fn discard(&mut self) {
        self.review = Review::default();
    }
}
