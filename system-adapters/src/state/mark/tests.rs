use super::*;
use crate::mapping::example::people;

impl Mark {
    /// `story` has entries of the log: `i` is an insert, `d` a delete, and any other letter an update of that column.
    /// Each has its time, and those of one time are from one statement.
    pub fn after(story: &[(char, i64)]) -> Self {
        let table = people();
        let mut mark = Self::default();
        for (letter, time) in story {
            let change = Change {
                type_name: table.type_name.clone(),
                old: None,
                new: None,
                columns: format!("{letter}{}", Change::SEPARATOR),
                time: Timestamp(*time),
                together: Some(Together::Statement(1, *time)),
                own: false,
            };
            match letter {
                'i' => mark.note_insert(&table, &change),
                'd' => mark = mark.after_delete(&change),
                _ => mark.note_update(&change),
            }
        }
        mark
    }

    pub fn with_columns(columns: BTreeMap<String, Timestamp>) -> Self {
        Self { columns, ..Self::default() }
    }
}

#[test]
fn the_log_tells_when_a_row_ended_and_when_another_came() {
    for (case, story, expected) in [
        ("an update", &[('a', 1)][..], (None, None, false)),
        ("an insert", &[('i', 1)], (None, Some(1), false)),
        ("a delete", &[('a', 1), ('d', 2)], (Some(2), None, false)),
        ("the ID is used again", &[('d', 1), ('i', 2)], (Some(1), Some(2), false)),
        ("that row goes too", &[('d', 1), ('i', 2), ('d', 3)], (Some(1), None, false)),
        ("one statement writes it anew", &[('d', 1), ('i', 1)], (Some(1), Some(1), true)),
        ("written anew, and then deleted", &[('d', 1), ('i', 1), ('d', 2)], (Some(2), None, false)),
    ] {
        let mark = Mark::after(story);
        let millis = |time: Option<Timestamp>| time.map(|time| time.0);
        assert_eq!((millis(mark.ended()), millis(mark.inserted()), mark.is_rewritten()), expected, "{case}");
    }
}

#[test]
fn each_column_has_the_time_of_its_last_change() {
    let mark = Mark::after(&[('a', 1), ('b', 2), ('a', 3)]);
    assert_eq!(
        ["a", "b", "c"].map(|column| mark.time_of(column)),
        [Some(Timestamp(3)), Some(Timestamp(2)), None]
    );
    assert_eq!(mark.overwritten(), Some(Timestamp(1)));
    assert_eq!(Mark::after(&[('a', 1), ('i', 2)]).time_of("a"), Some(Timestamp(2)));
}
