//! The system adapters: each captures one application's changes as Request Updates, and writes the
//! master's records back in that application's own terms. They know no resolution rule.

mod adapter;
mod apply;
mod binding;
mod brake;
mod capture;
pub mod connector;
mod connectors;
mod error;
mod guarded_delete;
mod inspect;
mod joins;
pub mod mapping;
mod session;
mod state;
mod transaction;
mod uninstall;

pub use adapter::Adapter;
pub use apply::{Action, Effect};
pub use binding::mapped_tables;
pub use connector::{Blocker, Connector};
pub use connectors::grants::grants;
pub use connectors::{
    connect, connect_postgres, connect_sqlite, connect_system, is_among, project_of, remove_indexes,
    replace_file,
};
pub use error::{Error, Result};
pub use inspect::{Findings, Survey, SurveyedColumn, check, survey, take_inventory};
pub use session::{Situation, Step};
pub use uninstall::uninstall;
