//! Finds the session that keeps a table locked.

use super::Postgres;
use crate::Result;
use crate::connector::Blocker;
use crate::connectors::sql::{Execute, Param, Statement};
use crate::mapping::Native;

/// The other transactions that have a lock on one of the tables $1 or on morhub's, the strongest first.
const HOLDERS: &str = "SELECT virtualtransaction, root::text,
        coalesce('session ' || pid, 'a prepared transaction') || coalesce(' of user ' || usename, '')
            || coalesce(' (' || nullif(application_name, '') || ')', '')
    FROM pg_locks LEFT JOIN pg_stat_activity USING (pid), coalesce(pg_partition_root(relation), relation::regclass) root
    WHERE granted AND locktype = 'relation' AND pid IS DISTINCT FROM pg_backend_pid()
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND (root IN (SELECT to_regclass(name) FROM unnest($1) name)
            OR mode ~ '^(Share|ShareRowExclusive|Exclusive|AccessExclusive)Lock' AND root::text LIKE '%morhub\\_%')
    ORDER BY array_position(ARRAY['AccessShareLock', 'RowShareLock', 'RowExclusiveLock'], mode) DESC NULLS FIRST, pid";

/// The server shows a transaction's age only to its own user. So a long one is known by having been there last time too.
pub fn blocker(db: &mut Postgres, tables: &[String]) -> Result<Blocker> {
    let names = Param::Many(tables.iter().cloned().map(Native::Text).collect());
    let rows = db.query(Statement { sql: HOLDERS.to_owned(), params: vec![names] })?;
    let holders = Vec::from_iter(rows.into_iter().map(|row| Native::columns(row).map(Native::into_text)));
    let earlier = std::mem::replace(
        &mut db.lock_holders,
        holders.iter().map(|[transaction, _, _]| transaction.clone()).collect(),
    );
    let lasting = holders.into_iter().find(|[transaction, _, _]| earlier.contains(transaction));
    Ok(lasting.map_or_else(Blocker::default, |[_, table, holder]| Blocker {
        table: Some(table),
        holder: Some(holder),
    }))
}

pub fn is_building_index(db: &mut Postgres) -> Result<bool> {
    Ok(!db
        .query("SELECT 1 FROM pg_stat_progress_create_index WHERE datname = current_database()")?
        .is_empty())
}
