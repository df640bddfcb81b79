//! What a map must heed if its table is a view.

use super::Table;
use morhub_schemas::Digest;
use morhub_schemas::config::{Capture, Create, OnDelete};

#[derive(Clone, Default)]
pub struct View {
    /// Changes when it is replaced by another query, or one of the views beneath it is.
    pub definition: Digest,
    /// The tables and views that it reads, directly or through others.
    pub beneath: Vec<String>,
    /// The names, in lower case, under which it may show something else than the column of that name.
    pub aliases: Vec<String>,
    /// Why none of its rows may be written, as words that follow its name.
    pub unwritable: Option<String>,
    pub takes_inserts: bool,
    pub takes_deletes: bool,
    /// The database tells the key that it has given a new row.
    pub tells_key: bool,
}

impl View {
    pub const NOT_UPDATABLE: &str = "cannot be updated";
}

/// The mistake of a map that would write to a view, of which `cause` is true.
pub fn only_readable(view: &str, cause: &str) -> String {
    format!("the view {view} {cause}; to only read it, set `mode = \"publish\"`")
}

/// What a map asks of its view that this cannot do.
pub(super) fn mistakes(table: &Table, view: &View) -> Vec<String> {
    let Table { name, map, .. } = table;
    let mut mistakes = Vec::new();
    if !matches!(map.capture, Capture::Poll(_)) {
        mistakes.push(format!("{name} is a view, which can only be polled; set `capture = \"poll\"`"));
    }
    if !map.mode.subscribes() {
        return mistakes;
    }
    if let Some(cause) = &view.unwritable {
        mistakes.push(only_readable(name, cause));
        return mistakes;
    }
    let creates = !matches!(map.create, Create::Never);
    let is_given = |at: &usize| table.is_filled(*at) || table.fields.iter().any(|field| field.writes_to(*at));
    if creates && !view.takes_inserts {
        mistakes.push(format!("the view {name} takes no inserts; set `create = false`"));
    } else if creates
        && !view.tells_key
        && let Some(at) = (0..table.key_len).find(|at| !is_given(at))
    {
        mistakes.push(format!(
            "the database does not tell the key of a row that is inserted into the view {name}; map column {}, fill it \
             under `insert`, or set `create = false`",
            table.columns[at].name
        ));
    }
    if matches!(map.on_delete, OnDelete::Delete) && !view.takes_deletes {
        mistakes.push(format!("the view {name} takes no deletes; set `on_delete = \"keep\"`"));
    }
    mistakes
}
