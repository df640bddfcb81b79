//! Reading the store, for people and for subscribers.

pub mod browsing;
pub mod publishing;
pub mod reach;
pub mod replies;
pub mod trees;
pub mod versions;
