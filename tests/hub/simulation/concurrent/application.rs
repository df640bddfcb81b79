//! The statements that applications run at random.

use super::database::{Database, Session};
use super::row::{Cells, Origin, Place, Row};
use super::schema::{Column, MatchKey, Schema, Server, Table};
use crate::simulation::script::pick;
use fastrand::Rng;
use morhub_system_adapters::connector::Cause;
use morhub_system_adapters::mapping::Native;

/// Many statements go to this many of the oldest rows, so that they meet those of other applications.
const HOT_ROWS: usize = 3;
/// No application inserts into a table of this many rows.
const MAX_ROWS: usize = 45;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statement {
    Insert,
    /// Enters someone whom another application has already, with the same match key.
    InsertKnown,
    /// Inserts a stranger under a key that a deleted row had.
    ReuseKey,
    /// Moves an order to another customer.
    Refer,
    Update,
    Blank,
    Delete,
    Undelete,
    Rekey,
    /// The next four are each one statement on many rows, of which the last two are slips that the brake must hold.
    InsertMany,
    UpdateMany,
    BlankMany,
    DeleteMany,
}

/// Makes up values, none of them twice, so that each value tells which edit it stems from.
#[derive(Default)]
pub struct Values {
    last: i64,
    origins: Origin,
}

impl Values {
    fn next(&mut self, column: Column) -> Native {
        self.last += 1;
        match column {
            Column::Stock => Native::Integer(self.last),
            // The dot keeps one value from being the start of another.
            _ => Native::Text(format!("{}{}.", column.name(), self.last)),
        }
    }

    fn next_origin(&mut self) -> Origin {
        self.origins += 1;
        self.origins - 1
    }
}

/// One session of an application.
pub struct Application<'a> {
    pub db: &'a mut Database,
    pub session: Session,
    pub table: Table,
    pub schema: &'a Schema,
    pub values: &'a mut Values,
    pub random: &'a mut Rng,
}

