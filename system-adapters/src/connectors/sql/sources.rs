//! Which tables an application's triggers write to, by their source. Pure.
//!
//! It knows just enough SQL to find the names after `INTO`, `UPDATE`, `DELETE` and `TRUNCATE`. Where it misses one,
//! a delete is still seen to remove rows, and is held.

use std::collections::{BTreeMap, BTreeSet};

/// A trigger that is not morhub's. One for several events is listed for each.
pub struct Trigger {
    pub table: String,
    /// `INSERT`, `UPDATE` or `DELETE`.
    pub event: String,
    pub writes: Writes,
}

/// Tables by their names in lower case, without a schema.
#[derive(Debug, Default, PartialEq)]
pub struct Writes {
    pub inserts: BTreeSet<String>,
    pub updates: BTreeSet<String>,
    pub deletes: BTreeSet<String>,
    /// Those of `deletes` that lose every row.
    pub empties: BTreeSet<String>,
    /// It calls a routine whose source is not known.
    pub is_opaque: bool,
}

/// The sources of stored procedures and functions, where they may be read. Each is under its name in lower case, both
/// with and without the schema.
pub type Routines = BTreeMap<String, Vec<Option<String>>>;

impl Writes {
    pub fn of(source: &str) -> Self {
        Self::through(source, &Routines::new())
    }

    /// What a source writes, itself or through the routines that it calls.
    pub fn through(source: &str, routines: &Routines) -> Self {
        let mut writes = Self::default();
        let mut followed = BTreeSet::new();
        let mut unread = vec![source];
        while let Some(source) = unread.pop() {
            let tokens = tokens(source);
            writes.note_statements(&tokens);
            for name in called(&tokens, routines) {
                let Some(bodies) = routines.get(&name) else {
                    writes.is_opaque = true;
                    continue;
                };
                if followed.insert(name) {
                    writes.is_opaque |= bodies.contains(&None);
                    unread.extend(bodies.iter().flatten().map(String::as_str));
                }
            }
        }
        writes
    }

    fn note_statements(&mut self, tokens: &[String]) {
        for statement in tokens.split(|token| token == ";") {
            for (at, word) in statement.iter().enumerate() {
                let rest = &statement[at + 1..];
                match word.as_str() {
                    "into" if at > 0 && statement[at - 1] == "replace" => {
                        self.inserts.extend(name_at(rest));
                        self.deletes.extend(name_at(rest));
                    }
                    "into" => self.inserts.extend(name_at(rest)),
                    "update" => self.updates.extend(name_at(rest)),
                    // In SQLite a trigger's source begins with its event.
                    "delete" if rest.first().is_some_and(|next| next != "on") => self.note_delete(rest),
                    // With a bracket it is MySQL's function for numbers.
                    "truncate" if rest.first().is_some_and(|next| next != "(") => {
                        self.deletes.extend(rest.split(|token| token == ",").filter_map(name_at));
                    }
                    _ => {}
                }
            }
        }
    }

    /// `rest` follows `DELETE`. In MySQL one statement can remove rows from every table that it joins.
    fn note_delete(&mut self, rest: &[String]) {
        let is_joined = rest[0] != "from";
        for (at, word) in rest.iter().enumerate() {
            if at == 0 && !is_joined || is_joined && (word == "from" || word == "join") {
                self.deletes.extend(name_at(&rest[at + 1..]));
                if !rest.iter().any(|word| word == "where") {
                    self.empties.extend(name_at(&rest[at + 1..]));
                }
            }
        }
    }

    fn all(&self) -> impl Iterator<Item = &String> {
        self.inserts.iter().chain(&self.updates).chain(&self.deletes)
    }
}

/// The words and punctuation of SQL, in lower case and without quotes. Comments and strings are left out.
pub fn tokens(source: &str) -> Vec<String> {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
    let mut tokens = Vec::new();
    let mut rest = source.trim_start();
    while let Some(first) = rest.chars().next() {
        let up_to = |skip: usize, end: &str| rest[skip..].split_once(end).unwrap_or((&rest[skip..], ""));
        let (token, after) = match first {
            '-' if rest.starts_with("--") => ("", up_to(2, "\n").1),
            '/' if rest.starts_with("/*") => ("", up_to(2, "*/").1),
            '\'' => ("", up_to(1, "'").1),
            '"' | '`' => up_to(1, &rest[..1]),
            '[' => up_to(1, "]"),
            _ if is_in_word(first) => rest.split_at(rest.find(|c| !is_in_word(c)).unwrap_or(rest.len())),
            _ => rest.split_at(first.len_utf8()),
        };
        if !token.is_empty() {
            tokens.push(token.to_lowercase());
        }
        rest = after.trim_start();
    }
    tokens
}

/// The procedures that are called, and the known functions.
fn called(tokens: &[String], routines: &Routines) -> Vec<String> {
    let mut names = Vec::new();
    for at in 0..tokens.len() {
        match &tokens[at..] {
            [call, schema, dot, name, ..] if call == "call" && dot == "." => {
                names.push(format!("{schema}.{name}"))
            }
            [call, name, ..] if call == "call" => names.push(name.clone()),
            [name, bracket, ..] if bracket == "(" && routines.contains_key(name) => names.push(name.clone()),
            _ => {}
        }
    }
    names
}

