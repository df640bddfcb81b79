//! A `TIMESTAMP` can only be given in the session's time zone, which repeats an hour when the clocks go back. A statement
//! with an instant near that hour is run under the zone's present offset, in which every time means one instant.

use super::MySql;
use crate::Result;
use crate::connectors::sql::{Execute, Param, Statement};
use crate::mapping::Native;
use jiff::{SignedDuration, Timestamp};

/// No zone sets its clocks back by more.
const NEAR: SignedDuration = SignedDuration::from_hours(2);
const DAY_SECONDS: i64 = 86_400;
const ZONE: &str = "@@session.time_zone";

/// Makes a parameter in UTC into a time in the session's zone.
pub fn localised(mark: &str) -> String {
    format!("CONVERT_TZ(TRIM(TRAILING 'Z' FROM {mark}), '+00:00', {ZONE})")
}

/// The offset to run a statement under, if the session's zone will not do.
pub fn offset_needed(db: &mut MySql, statement: &Statement) -> Result<Option<String>> {
    if db.server.time_zone.starts_with(['+', '-']) || !statement.sql.contains(ZONE) {
        return Ok(None);
    }
    for param in &statement.params {
        if let Param::One(Native::Text(text)) = param
            && text.ends_with('Z')
            && let Ok(instant) = text.parse()
            && is_near_repeat(db, instant)?
        {
            let seconds = offset_at(db, Timestamp::now())?;
            let sign = if seconds < 0 { '-' } else { '+' };
            let minutes = seconds.abs() / 60;
            return Ok(Some(format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60)));
        }
    }
    Ok(None)
}

/// The server is asked once about each day, so that ordinary writes cost no more.
fn is_near_repeat(db: &mut MySql, instant: Timestamp) -> Result<bool> {
    let day = instant.as_second().div_euclid(DAY_SECONDS);
    if db.plain_days.contains(&day) {
        return Ok(false);
    }
    if !goes_back(db, day * DAY_SECONDS, (day + 1) * DAY_SECONDS)? {
        db.plain_days.insert(day);
        return Ok(false);
    }
    goes_back(db, instant.as_second(), instant.as_second())
}

/// Whether the clocks go back between two times in Unix seconds, or near either.
fn goes_back(db: &mut MySql, first: i64, last: i64) -> Result<bool> {
    match (Timestamp::from_second(first - NEAR.as_secs()), Timestamp::from_second(last + NEAR.as_secs())) {
        (Ok(before), Ok(after)) => Ok(offset_at(db, before)? > offset_at(db, after)?),
        _ => Ok(false),
    }
}

/// In seconds.
fn offset_at(db: &mut MySql, instant: Timestamp) -> Result<i64> {
    let utc = instant.strftime("%Y-%m-%d %H:%M:%S").to_string();
    let sql = format!("SELECT TIMESTAMPDIFF(SECOND, ?, CONVERT_TZ(?, '+00:00', {ZONE}))");
    Ok(db.query_integer(Statement::with(sql, &[&utc, &utc]))?.unwrap_or(0))
}
