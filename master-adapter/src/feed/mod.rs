//! What the master sends to each adapter, and what it knows of each.

pub mod answer;
pub mod membership;
pub mod pacing;
pub mod settling;
