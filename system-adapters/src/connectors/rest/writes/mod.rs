//! Writing to the API. An intent is kept of each write until the adapter's transaction has committed.

mod create;
mod delete;
mod guard;
mod intents;
mod lead;
mod recovery;
mod setbacks;
mod update;

pub use intents::Intents;
pub use recovery::recover;

use super::http::Fault;
use super::listing::{self, vanished::Vanished};
use super::resource::Resource;
use crate::Result;
use crate::connector::{Cause, Refusal, Write, Written};
use crate::mapping::native_id;
use guard::Guard;
use morhub_schemas::Digest;
use setbacks::Refusals;

#[derive(Default)]
pub struct Writer {
    refusals: Refusals,
    guard: Guard,
}

fn refusal(cause: Cause, message: impl Into<String>) -> Written {
    Err(Refusal { cause, message: message.into() })
}

impl Writer {
    /// Where listings note the rows that they show.
    pub fn vanished(&mut self) -> &mut Vanished {
        self.guard.vanished()
    }

    pub fn write(
        &mut self,
        resource: &mut Resource,
        intents: &mut Intents,
        write: &Write,
    ) -> Result<Written> {
        let table = resource.table;
        // Without a whole listing, nothing says that a new row is not there already.
        if listing::has_failed(table, resource.local)? {
            return Ok(refusal(Cause::Other, "nothing is written until its listing can be read"));
        }
        let name = Digest::of(&(&table.type_name, format!("{write:?}")));
        let version = resource.local.version(table)?;
        if let Some(refusal) = self.refusals.standing(name, version, resource.budget) {
            return Ok(Err(refusal));
        }
        if !resource.budget.allows_write() {
            return Ok(refusal(Cause::Later, ""));
        }
        let outcome = match write {
            Write::Insert(record, cells) => create::create(resource, intents, *record, cells),
            Write::Update(key, cells) => {
                update::update(resource, intents, &mut self.guard, &native_id(key).unwrap_or_default(), cells)
            }
            Write::Delete(key) => {
                delete::delete(resource, intents, &mut self.guard, &native_id(key).unwrap_or_default())
            }
        };
        let written = match outcome {
            Ok(written) => written,
            Err(Fault::Later) => refusal(Cause::Later, ""),
            Err(Fault::Failed(cause) | Fault::Unknown(cause)) => refusal(Cause::Other, cause),
            Err(Fault::Down(error)) => return Err(error),
        };
        match &written {
            Err(refusal) if !refusal.cause.is_circumstance() => {
                self.refusals.note(name, version, refusal.clone())
            }
            _ => self.refusals.forget(name),
        }
        Ok(written)
    }
}
