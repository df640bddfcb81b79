//! What can stop the master. A bad request never does: it becomes a problem.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Database(String),
    #[error("it holds something other than a master store; set `store` in [hub] to a file of its own")]
    Foreign,
    #[error("it has format {0}, which is newer than this morhub knows; upgrade morhub")]
    Newer(usize),
    #[error(
        "it has the older format {0}; stop any older morhub, and `morhub sync` or `morhub run` upgrades it"
    )]
    Older(usize),
    #[error(
        "it knows the {what} `{old}`, which the configuration now seems to call `{new}`; that would make its records \
         a second time. Name it as before, or if `{new}` is another {what}, declare both for one start"
    )]
    Renamed { what: &'static str, old: String, new: String },
    #[error("another master has taken it over")]
    Deposed,
    #[error("it is damaged ({0}); restore it from a backup")]
    Damaged(String),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::NotADatabase) => Self::Foreign,
            _ => Self::Database(error.to_string()),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        // Its own message may quote a value.
        Self::Damaged(format!("stored JSON cannot be read at column {}", error.column()))
    }
}
