//! Turns requests into changes of records, inside the master's transaction.
//!
//! What a batch of requests needs is read into memory first. Each request then goes three steps, against that memory:
//! its record and [`facts`] are read, [`crate::rules::plan`] decides without any I/O, and [`writing`] writes the plan.
//! The requests go in turn, since one may refer to the row that the one before has linked. A row without a link
//! first gets its record from [`identity`] or [`found`], which may list a problem on the way.
//!
//! | For | Read |
//! |---|---|
//! | every change of a record | [`intake`] |
//! | an adapter's requests | [`change_batch`], then [`request`] |
//! | other programs' documents | [`documents`], then [`submission`] and [`reservation`] |
//! | what both of those need | [`read_ahead`], [`references`], [`identity`], [`tree`] |
//! | a first scan | [`found`], [`load`], [`doubles`] |
//! | merges and erasures | [`merging`], [`splittable`], [`following`], [`erasure`] |
//! | a system that is installed again | [`inventory`], [`recall`], [`unwatched`], [`absence`] |
//! | a restore | [`resync`], [`placement`], [`mismatch`] |

pub mod absence;
pub mod change_batch;
pub mod documents;
pub mod doubles;
pub mod erasure;
pub mod facts;
pub mod following;
pub mod found;
pub mod identity;
pub mod intake;
pub mod inventory;
pub mod load;
pub mod merging;
pub mod mismatch;
pub mod placement;
pub mod read_ahead;
pub mod recall;
pub mod references;
pub mod request;
pub mod reservation;
pub mod resync;
pub mod splittable;
pub mod submission;
pub mod tree;
pub mod unwatched;
pub mod writing;
