//! Why a command or a part of the hub did not finish, and what follows from that.
//!
//! A bad row or request is never a failure: it becomes a problem, and the work goes on.

use std::io;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// Wrong arguments or configuration; one mistake per line.
    Usage(String),
    /// What was asked about is not there.
    Missing(String),
    /// Another process is doing this part's work.
    Taken(String),
    /// Another process has become the master, or may have.
    Deposed,
    Failed(String),
    /// An application has kept a lock for longer than a command waits.
    Locked(String),
    /// Whoever read the output has had enough.
    ClosedPipe,
}

/// What a hub does about a failure of one of its parts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    /// It is an outage, and the part is tried again. But before a hub has ever worked, it is more likely a wrong URL.
    Retry,
    /// The part is tried again even then, since its database has answered.
    Wait,
    /// The part is tried again in case the process that runs it ends.
    StandBy,
    /// All parts stop, and may start again once this process has the master's lock.
    Restart,
    /// Only a person can mend it, so it ends a command or a start. A hub that is running keeps trying the part.
    Stop,
}

impl Failure {
    pub fn policy(&self) -> Policy {
        match self {
            Self::Failed(_) => Policy::Retry,
            Self::Locked(_) => Policy::Wait,
            Self::Taken(_) => Policy::StandBy,
            Self::Deposed => Policy::Restart,
            Self::Usage(_) | Self::Missing(_) | Self::ClosedPipe => Policy::Stop,
        }
    }

    /// Whether it is expected to pass, so that the other systems may be synced meanwhile.
    pub fn is_passing(&self) -> bool {
        matches!(self.policy(), Policy::Retry | Policy::Wait)
    }

    /// The failure that an adapter has reported to the master. That comes as text, which may name its system already.
    pub fn reported_by(system: &str, report: &str) -> Self {
        let prefix = format!("system {system}: ");
        Self::Failed(format!("{prefix}{}", report.strip_prefix(&prefix).unwrap_or(report)))
    }

    /// One failure that tells of all these.
    pub fn of_all(mut failures: Vec<Self>) -> Result<()> {
        failures.dedup();
        let message = Vec::from_iter(failures.iter().map(Self::message)).join("\n");
        match failures.iter().map(|failure| matches!(failure, Self::Usage(_))).max() {
            None => Ok(()),
            Some(true) => Err(Self::Usage(message)),
            Some(false) => Err(Self::Failed(message)),
        }
    }

    pub fn message(&self) -> &str {
        match self {
            Self::Usage(message)
            | Self::Missing(message)
            | Self::Taken(message)
            | Self::Failed(message)
            | Self::Locked(message) => message,
            Self::Deposed => "this process is no longer the active master",
            Self::ClosedPipe => "the output was closed",
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self::ClosedPipe
        } else {
            Self::Failed(error.to_string())
        }
    }
}

impl From<morhub_master_adapter::Error> for Failure {
    fn from(error: morhub_master_adapter::Error) -> Self {
        match error {
            morhub_master_adapter::Error::Deposed => Self::Deposed,
            _ => Self::Failed(format!("the master store: {error}")),
        }
    }
}

impl From<morhub_broker::Error> for Failure {
    fn from(error: morhub_broker::Error) -> Self {
        match error {
            morhub_broker::Error::InUse { .. } => Self::Taken(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}
