use super::*;
use crate::rules::claim::Claim;
use crate::rules::record::{Entry, Published, Record, Version};
use morhub_schemas::{Amount, Event, NativeId, Offset, Origin, RecordId, Timestamp, Value, to_json};
use morhub_xref::Links;

const ID: [u8; 16] = *b"0123456789abcdef";

fn list() -> NameList {
    NameList::new(["city", "crm", "name"].map(String::from).into())
}

fn plain(value: Value) -> Claim {
    Claim::new("crm", value, Timestamp(1000), Origin::Baseline)
}

/// No two fields have the same value, so a swap shows.
fn detailed() -> Claim {
    Claim {
        value: "7".into(),
        system: "shop".into(),
        time: Timestamp(-5),
        unseen_since: Some(Timestamp(1)),
        overwritten: Some(Timestamp(2)),
        origin: Origin::Edit,
        hops: 3,
        via: Some(RecordId::from_bytes([b'v'; 16])),
        meant: Some(RecordId::from_bytes([b'm'; 16])),
        target: Some("firm".into()),
        add: Amount::of(&"-1.5".into()),
        added_at: Some(Timestamp(-6)),
        void: true,
        is_erased: false,
        is_unwatched: false,
    }
}

fn links() -> Links {
    let rows = [("crm", "9"), ("crm", "10"), ("shop", "")];
    rows.into_iter().map(|(system, row)| (system.to_owned(), NativeId(row.to_owned()))).collect()
}

fn version() -> Version {
    let merged_into = Some(RecordId::from_bytes(ID));
    Version { number: 4, is_due: false, deleted: true, merged_into, changed: vec!["gone".into()] }
}

fn bare() -> Record {
    Record::new(RecordId::from_bytes(ID), "customer")
}

fn record() -> Record {
    let winners = [
        ("city", plain("Oslo".into()), 1),
        ("label[en]", detailed(), 7),
        ("name", plain(Value::Null), 1),
        ("no", plain(12.into()), 1),
        ("tags", plain(morhub_schemas::json!(["a"])), 8),
        ("vip", Claim { is_erased: true, origin: Origin::MadeUp, ..plain(false.into()) }, 8),
        ("won", Claim { is_unwatched: true, origin: Origin::DatedBaseline, ..plain(true.into()) }, 8),
    ];
    Record {
        winners: winners
            .into_iter()
            .map(|(slot, claim, at)| (slot.to_owned(), (claim, Offset(at))))
            .collect(),
        edited: Timestamp(20),
        links: links(),
        version: version(),
        first: Offset(1),
        offset: Offset(8),
        last: Offset(11),
        last_at: Timestamp(30),
        ..bare()
    }
}

fn entry(event: Event) -> Entry {
    Entry {
        offset: Offset(8),
        previous: Offset(7),
        at: Timestamp(30),
        won: [("city".to_owned(), plain("Oslo".into()))].into(),
        lost: [("name".to_owned(), plain("Ann".into()))].into(),
        withdrawn: vec![(Offset(2), "no".into())],
        restated: true,
        published: Some(Published {
            event,
            version: Version { changed: vec!["city".into()], merged_into: None, ..version() },
            links: links(),
            holders: [("name".to_owned(), Offset(1))].into(),
            milestones: vec![Offset(3)],
        }),
    }
}

fn repacked(record: &Record, list: &NameList) -> Record {
    let bytes = pack_record(record, list);
    assert_eq!(name_list_of(&bytes).unwrap(), list.id());
    let rest = Record {
        id: record.id,
        type_name: "customer".into(),
        ..serde_json::from_str(&to_json(record)).unwrap()
    };
    unpack_record(&bytes, list, rest, |_, _| true).unwrap()
}

#[test]
fn a_record_comes_back_whole_whichever_names_are_listed() {
    let record = Record { spared: vec!["shop".into()], restored: Timestamp(9), ..record() };
    for list in [list(), NameList::default()] {
        assert_eq!(format!("{:?}", repacked(&record, &list)), format!("{record:?}"));
    }
}

#[test]
fn an_entry_comes_back_whole() {
    for entry in Event::ALL.map(entry).into_iter().chain([Entry::default()]) {
        let bytes = pack_entry(&entry, &list());
        assert_eq!(
            format!("{:?}", unpack_entry(&bytes, &list(), entry.offset).unwrap()),
            format!("{entry:?}")
        );
        assert_eq!(event_of(&bytes).unwrap(), entry.published.map(|published| published.event));
    }
}

#[test]
fn every_value_keeps_its_spelling() {
    for text in [
        "1.10",
        "-0.0",
        "1e+400",
        "123456789012345678901234567890",
        r#""""#,
        r#""a\u0000b""#,
        r#""12""#,
        r#"{"$serde_json::private::Number":"1"}"#,
        r#"[1.10,{"a":null}]"#,
    ] {
        let value: Value = serde_json::from_str(text).unwrap();
        let record = Record { winners: [("name".into(), (plain(value), Offset(1)))].into(), ..record() };
        assert_eq!(to_json(repacked(&record, &list()).value("name")), text);
    }
}

#[test]
fn bytes_that_are_cut_or_changed_are_an_error_or_a_record_but_never_a_panic() {
    let bytes = pack_record(&record(), &list());
    for length in 0..bytes.len() {
        unpack_record(&bytes[..length], &list(), bare(), |_, _| true).unwrap_err();
    }
    unpack_record(&[&bytes[..], &[0]].concat(), &list(), bare(), |_, _| true).unwrap_err();
    let after_list_id = size_of::<NameListId>();
    let mut refused = 0;
    for at in after_list_id..bytes.len() {
        for byte in [0, 0x7f, 0xff] {
            let mut changed = bytes.clone();
            changed[at] = byte;
            refused += usize::from(unpack_record(&changed, &list(), bare(), |_, _| true).is_err());
        }
    }
    assert!(refused > bytes.len());
}

/// Stores have these very bytes. A change that fails this test needs a new format.
#[test]
fn the_format_stays() {
    let shown = |bytes: Vec<u8>| bytes.escape_ascii().to_string();
    assert_eq!(shown(pack_record(&record(), &list())), include_str!("record.txt").trim_end());
    let entries = Event::ALL.map(|event| shown(pack_entry(&entry(event), &list())));
    assert_eq!(entries.join("\n"), include_str!("entries.txt").trim_end());
}
