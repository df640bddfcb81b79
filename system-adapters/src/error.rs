//! What can stop an adapter's step. A bad row never does: it becomes a problem.

use morhub_schemas::config::Mistake;
use std::time::Duration;

/// A server that has not answered a statement for this long counts as gone.
pub const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The mapping does not fit the database. Either may be mended.
    #[error("{}", Vec::from_iter(.0.iter().map(|mistake| mistake.message.as_str())).join("; "))]
    Mapping(Vec<Mistake>),
    /// The system's `url` is wrong. The message does not repeat it, as it may hold a password.
    #[error("{0}")]
    Url(String),
    /// The database cannot be used now.
    #[error("{0}")]
    Unavailable(String),
    #[error("the server did not answer within {} s", STATEMENT_TIMEOUT.as_secs())]
    Silent,
    /// The application holds a lock for longer than the adapter waits at a time.
    #[error("the database stays locked by another program; end its long transaction")]
    Busy,
    /// The transaction was lost, and will get further if run again.
    #[error("the transaction was rolled back")]
    Again,
    /// Going on could do damage. The message has the remedy.
    #[error("{0}")]
    Stop(String),
}

impl Error {
    /// An entry of a state table cannot be read.
    pub(crate) fn damaged(cause: impl std::fmt::Display) -> Self {
        Self::Stop(format!(
            "one of the morhub_ tables is damaged ({cause}); restore the database from a backup"
        ))
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::damaged(error)
    }
}
