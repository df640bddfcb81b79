//! The locks of the application's that making or dropping a trigger must wait for.

use super::MySql;
use crate::Result;
use crate::connector::{Blocker, Cause, Refusal};
use crate::connectors::sql::{Execute, Fault};
use crate::mapping::Native;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use std::time::Duration;
use tokio::time::timeout;

/// How often to look whether a statement that takes its time is waiting.
const GLANCE: Duration = Duration::from_millis(20);
const INTERRUPTED: u16 = 1317;

enum StatementEnd {
    Done,
    Interrupted,
}

/// Runs a statement, unless it must wait longer than `patience` for a table. Even readers queue behind it meanwhile.
/// The server's own limit cannot be under a second, so a second connection ends the wait.
pub fn alter(db: &mut MySql, sql: &str, patience: Duration) -> Result<(), Fault> {
    let ending = db.with(async |connection| {
        let session = connection.id();
        let options = connection.opts().clone();
        let mut statement = connection.query_drop(sql);
        if let Ok(outcome) = timeout(patience, &mut statement).await {
            return outcome.map(|()| StatementEnd::Done);
        }
        // A user who may have only one connection is left with the server's limit.
        let Ok(mut second) = Conn::new(options).await else {
            return statement.await.map(|()| StatementEnd::Done);
        };
        let outcome = loop {
            end_wait(&mut second, session).await.ok();
            if let Ok(outcome) = timeout(GLANCE, &mut statement).await {
                break outcome;
            }
        };
        second.disconnect().await.ok();
        match outcome {
            Err(mysql_async::Error::Server(failure)) if failure.code == INTERRUPTED => {
                Ok(StatementEnd::Interrupted)
            }
            outcome => outcome.map(|()| StatementEnd::Done),
        }
    })?;
    match ending {
        StatementEnd::Done => Ok(()),
        StatementEnd::Interrupted => {
            Err(Fault::Refused(Refusal { cause: Cause::Locked, message: "it is locked".into() }))
        }
    }
}

async fn end_wait(second: &mut Conn, session: u32) -> mysql_async::Result<()> {
    let is_waiting = format!(
        "SELECT 1 FROM information_schema.processlist WHERE id = {session} AND state LIKE 'Waiting for % lock'"
    );
    if second.query_first::<u8, _>(is_waiting).await?.is_some() {
        second.query_drop(format!("KILL QUERY {session}")).await?;
    }
    Ok(())
}

/// The server does not tell who has a lock on a table, so this names the database's oldest open transaction.
pub fn blocker(db: &mut MySql, suspects: &[String]) -> Result<Blocker> {
    let sql = "SELECT CONCAT('a transaction (the oldest is that of session ', p.id, ' of user ', p.user, ')')
        FROM information_schema.innodb_trx t JOIN information_schema.processlist p ON p.id = t.trx_mysql_thread_id
        WHERE p.id <> CONNECTION_ID() AND p.db = DATABASE() ORDER BY t.trx_started, p.id LIMIT 1";
    let holder = match db.run(&sql.into()) {
        Ok(done) => done.rows.into_iter().flatten().map(Native::into_text).next(),
        Err(Fault::Refused(_)) => {
            Some("another program (information_schema.innodb_trx shows it to a user with PROCESS)".to_owned())
        }
        Err(Fault::Error(error)) => return Err(error),
    };
    Ok(Blocker { table: table_in_use(db, suspects)?, holder })
}

/// One of the suspects, or else of morhub's own tables, that is under `LOCK TABLES` or in a running statement.
fn table_in_use(db: &mut MySql, suspects: &[String]) -> Result<Option<String>> {
    let rows = db.query("SHOW OPEN TABLES WHERE `Database` = DATABASE() AND In_use > 0")?;
    let in_use = Vec::from_iter(rows.into_iter().map(|row| Native::columns::<2>(row)[1].clone().into_text()));
    let suspect = in_use.iter().find(|name| suspects.contains(name));
    Ok(suspect.or(in_use.iter().find(|name| name.starts_with("morhub_"))).cloned())
}
