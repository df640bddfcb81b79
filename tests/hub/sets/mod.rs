//! Properties that have any number of members.

mod documents;
mod lists;
mod references;
