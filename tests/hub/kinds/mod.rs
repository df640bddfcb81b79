//! Quantities, ledgers and trees.

mod ledgers;
mod quantities;
mod reservations;
mod trees;
