//! Why rows are being captured, which decides what their changes count as. Pure.

use crate::brake::Verdict;
use crate::mapping::Table;
use crate::state::Loss;
use morhub_schemas::config;

/// More reactions than this from applications' triggers to one edit are taken for a loop.
const MAX_HOPS: u8 = 10;

#[derive(Clone, Debug, Default)]
pub enum Occasion {
    /// The application may have edited them.
    #[default]
    Edit,
    /// morhub has just written, so a change is the reaction of the application's triggers. `hops` counts the
    /// triggers, in all systems, that lie between it and a person's edit.
    Reaction { hops: u8 },
    /// The brake has given its verdict on the losses of one kind in the table of this rank.
    Release { rank: usize, loss: Loss, verdict: Verdict },
}

impl Occasion {
    pub fn hops(&self) -> u8 {
        match self {
            Self::Reaction { hops } => *hops,
            Self::Edit | Self::Release { .. } => 0,
        }
    }

    pub fn is_reaction(&self) -> bool {
        matches!(self, Self::Reaction { .. })
    }

    pub fn is_looping(&self) -> bool {
        self.hops() > MAX_HOPS
    }

    /// Whether the application's own writes to the table count. The reactions of its triggers to morhub's writes do, even
    /// under staging.
    pub fn may_claim(&self, table: &Table) -> bool {
        table.map.mode.publishes() && (table.map.capture != config::Capture::Staging || self.is_reaction())
    }

    /// What is to become of a loss that is found now.
    pub fn verdict(&self, table: &Table, loss: &Loss) -> Verdict {
        match self {
            Self::Release { rank, loss: released, verdict } if *rank == table.rank && released == loss => {
                *verdict
            }
            _ if table.map.brake.is_none() => Verdict::Pass,
            _ => Verdict::Wait,
        }
    }
}
