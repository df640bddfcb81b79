//! The staging table, in which an application leaves its requests and finds their results.

use super::Connector;
use crate::Result;
use crate::mapping::Table;
use morhub_schemas::{NativeId, Timestamp};

pub trait Staging {
    /// Makes the table if it is missing.
    fn create_staging_table(&mut self) -> Result<()>;

    /// Whether there is anything to take. It is called while idle, so it is cheap and writes nothing.
    fn has_staged_requests(&mut self) -> Result<bool>;

    /// The oldest staged requests that have not been taken before.
    fn take_staged_requests(&mut self, limit: usize) -> Result<Vec<StagedRequest>>;

    fn finish_staged_requests(&mut self, staged_results: &[StagedResult]) -> Result<()>;

    /// Lets the staged requests that have no answer be taken again.
    fn reopen_staged_requests(&mut self) -> Result<()>;

    /// Removes the answered staged requests about a row.
    fn forget_staged_requests(&mut self, table: &Table, id: &NativeId) -> Result<()>;
}

/// A row of the staging table. Its JSON is still as the application wrote it.
pub struct StagedRequest {
    pub id: i64,
    pub type_name: String,
    pub native_id: Option<NativeId>,
    pub changes: String,
    pub deleted: bool,
    pub expect: String,
    pub time: Option<Timestamp>,
}

pub struct StagedResult {
    pub staged_request: i64,
    pub status: String,
    pub result: String,
    pub native_id: Option<NativeId>,
}

/// Whether there is a staged request to take. Only for a system that has a map with staging.
pub fn has_staged_requests(db: &mut dyn Connector) -> Result<bool> {
    db.staging().map_or(Ok(false), Staging::has_staged_requests)
}
