//! The problems of whole tables, as opposed to those of single rows.

use crate::brake::{self, Urgency};
use crate::mapping::Medium;
use crate::transaction::Transaction;
use morhub_schemas::{Control, Problem, ProblemKind, Request};

/// Tells the master of any change in the problems of whole tables.
pub fn report(tx: &mut Transaction, urgency: Urgency) {
    for table in tx.tables {
        let holds = brake::show_holds(tx, table, urgency);
        let known = tx.state.of(table);
        let keyless = (known.keyless > 0).then(|| {
            let key = table.key_names().join(", ");
            let message = format!(
                "{} rows of {} are not synced, as their key ({key}) is NULL or unreadable; give them one",
                known.keyless, table.name
            );
            Problem::new(ProblemKind::Unreadable, None, None, message)
        });
        let overlong = (known.overlong > 0).then(|| {
                let message = format!(
                    "{} rows of {} are not synced, as their keys are too long for morhub's tables here; shorten them",
                    known.overlong, table.name
                );
                Problem::new(ProblemKind::Unreadable, None, None, message)
            });
        let unfiltered = known.unfiltered.iter().map(|(id, cause)| {
            let message = format!(
                "the map's `where` fails for row {id} ({cause}), so the row counts as inside only if it was; \
                     correct the row or the map"
            );
            Problem::new(ProblemKind::Unreadable, None, None, message)
        });
        let unread = Vec::from_iter(keyless.into_iter().chain(overlong).chain(unfiltered));
        let refused = known.refused.clone().map(|message| {
            Problem::new(
                if table.medium == Medium::Api { ProblemKind::Table } else { ProblemKind::File },
                None,
                None,
                message,
            )
        });
        let problems = Vec::from_iter(
            unread.into_iter().chain(refused).chain(table.broken.iter().cloned()).chain(holds),
        );
        report_table(tx, &table.type_name, problems);
    }
    let suspended = tx
        .state
        .tables
        .iter()
        .filter_map(|(name, known)| Some((name.clone(), known.suspended.clone()?.message)));
    for (type_name, message) in Vec::from_iter(suspended) {
        let problem = Problem::new(ProblemKind::Table, None, None, message);
        report_table(tx, &type_name, vec![problem]);
    }
}

fn report_table(tx: &mut Transaction, type_name: &str, problems: Vec<Problem>) {
    let known = tx.state.tables.entry(type_name.to_owned()).or_default();
    if known.reported != problems {
        known.reported.clone_from(&problems);
        let request = Request { type_name: type_name.to_owned(), ..Request::default() };
        tx.send(&request.with(Control::Problems(problems)));
    }
}
