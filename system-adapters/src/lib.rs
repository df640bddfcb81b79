//! The system adapters: each captures one application's changes as Request Updates, and writes the
//! master's records back in that application's own terms. They know no resolution rule.

mod adapter;
mod apply;
mod book;
mod capture;
mod connector;
mod error;
mod line;
mod mapping;
mod native;
mod outbox;
mod session;
mod shadow;
mod sqlite;
mod state;
mod work;

pub use adapter::{Adapter, Step};
pub use connector::Connector;
pub use error::{Error, Result};
pub use sqlite::Sqlite;
