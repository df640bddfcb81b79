//! The commands that wait to be run, and the replies that wait to be fetched.

use super::Store;
use super::database::cells;
use crate::Result;
use crate::command::{Command, Reply, is_about_erased};
use morhub_schemas::wire::AdapterCommand;
use morhub_schemas::{MASTER, Timestamp, to_json};

/// A command's ID is at least its time in microseconds, so that a restored store gives out none a second time.
const PER_MILLI: i64 = 1000;

/// The most adapter commands that one feed has, and how many are read at a time. That many to recall rows fill a
/// message.
const MAX_ADAPTER_COMMANDS: usize = 1000;
const PAGE: usize = 10;

#[derive(Clone, Copy)]
pub struct Commands<'a> {
    pub(super) store: &'a Store,
}

impl Commands<'_> {
    /// Leaves commands for the master, in order, and returns the ID of the last.
    pub fn submit(self, commands: &[Command], now: Timestamp) -> Result<i64> {
        self.store.check_upgraded()?;
        self.store.write(|| commands.iter().try_fold(0, |_, command| self.enqueue(command, now)))
    }

    pub(crate) fn enqueue(self, command: &Command, now: Timestamp) -> Result<i64> {
        let runner = if let Command::Tell(system, _) = command { system } else { MASTER };
        let id = self.store.numbers().next("command", now.0 * PER_MILLI)?;
        self.store
            .db
            .execute("INSERT INTO commands VALUES (?1, ?2, ?3)", cells![id, runner, &to_json(command)])?;
        Ok(id)
    }

    pub fn is_pending(self, command: i64) -> Result<bool> {
        let sql = "SELECT id FROM commands WHERE id = ?1 AND runner <> ''";
        Ok(self.store.one(sql, cells![command], |_| Ok(()))?.is_some())
    }

    /// The oldest commands that the master runs itself.
    pub(crate) fn pending_after(self, after: i64) -> Result<Vec<(i64, Command)>> {
        let sql = "SELECT id, command FROM commands WHERE runner = ?1 AND id > ?2 ORDER BY id LIMIT 32";
        self.store.all(sql, cells![MASTER, after], |row| Ok((row.integer(0)?, row.json(1)?)))
    }

    pub(crate) fn finish(self, id: i64, reply: Option<&Reply>) -> Result<()> {
        match reply.map(to_json) {
            Some(reply) => self
                .store
                .db
                .execute("UPDATE commands SET runner = '', command = ?2 WHERE id = ?1", cells![id, &reply]),
            None => self.store.db.execute("DELETE FROM commands WHERE id = ?1", cells![id]),
        }
    }

    /// A command's reply, once it has one. It can be taken only once.
    pub fn take_reply(self, command: i64) -> Result<Option<Reply>> {
        let sql = "SELECT command FROM commands WHERE id = ?1 AND runner = ''";
        let reply: Option<Reply> =
            self.store.one(sql, cells![command], |row| Ok(serde_json::from_str(row.text(0)?)?))?;
        if reply.is_some() {
            self.store.write(|| self.finish(command, None))?;
        }
        // The command had an erased person's values in it, and the journal would keep them.
        if reply.as_ref().is_some_and(is_about_erased) {
            self.store.db.empty_journal()?;
        }
        Ok(reply)
    }

    /// Drops the replies that nobody came for.
    pub(crate) fn forget_replies(self, before: Timestamp) -> Result<()> {
        self.forget_adapter_commands("", before.0 * PER_MILLI)
    }

    pub fn for_adapter(self, system: &str, mut after: i64) -> Result<Vec<(i64, AdapterCommand)>> {
        let sql = format!(
            "SELECT id, command FROM commands WHERE runner = ?1 AND id > ?2 ORDER BY id LIMIT {PAGE}"
        );
        let mut adapter_commands = Vec::new();
        loop {
            let page =
                self.store.all(&sql, cells![system, after], |row| Ok((row.integer(0)?, row.json(1)?)))?;
            let mut is_last = page.len() < PAGE;
            for (id, command) in page {
                after = id;
                if let Command::Tell(_, adapter_command) = command {
                    is_last |= matches!(adapter_command, AdapterCommand::Recall(..));
                    adapter_commands.push((id, adapter_command));
                }
            }
            if is_last || adapter_commands.len() >= MAX_ADAPTER_COMMANDS {
                return Ok(adapter_commands);
            }
        }
    }

    pub(crate) fn forget_adapter_commands(self, system: &str, obeyed: i64) -> Result<()> {
        self.store.delete_any("commands", "runner = ?1 AND id <= ?2", cells![system, obeyed])
    }
}
