//! What comes of one step of an adapter.

use crate::apply::Effect;
use morhub_schemas::wire::ToMaster;

#[derive(Default)]
pub struct Step {
    pub messages: Vec<ToMaster>,
    /// There is more to do at once, whether or not a feed arrives.
    pub busy: bool,
    pub situation: Situation,
    /// In a dry run: what it has done to rows.
    pub effects: Vec<Effect>,
}

/// What whoever runs the adapter should know of a step.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Situation {
    #[default]
    Ordinary,
    /// The database or the master store had been restored, and the adapter has begun to mend that.
    Resynced,
    /// It installs nothing for now, since someone may be loading a dump.
    AwaitsLoad,
    /// The application's locks keep it from making its triggers, or from applying its feed. It will try again.
    LockedOut,
}
