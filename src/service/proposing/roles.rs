//! Tells the columns that an application keeps for its own bookkeeping from those that hold data. Pure.

use super::names::{is_among, of_column};
use heck::ToSnakeCase;
use morhub_schemas::Kind;
use morhub_system_adapters::SurveyedColumn;
use morhub_system_adapters::mapping::Native;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Data,
    CreatedAt,
    ChangedAt,
    DeletedAt,
    DeletedFlag,
    Version,
    /// Any other bookkeeping, such as who made the row.
    Private,
}

const CREATED: &[&str] = &["create", "created", "creation", "inserted", "added", "registered", "joined"];
const CHANGED: &[&str] =
    &["update", "updated", "modified", "modify", "modification", "changed", "write", "edited"];
const DELETED: &[&str] = &["delete", "deleted", "deletion", "discarded", "removed"];
/// Words that may stand around those in the name of a time.
const TIME_WORDS: &[&str] =
    &["at", "on", "date", "time", "datetime", "timestamp", "ts", "last", "utc", "gmt"];
const ACTOR_WORDS: &[&str] = &["by", "uid", "user", "id", "last"];
const VERSIONS: &[&str] =
    &["version", "lock_version", "row_version", "record_version", "opt_lock", "version_id"];
const PRIVATE: &[&str] = &[
    "",
    "id",
    "uuid",
    "guid",
    "rowguid",
    "last_login",
    "last_login_at",
    "last_login_on",
    "last_sign_in_at",
    "sign_in_count",
    "is_deleted",
];

/// Whether a name is one of `verbs` with nothing but `padding` around it.
fn says(name: &str, verbs: &[&str], padding: &[&str]) -> bool {
    let rest = Vec::from_iter(name.split('_').filter(|word| !padding.contains(word)));
    let run_together = |word: &str, verb: &str| {
        let other = word.strip_prefix(verb).or_else(|| word.strip_suffix(verb));
        other.is_some_and(|other| other.is_empty() || padding.contains(&other))
    };
    matches!(rest[..], [word] if verbs.iter().any(|verb| run_together(word, verb)))
}

/// SQLite keeps times as text or as seconds, where only the values tell.
fn holds_times(column: &SurveyedColumn, name: &str) -> bool {
    let is_long = column.sample.iter().flatten().all(|value| value.len() >= "1000000000".len());
    let has_values = column.sample.iter().any(Option::is_some);
    matches!(column.kind, Kind::Timestamp | Kind::Date)
        || (column.fits.contains(&Kind::Timestamp) && is_long && (has_values || name.contains('_')))
}

/// A product or a document has a version too. A lock has its first value in any row that has never been edited.
fn may_be_lock(column: &SurveyedColumn, name: &str) -> bool {
    let mut values = column.sample.iter().flatten().peekable();
    !name.starts_with("version")
        || values.peek().is_none()
        || values.any(|value| value == "0" || value == "1")
}

/// Some applications have 0, or a date of zeros, in the rows that are not deleted.
fn is_null_while_alive(column: &SurveyedColumn) -> bool {
    let is_time = |value: &String| value.contains(|c| ('1'..='9').contains(&c));
    let has_other_mark = column.sample.iter().flatten().any(|value| !is_time(value));
    let has_no_null = column.sample.len() > 1 && !column.sample.contains(&None);
    column.nullable
        && column.default.constant().is_none_or(|default| default == Native::Null)
        && !has_other_mark
        && !has_no_null
}

/// Its name says that it marks deleted rows, but it is not known how.
pub fn is_unclear_delete(column: &SurveyedColumn, table: &str) -> bool {
    let name = of_column(&column.name, table, false);
    (says(&name, DELETED, TIME_WORDS) || name == "is_deleted")
        && !matches!(of(column, table), Role::DeletedAt | Role::DeletedFlag)
}

/// Whether it holds truth values in a way that SQL can test.
pub fn is_flag(column: &SurveyedColumn) -> bool {
    matches!(column.kind, Kind::Boolean | Kind::Integer)
        && column.sample.iter().flatten().all(|value| value == "0" || value == "1")
}

/// The name of the column's table is given as `names::of_table` makes it.
pub fn of(column: &SurveyedColumn, table: &str) -> Role {
    let name = of_column(&column.name, table, false);
    let is_time_of = |verbs| says(&name, verbs, TIME_WORDS) && holds_times(column, &name);
    if column.kind == Kind::Date && says(&name, &["registered", "joined"], TIME_WORDS) {
        // A day without a time is rather a fact about a car or a member than about their row.
        Role::Data
    } else if is_time_of(CREATED) {
        Role::CreatedAt
    } else if is_time_of(CHANGED) {
        Role::ChangedAt
    } else if is_time_of(DELETED) && is_null_while_alive(column) {
        Role::DeletedAt
    } else if is_among(&name, &["deleted", "is_deleted"]) && is_flag(column) {
        Role::DeletedFlag
    } else if is_among(&name, VERSIONS) && column.kind == Kind::Integer && column.parent.is_none() {
        if may_be_lock(column, &name) { Role::Version } else { Role::Data }
    } else if is_private(&name) && !(name == "id" && column.parent.is_some()) {
        Role::Private
    } else {
        Role::Data
    }
}

/// Whether the name of a column or a key tells of bookkeeping.
pub fn is_private(name: &str) -> bool {
    let is_event = |padding| [CREATED, CHANGED, DELETED].iter().any(|verbs| says(name, verbs, padding));
    is_event(TIME_WORDS) || is_event(ACTOR_WORDS) || is_among(name, PRIVATE) || is_among(name, VERSIONS)
}

/// It says that a row is in use.
pub fn is_active(column: &SurveyedColumn) -> bool {
    is_flag(column)
        && is_among(&column.name.to_snake_case(), &["active", "is_active", "enabled", "is_enabled"])
}

/// It marks the one of several rows that counts.
pub fn is_preference(column: &SurveyedColumn) -> bool {
    let is_mark = |word| ["default", "primary", "main", "preferred"].contains(&word);
    is_flag(column) && column.name.to_snake_case().split('_').any(is_mark)
}

/// It puts several rows in order.
pub fn is_position(column: &SurveyedColumn) -> bool {
    column.kind == Kind::Integer
        && is_among(&column.name.to_snake_case(), &["sequence", "position", "sort_order", "display_order"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_of_a_change_has_many_names() {
        for name in ["last_update", "write_date", "updated_at", "date_modified", "lastmodified", "updatedat"]
        {
            assert!(says(name, CHANGED, TIME_WORDS), "{name}");
        }
        for name in ["price_updated_at", "updated_by", "date", "writer"] {
            assert!(!says(name, CHANGED, TIME_WORDS), "{name}");
        }
    }
}
