//! What a SQL database must supply. Each trait has one job, and its defaults are standard SQL or do nothing.

mod execute;
mod introspect;
mod syntax;
mod transact;
mod triggers;
mod writing;

pub use execute::{Execute, FileCopy};
pub use introspect::Introspect;
pub use syntax::{Purpose, Role, Syntax, Types, in_list, joined, literal};
pub use transact::Transact;
pub use triggers::{
    Alteration, TriggerPlan, Triggers, explain_refusal, is_spared, key_in_json, void_entries,
};
pub use writing::{Removals, TableFile, Verb, Writing};

/// A type that has all of these traits is a dialect.
pub trait Dialect: Execute + Transact + Syntax + Introspect + Writing + Triggers {}

impl<D: Execute + Transact + Syntax + Introspect + Writing + Triggers> Dialect for D {}
