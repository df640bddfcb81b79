//! `[subscribers]`: which versions each gets, and what it sees of them.

use super::keys;
use super::reader::Node;
use super::{Type, check_name};
use crate::model::suggest;
use crate::model::{Event, Udm};
use indexmap::IndexMap;
use serde::Serialize;

/// The default gets everything.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Subscriber {
    /// AMQP patterns for `TYPE.EVENT`. Without any, all match.
    pub topics: Vec<String>,
    pub properties: Option<Vec<String>>,
}

fn matches(pattern: &str, type_name: &str, event: Event) -> bool {
    let fits = |word: &str, actual: &str| word == "*" || word == "#" || word == actual;
    match pattern.split_once('.') {
        Some((first, second)) => fits(first, type_name) && fits(second, &event.to_string()),
        None => pattern == "#",
    }
}

impl Subscriber {
    fn wants(&self, type_name: &str, event: Event) -> bool {
        self.topics.is_empty() || self.topics.iter().any(|topic| matches(topic, type_name, event))
    }

    pub fn wants_type(&self, type_name: &str) -> bool {
        Event::ALL.into_iter().any(|event| self.wants(type_name, event))
    }

    /// The event as which it gets a record's whole state, if it gets that at all.
    pub fn event_for(&self, udm: &Udm) -> Option<Event> {
        let events: &[Event] = match (udm.deleted, udm.merged_into) {
            (false, _) => &[Event::Created, Event::Updated],
            (true, None) => &[Event::Deleted],
            (true, Some(_)) => &[Event::Merged],
        };
        events.iter().copied().find(|event| self.wants(&udm.type_name, *event))
    }

    /// What it sees of a version, unless that is not for it or shows no change.
    pub fn view(&self, event: Event, mut udm: Udm, is_whole: bool) -> Option<Udm> {
        if let Some(shown) = &self.properties {
            udm.narrow(shown);
        }
        let is_news = is_whole || event != Event::Updated || !udm.changed.is_empty();
        (is_news && self.wants(&udm.type_name, event)).then_some(udm)
    }
}

/// A pattern that can match nothing is a mistake.
pub fn check_topic(pattern: &str, types: &IndexMap<String, Type>) -> Result<(), String> {
    let subscriber = Subscriber { topics: vec![pattern.to_owned()], properties: None };
    if pattern == "#" || types.keys().any(|type_name| subscriber.wants_type(type_name)) {
        return Ok(());
    }
    let events = || Event::ALL.map(|event| event.to_string()).into_iter().chain(["*".to_owned()]);
    let valid = types.keys().flat_map(|name| events().map(move |event| format!("{name}.{event}")));
    Err(format!("the topic {pattern:?} matches nothing; {}", suggest(pattern, valid)))
}

pub(super) fn read(node: &Node, types: &IndexMap<String, Type>) -> IndexMap<String, Subscriber> {
    let entry = |node: Node| Some((node.key.to_owned(), read_subscriber(&node, types)?));
    node.entries().into_iter().filter_map(entry).collect()
}

fn read_subscriber(node: &Node, types: &IndexMap<String, Type>) -> Option<Subscriber> {
    if let Err(cause) = check_name(node.key) {
        node.wrong(cause);
    }
    let mut table = node.table()?;
    let topic = |node: Node| node.checked(|topic| check_topic(topic, types));
    let topics = table.get(keys::subscriber::TOPICS).iter().flat_map(Node::list).filter_map(topic).collect();
    let mut subscriber = Subscriber { topics, properties: None };
    let wanted = types.iter().filter(|(name, _)| subscriber.wants_type(name));
    let valid = Vec::from_iter(wanted.flat_map(|(_, declared)| declared.properties.keys()));
    let property = |name: &Node| name.one_of("property", &valid);
    subscriber.properties =
        table.get(keys::subscriber::PROPERTIES).map(|list| list.list().iter().filter_map(property).collect());
    table.finish();
    Some(subscriber)
}
