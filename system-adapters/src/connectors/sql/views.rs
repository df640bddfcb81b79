//! What views need in every dialect. They have no unique index and no foreign keys of their own.

use super::{Dialect, Fault, joined, select, sources};
use crate::connector::Cause;
use crate::mapping::{Column, DefaultValue, Description, Row, Table, View, only_readable};
use crate::{Error, Result};
use foldhash::HashMap;
use morhub_schemas::{Digest, excerpt};
use std::collections::BTreeMap;

/// All tables and views by name, and each view with its SQL.
pub type Definitions = BTreeMap<String, Option<String>>;

/// A view that takes no writes so far, where only its SQL tells what it reads. A column that has a table's name counts
/// as that table, which at worst raises a needless question about a delete.
pub fn from_source(name: &str, all: &Definitions) -> View {
    let source = |name: &str| all.get(name).and_then(Option::as_deref);
    let mut beneath = Vec::<String>::new();
    let mut unread = vec![name];
    while let Some(next) = unread.pop() {
        let words = sources::tokens(source(next).unwrap_or_default());
        for other in all.keys().filter(|other| *other != name && words.contains(&other.to_lowercase())) {
            if !beneath.contains(other) {
                beneath.push(other.clone());
                unread.push(other);
            }
        }
    }
    let queries =
        Vec::from_iter(source(name).into_iter().chain(beneath.iter().filter_map(|name| source(name))));
    View { definition: Digest::of(&queries), beneath, aliases: aliases(&queries), ..View::default() }
}

/// The names that some queries may give to anything but the column of that name, in lower case.
pub fn aliases(queries: &[impl AsRef<str>]) -> Vec<String> {
    let mut aliases = Vec::new();
    for query in queries {
        for words in sources::tokens(query.as_ref()).windows(4) {
            let [source, before, name, after] = words else { continue };
            let is_plain = [",", ".", "(", "select", "distinct"].contains(&before.as_str())
                || (before == "as" && source == name);
            if !is_plain && [",", "from"].contains(&after.as_str()) {
                aliases.push(name.clone());
            }
        }
    }
    aliases
}

/// Nothing tells which row of a table beneath a view is the view's, so the rows that refer to it cannot be counted. A
/// delete must therefore be asked about if any foreign key would act on it. So it must if the table has columns that the
/// view does not show, since those cannot be saved.
pub fn note_unwatched<D: Dialect>(db: &mut D, description: &mut Description) -> Result<()> {
    let Some(view) = &description.view else { return Ok(()) };
    let losses = &mut description.aftermath.of_delete;
    for table in &view.beneath {
        let acting = db.referrers(table)?.into_iter().filter(|reference| reference.acts);
        losses.unwatched.extend(acting.map(|reference| reference.table));
        let hides_data = |beneath: Description| {
            let holds_no_data = |column: &Column| {
                let is_given_out = column.is_numbered || column.default == DefaultValue::Computed;
                column.generated || (is_given_out && beneath.primary_key == [column.name.as_str()])
            };
            let is_shown = |column: &Column| {
                let mut same_named =
                    description.columns.iter().filter(|shown| shown.name.eq_ignore_ascii_case(&column.name));
                !view.aliases.contains(&column.name.to_lowercase())
                    && same_named.any(|shown| !shown.generated)
            };
            beneath.view.is_none()
                && !beneath.columns.iter().all(|column| holds_no_data(column) || is_shown(column))
        };
        if db.describe(table)?.is_none_or(hides_data) {
            losses.unwatched.push(table.clone());
        }
    }
    if losses.is_untriable {
        losses.unwatched.extend(view.beneath.iter().cloned());
    }
    Ok(())
}

/// Whether two of the rows have one key.
pub fn has_twins(table: &Table, rows: &[Row]) -> bool {
    let mut keys = HashMap::default();
    rows.iter().any(|row| {
        let key = &row[..table.key_len];
        table.id_of(row).is_some_and(|id| keys.insert(id, key) == Some(key))
    })
}

/// See [`crate::connector::Catalogue::check_view`].
pub fn fault<D: Dialect>(db: &mut D, table: &Table, view: &View) -> Result<Option<String>> {
    let name = &table.name;
    let keys = select::ordered(db, table, &table.key_places());
    let grouped = joined((0..table.key_len).map(|at| select::column(db, table, at)), ", ");
    // The counts have every column worked out, so that an expression which fails for one row shows here.
    let counts = (0..table.watched_len).map(|at| format!("count({}) >= 0", select::column(db, table, at)));
    let twins =
        format!("{keys} GROUP BY {grouped} HAVING count(*) > 1 AND {} LIMIT 1", joined(counts, " AND "));
    match answer(db, twins)? {
        Err(cause) => return Ok(Some(format!("the view {name} cannot be read: {cause}"))),
        Ok(rows) => {
            if let Some(id) = rows.first().and_then(|key| table.id_of(key)) {
                return Ok(Some(format!(
                    "several rows of the view {name} have the key {}; make ({}) unique in it",
                    excerpt(&id.0.into()),
                    table.key_names().join(", ")
                )));
            }
        }
    }
    if !table.map.mode.subscribes() || view.unwritable.is_some() {
        return Ok(None);
    }
    let refusal = answer(db, format!("{keys} LIMIT 0 {}", D::LOCK))?.err();
    Ok(refusal.map(|cause| only_readable(name, &format!("cannot be locked for a write ({cause})"))))
}

/// The rows of a query, or what the database has against it.
fn answer<D: Dialect>(db: &mut D, sql: String) -> Result<Result<Vec<Row>, String>> {
    match db.run(&sql.into()) {
        Ok(done) => Ok(Ok(done.rows)),
        Err(Fault::Refused(refusal)) if refusal.cause == Cause::Locked => Err(Error::Busy),
        Err(Fault::Refused(refusal)) => Ok(Err(refusal.message)),
        Err(Fault::Error(error)) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_that_a_view_computes_is_told_from_one_that_it_shows() {
        let query =
            "CREATE VIEW v AS SELECT id, u.name, `u`.`city` AS `city`, '****' || substr(card, 13) AS card,
            upper(bio) bio, nick AS login FROM u";
        assert_eq!(aliases(&[query]), ["card", "bio", "login"]);
    }
}