/// Whether a source calls a function that is not among the `known` words.
pub fn calls_unknown_function(source: &str, known: &BTreeSet<String>) -> bool {
    let tokens = tokens(source);
    for at in 0..tokens.len() {
        let [name, bracket, ..] = &tokens[at..] else { break };
        let is_name = name.starts_with(|first: char| first.is_alphabetic() || first == '_');
        let is_table = match &tokens[..at] {
            [.., word, _, dot] if dot == "." => word == "into",
            [.., word] => word == "into",
            [] => false,
        };
        if is_name && bracket == "(" && !is_table && !known.contains(name) {
            return true;
        }
    }
    false
}

fn name_at(tokens: &[String]) -> Option<String> {
    match tokens {
        [_, dot, name, ..] if dot == "." => Some(name.clone()),
        [word, _, rest @ ..] if word == "or" => name_at(rest),
        [word, rest @ ..] if ["table", "only", "ignore", "low_priority"].contains(&word.as_str()) => {
            name_at(rest)
        }
        _ => tokens.first().cloned(),
    }
}

/// The triggers that an event in `table` may set off: its own, and those of each table that one of them writes to.
pub fn set_off<'t>(triggers: &'t [Trigger], table: &str, event: &str) -> Vec<&'t Trigger> {
    let (mut reached, mut left): (Vec<_>, Vec<_>) =
        triggers.iter().partition(|trigger| trigger.table == table && trigger.event == event);
    let mut next = 0;
    while let Some(&cause) = reached.get(next) {
        let is_written =
            |trigger: &mut &Trigger| cause.writes.all().any(|name| *name == trigger.table.to_lowercase());
        reached.extend(left.extract_if(.., is_written));
        next += 1;
    }
    reached
}

/// Whether the triggers of `table` fill the table `copy` with each new row, and keep it up to date.
pub fn is_kept_by(triggers: &[Trigger], table: &str, copy: &str) -> bool {
    let copy = copy.to_lowercase();
    let on = |event: &'static str| {
        triggers.iter().filter(move |trigger| trigger.table == table && trigger.event == event)
    };
    on("INSERT").any(|trigger| trigger.writes.inserts.contains(&copy))
        && on("UPDATE").any(|trigger| trigger.writes.all().any(|name| *name == copy))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tables_that_lose_rows_are_found() {
        for (source, expected) in [
            ("DELETE FROM film_text WHERE film_id = old.film_id", vec!["film_text"]),
            ("CREATE TRIGGER x AFTER DELETE ON t BEGIN DELETE FROM \"My Notes\"; END", vec!["my notes"]),
            ("delete from only shop.`a` where id in (select id from b)", vec!["a"]),
            ("DELETE n FROM notes n JOIN pads p ON p.id = n.pad WHERE 1", vec!["notes", "pads"]),
            ("TRUNCATE TABLE ONLY a, shop.b CASCADE; SET x = TRUNCATE(y, 2)", vec!["a", "b"]),
            ("REPLACE INTO totals VALUES (1)", vec!["totals"]),
            ("INSERT INTO audit VALUES ('delete from a'); -- delete from b\n/* delete from c */", vec![]),
            ("delete from 'unended", vec![]),
        ] {
            assert_eq!(Vec::from_iter(Writes::of(source).deletes), expected, "{source}");
        }
    }

    #[test]
    fn routines_are_followed_where_they_can_be_read() {
        let routines = [
            ("outer", Some("delete from a where inner(1); call outer")),
            ("inner", Some("delete from b where 1")),
            ("secret", None),
        ];
        let routines =
            Routines::from(routines.map(|(name, body)| (name.to_owned(), vec![body.map(str::to_owned)])));
        for (source, deletes, is_opaque) in [
            ("CALL outer(old.id)", vec!["a", "b"], false),
            ("SET @x = inner(now())", vec!["b"], false),
            ("DO secret()", vec![], true),
            ("CALL unlisted", vec![], true),
            ("CALL elsewhere.outer", vec![], true),
        ] {
            let writes = Writes::through(source, &routines);
            assert_eq!(writes.is_opaque, is_opaque, "{source}");
            assert_eq!(Vec::from_iter(writes.deletes), deletes, "{source}");
        }
    }

    #[test]
    fn one_trigger_sets_off_another() {
        let trigger = |table: &str, event: &str, source| Trigger {
            table: table.to_owned(),
            event: event.to_owned(),
            writes: Writes::of(source),
        };
        let triggers = [
            trigger("audit", "INSERT", "delete from archive where 1"),
            trigger("film", "DELETE", "insert into audit values (1)"),
            trigger("film", "INSERT", "insert into film_text values (1); insert into notes values (1)"),
            trigger("film", "UPDATE", "update film_text set title = new.title"),
        ];
        let reached = set_off(&triggers, "film", "DELETE");
        assert_eq!(Vec::from_iter(reached.iter().map(|trigger| &trigger.table)), ["film", "audit"]);
        assert!(is_kept_by(&triggers, "film", "film_text") && !is_kept_by(&triggers, "film", "notes"));
    }
}
