//! Statements whose outcome nobody waits for. They go to the server together with the next one that is waited for, which
//! saves a round trip for each.

use super::faults::fault;
use super::values;
use crate::connectors::sql::{Statement, server};
use crate::{Error, Result};
use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use tokio::runtime::Runtime;
use tokio_postgres::Client;

/// No more statements wait once they come to this many bytes.
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Pipeline {
    waiting: Vec<Waiting>,
    bytes: usize,
    /// One of them has failed. Undoing a savepoint would hide that, so nothing is sent until the transaction has ended.
    has_failed: bool,
}

enum Waiting {
    Script(String),
    Prepared { prepared: tokio_postgres::Statement, statement: Statement, has_undefined: bool },
}

impl Waiting {
    async fn run(&self, client: &Client) -> Result<(), tokio_postgres::Error> {
        match self {
            Self::Script(sql) => client.batch_execute(sql).await,
            Self::Prepared { prepared, statement, has_undefined } => {
                let params = values::params(statement, *has_undefined);
                client.execute(prepared, &Vec::from_iter(params.iter().map(Box::as_ref))).await.map(drop)
            }
        }
    }
}

impl Pipeline {
    pub fn has_room(&self) -> bool {
        self.bytes < MAX_BYTES
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn add_script(&mut self, sql: String) {
        self.waiting.push(Waiting::Script(sql));
    }

    /// See [`values::params`] for `has_undefined`.
    pub fn add(&mut self, prepared: tokio_postgres::Statement, statement: Statement, has_undefined: bool) {
        self.bytes += statement.size();
        self.waiting.push(Waiting::Prepared { prepared, statement, has_undefined });
    }

    /// Sends all that waits, and then `request`. An `Err` is never about `request` itself.
    pub fn send<T>(
        &mut self,
        runtime: &Runtime,
        client: &Client,
        request: impl Future<Output = T>,
    ) -> Result<T> {
        if self.has_failed {
            return Err(Error::Unavailable("an earlier statement of the transaction has failed".to_owned()));
        }
        let waiting = std::mem::take(&mut self.waiting);
        self.bytes = 0;
        let send_all = async {
            let mut earlier = Vec::from_iter(waiting.iter().map(|waiting| Box::pin(waiting.run(client))));
            // The driver queues a statement when it is first polled. One that ends at once has failed before that, and
            // the rest, which may end in the commit, must not go without it.
            for statement in &mut earlier {
                statement.now_or_never().transpose()?;
            }
            let (earlier, outcome) = join(join_all(earlier), request).await;
            earlier.into_iter().collect::<Result<(), _>>().map(|()| outcome)
        };
        server::wait(runtime, send_all)?.map_err(|error| {
            self.has_failed = true;
            fault(error).into()
        })
    }
}
