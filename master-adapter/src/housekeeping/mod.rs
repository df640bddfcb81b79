//! What the master does unasked, when it starts and as time passes.

pub mod comparer;
pub mod reevaluation;
pub mod renaming;
pub mod retention;