impl Application<'_> {
    /// `known` is the match key for [`Statement::InsertKnown`]. A row that is locked or refused is passed over.
    pub fn run(&mut self, statement: Statement, known: Option<Native>) {
        let _refused = match statement {
            Statement::Insert => self.insert_new(1),
            Statement::InsertMany => self.insert_new(14),
            Statement::InsertKnown => self.insert_known(known),
            Statement::ReuseKey => self.reuse_key(),
            Statement::Undelete => self.undelete(),
            Statement::Refer => {
                self.table = Table::Order;
                let Some(order) = self.pick_row(Table::Order) else { return };
                self.change(Statement::Update, order, Column::Customer)
            }
            Statement::Update | Statement::Blank | Statement::Delete | Statement::Rekey => {
                let Some(row) = self.pick_row(self.table) else { return };
                let column = self.pick_column();
                self.change(statement, row, column)
            }
            Statement::UpdateMany | Statement::BlankMany | Statement::DeleteMany => {
                let column = self.pick_column();
                let spared = pick(self.random, &[0, HOT_ROWS, 2 * HOT_ROWS]);
                for row in self.live_rows(self.table).into_iter().skip(spared) {
                    let _refused = self.change(statement, row, column);
                }
                Ok(())
            }
        };
    }

    /// Oldest first, which is the same order in every system.
    fn live_rows(&self, table: Table) -> Vec<Row> {
        let mut rows = self.db.rows(self.session, table);
        rows.retain(|row| !row.is_soft_deleted());
        rows.sort_by_key(|row| row.origin);
        rows.into_iter().cloned().collect()
    }

    fn pick_row(&mut self, table: Table) -> Option<Row> {
        let mut rows = self.live_rows(table);
        let is_in_focus = |row: &Row| self.db.in_focus.contains(&row.place);
        if self.random.bool() && rows.iter().any(is_in_focus) {
            rows.retain(is_in_focus);
        } else if self.random.bool() {
            rows.truncate(HOT_ROWS);
        }
        self.random.choice(rows)
    }

    fn pick_column(&mut self) -> Column {
        let has_fixed_key = self.schema.type_of(self.table).match_key == MatchKey::Fixed;
        let mut columns = Column::mapped(self.table).to_vec();
        columns.retain(|column| *column != Column::Origin && !(*column == Column::Email && has_fixed_key));
        pick(self.random, &columns)
    }

    fn is_quantity(&self, column: Column) -> bool {
        column == Column::Stock && self.schema.type_of(self.table).has_quantity
    }

    fn new_value(&mut self, column: Column) -> Native {
        if column != Column::Customer {
            return self.values.next(column);
        }
        let Some(customer) = self.pick_row(Table::Customer) else { return Native::Null };
        self.db.layout.key(Table::Customer).spell(customer.place.key).remove(0)
    }

    fn new_cells(&mut self) -> Cells {
        let mut cells = Cells::of_origin(self.values.next_origin());
        for &column in Column::mapped(self.table) {
            let is_required = column == Column::Email || self.is_quantity(column);
            if column != Column::Origin && (is_required || self.random.u8(..4) > 0) {
                cells[column] = self.new_value(column);
            }
        }
        cells
    }

    pub fn insert_new(&mut self, count: usize) -> Result<(), Cause> {
        if self.db.rows(self.session, self.table).len() >= MAX_ROWS {
            return Ok(());
        }
        for _ in 0..count {
            let place = self.db.next_key(self.table);
            let cells = self.new_cells();
            self.db.insert(self.session, place, cells)?;
        }
        Ok(())
    }

    pub fn insert_known(&mut self, email: Option<Native>) -> Result<(), Cause> {
        let Some(email) = email else { return Ok(()) };
        if self.db.rows(self.session, self.table).iter().any(|row| row.cells[Column::Email] == email) {
            return Ok(());
        }
        self.insert_with(email)
    }

    /// Enters someone a second time, whose first row has this key.
    pub fn insert_twin_of(&mut self, key: i64) -> Result<(), Cause> {
        let row = self.db.row(self.session, Place { table: self.table, key }).ok_or(Cause::Other)?;
        self.insert_with(row.cells[Column::Email].clone())
    }

    fn insert_with(&mut self, email: Native) -> Result<(), Cause> {
        let place = self.db.next_key(self.table);
        let mut cells = self.new_cells();
        cells[Column::Email] = email;
        self.db.insert(self.session, place, cells)
    }

    fn reuse_key(&mut self) -> Result<(), Cause> {
        let unused = self.db.next_key(self.table);
        let places = (1..unused.key).map(|key| Place { key, ..unused });
        let mut free = Vec::from_iter(places.filter(|place| self.db.row(self.session, *place).is_none()));
        // Without a match key, a row that one PostgreSQL transaction deletes and inserts counts as the same row.
        if self.schema.type_of(self.table).match_key == MatchKey::None
            && self.db.layout.server == Server::Postgres
        {
            free.retain(|place| !self.db.has_written(self.session, *place));
        }
        let Some(place) = self.random.choice(free) else { return Ok(()) };
        let cells = self.new_cells();
        self.db.insert(self.session, place, cells)
    }

    /// A stranger, of whom only the match key is known.
    pub fn insert_at(&mut self, key: i64) -> Result<(), Cause> {
        let mut cells = Cells::of_origin(self.values.next_origin());
        cells[Column::Email] = self.values.next(Column::Email);
        self.db.insert(self.session, Place { table: self.table, key }, cells)
    }

    /// Runs a statement on the row with this key.
    pub fn change_at(&mut self, key: i64, statement: Statement, column: Column) -> Result<(), Cause> {
        let row = self.db.row(self.session, Place { table: self.table, key }).ok_or(Cause::Other)?;
        self.change(statement, row.clone(), column)
    }

    pub fn renumber(&mut self, from: i64, to: i64) -> Result<(), Cause> {
        let [from, to] = [from, to].map(|key| Place { table: self.table, key });
        self.db.rekey(self.session, from, to)
    }

    /// Points the row with one key at the customer with another.
    pub fn refer(&mut self, key: i64, customer: i64) -> Result<(), Cause> {
        let place = Place { table: self.table, key };
        let mut cells = self.db.row(self.session, place).ok_or(Cause::Other)?.cells.clone();
        cells[Column::Customer] = self.db.layout.key(Table::Customer).spell(customer).remove(0);
        self.db.update(self.session, place, cells)
    }

    fn undelete(&mut self) -> Result<(), Cause> {
        let mut rows = self.db.rows(self.session, self.table);
        rows.retain(|row| row.is_soft_deleted());
        let Some(mut row) = self.random.choice(rows).cloned() else { return Ok(()) };
        row.cells[Column::Gone] = Native::Integer(0);
        self.db.update(self.session, row.place, row.cells)
    }

    fn change(&mut self, statement: Statement, row: Row, column: Column) -> Result<(), Cause> {
        let Row { place, mut cells, .. } = row;
        match statement {
            Statement::Rekey => {
                let unused = self.db.next_key(self.table);
                return self.db.rekey(self.session, place, unused);
            }
            Statement::Delete | Statement::DeleteMany => {
                if !self.db.layout.has_soft_deletes(self.table) {
                    return self.db.delete(self.session, place).map(drop);
                }
                cells[Column::Gone] = Native::Integer(1);
            }
            _ if self.is_quantity(column) => {
                let Some(stock) = cells[column].integer() else { return Ok(()) };
                cells[column] = Native::Integer(stock + self.random.i64(-500..=500));
            }
            Statement::Blank | Statement::BlankMany => cells[column] = Native::Null,
            _ => cells[column] = self.new_value(column),
        }
        self.db.update(self.session, place, cells)
    }
}
