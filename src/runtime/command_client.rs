//! Has commands run by whoever holds the hub's lock: this process itself, if nobody does.

use crate::failure::{Failure, Result};
use crate::project::storage::{Lock, copies};
use crate::project::{BATCH, Project, RealWorld};
use morhub_master_adapter::query::replies;
use morhub_master_adapter::{Command, Master, Store};
use morhub_schemas::{Timestamp, Value};
use std::time::Duration;

pub const POLL: Duration = Duration::from_millis(5);

/// The pause before the next look for a reply.
pub fn longer(pause: Duration) -> Duration {
    (pause + POLL).min(POLL * 20)
}

pub struct CommandClient<'a> {
    project: &'a Project,
    pub store: Store,
    own: Option<(Master, Lock)>,
}

/// A master without a broker or adapters, unless another process runs one.
fn take_over(project: &Project) -> Result<Option<(Master, Lock)>> {
    if project.is_running()? {
        return Ok(None);
    }
    let Some(lock) = project.lock()? else {
        return Ok(None);
    };
    Ok(Some((
        Master::new(project.create_store(&lock)?, project.config.clone(), BATCH, &mut RealWorld)?,
        lock,
    )))
}

/// A command whose reply is awaited.
pub enum Ticket {
    /// It has been left for the master, under this ID.
    Command(i64),
    /// The same for a message of Request Updates.
    Message(i64),
    /// A message has this reply, in which a request may still wait for its turn.
    Replied(Value),
}

impl Ticket {
    pub fn new(store: &Store, command: Command) -> Result<Self> {
        let ticket = if matches!(command, Command::Submit(_)) { Self::Message } else { Self::Command };
        Ok(ticket(store.commands().submit(&[command], Timestamp::now())?))
    }

    /// Its reply, once it has one.
    pub fn reply(&mut self, store: &Store) -> Result<Option<Value>> {
        let take_reply = |id| store.commands().take_reply(id)?.transpose().map_err(Failure::Usage);
        match self {
            Self::Command(id) => take_reply(*id),
            Self::Message(id) => {
                let Some(reply) = take_reply(*id)? else { return Ok(None) };
                *self = Self::Replied(reply);
                self.reply(store)
            }
            Self::Replied(reply) => Ok(if replies::complete(store, reply, Timestamp::now())? {
                Some(std::mem::take(reply))
            } else {
                None
            }),
        }
    }
}

impl<'a> CommandClient<'a> {
    pub fn open(project: &'a Project) -> Result<Self> {
        loop {
            let own = take_over(project)?;
            project.check_running_hub()?;
            // Another process may be just making it.
            if let Some(store) = project.find_store()? {
                return Ok(Self { project, store, own });
            }
            std::thread::sleep(POLL);
        }
    }

    /// The store as its master has it, who alone knows where it is, if that is this process.
    pub fn own_store(&self) -> Option<&Store> {
        self.own.as_ref().map(|(master, _)| master.store())
    }

    /// Runs a command that has a reply.
    pub fn ask(&mut self, command: Command) -> Result<Value> {
        self.ask_while(command, |_| Ok(()))
    }

    /// The same, but it gives up at the first error of `check`.
    pub fn ask_while(
        &mut self,
        command: Command,
        mut check: impl FnMut(&Store) -> Result<()>,
    ) -> Result<Value> {
        let mut ticket = Ticket::new(&self.store, command)?;
        let mut pause = POLL;
        loop {
            if let Some((master, _)) = &mut self.own {
                master.run_commands(&mut RealWorld)?;
                if master.take_unpurged() {
                    copies::clean_up(self.project, master.store());
                }
            }
            if let Some(reply) = ticket.reply(&self.store)? {
                return Ok(reply);
            }
            check(&self.store)?;
            std::thread::sleep(pause);
            pause = longer(pause);
            if self.own.is_none() {
                self.own = take_over(self.project)?;
            }
        }
    }
}
