//! Why a table is neither read nor written for now.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspension {
    pub until: Until,
    /// That of its `table` problem.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Until {
    /// Another program has ended its transaction.
    Unlocked,
    /// The table, or one that it refers to, fits its map and can be read again.
    Mended,
    /// The view is as it was, or a person has accepted the one that replaced it.
    Accepted,
}

impl Suspension {
    pub fn for_lock(table: &str) -> Self {
        let message = format!("{table} is locked by another program; end its long transaction");
        Self { until: Until::Unlocked, message }
    }

    pub fn for_new_view(view: &str) -> Self {
        let message = format!(
            "the view {view} has been replaced, and may show other rows now; put the old one back, or run `morhub rescan` \
             for the system to have the rows that the new one lacks count as deleted"
        );
        Self { until: Until::Accepted, message }
    }

    pub fn until_mended(message: String) -> Self {
        Self { until: Until::Mended, message }
    }
}
