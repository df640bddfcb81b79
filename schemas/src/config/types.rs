//! Reads `[types]`.

use super::keys;
use super::reader::Node;
use super::{By, ID, Ledger, Property, Type, check_name};
use crate::DELETED;
use crate::model::{Amount, Kind};
use indexmap::IndexMap;

/// What `by` says for keys that are text, and not records.
const TEXT: &str = "string";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rule {
    Recency,
    Priority,
    Sum,
}

pub(super) const RULES: [(&str, Rule); 3] =
    [("recency", Rule::Recency), ("priority", Rule::Priority), ("sum", Rule::Sum)];

pub(super) fn read(node: &Node, systems: &[&str]) -> IndexMap<String, Type> {
    let names = node.keys();
    let mut types = IndexMap::<String, Type>::new();
    for node in node.entries() {
        if let Err(cause) = check_name(node.key) {
            node.wrong(cause);
        }
        if let Some(other) = types.keys().find(|other| other.eq_ignore_ascii_case(node.key)) {
            node.wrong(format!("differs from the type `{other}` only in case"));
        }
        types.insert(node.key.to_owned(), read_type(&node, &names, systems).unwrap_or_default());
    }
    types
}

fn read_type(node: &Node, types: &[&str], systems: &[&str]) -> Option<Type> {
    let mut table = node.table()?;
    let mut properties = IndexMap::new();
    for node in table.get(keys::declared_type::PROPERTIES).iter().flat_map(Node::entries) {
        if [ID, DELETED, ""].contains(&node.key) || node.key.contains(['[', ']']) {
            node.wrong(format!("a property cannot be named {:?}; choose another name", node.key));
        }
        // A mistaken property is still declared, so that its uses are not reported too.
        let stand_in = Property::plain(Kind::Json);
        let property = read_property(&node, types, systems).unwrap_or(stand_in);
        let at_odds = |other: &Property| {
            other.group.is_some() && other.group == property.group && other.priority != property.priority
        };
        if properties.values().any(at_odds) {
            node.wrong("all properties of a group must have the same `rule` and `order`");
        }
        if property.owner && properties.values().any(|other| other.owner) {
            node.wrong("a type has only one `owner`; list all that may own it under that `ref`");
        }
        properties.insert(node.key.to_owned(), property);
    }
    let key = |list: &Node| {
        let part = |node: &Node| {
            let name = node.one_of("property", properties.keys())?;
            let property = &properties[&name];
            if property.sum || property.set || property.by.is_some() {
                node.wrong("a set, a quantity, or a property with `by`, cannot be part of a match key");
            }
            Some(name)
        };
        list.list().iter().filter_map(part).collect()
    };
    let matches = table
        .get(keys::declared_type::MATCH)
        .map(|lists| lists.list().iter().map(key).collect())
        .unwrap_or_default();
    table.finish();
    Some(Type { matches, properties })
}

fn read_property(node: &Node, types: &[&str], systems: &[&str]) -> Option<Property> {
    if !node.is_table() {
        return read_kind(node).map(Property::plain);
    }
    let mut table = node.table()?;
    let kind = match (table.get(keys::property::TYPE), table.get(keys::property::REF)) {
        (Some(kind), None) => read_kind(&kind),
        (None, Some(targets)) => {
            let targets = if targets.is_list() { targets.list() } else { vec![targets] };
            let targets = Vec::from_iter(targets.iter().filter_map(|target| target.one_of("type", types)));
            (!targets.is_empty()).then_some(Kind::Ref(targets))
        }
        _ => {
            node.wrong("give either `type` or `ref`");
            None
        }
    };
    let rule = table.get(keys::property::RULE).map_or(Some(Rule::Recency), |rule| rule.choice("rule", RULES));
    let order = table.get(keys::property::ORDER);
    match (rule, &order) {
        (Some(Rule::Priority), None) => node.wrong("the priority rule needs `order`, a list of systems"),
        (Some(Rule::Recency | Rule::Sum), Some(order)) => order.wrong("`order` needs `rule = \"priority\"`"),
        _ => {}
    }
    let priority =
        order.iter().flat_map(Node::list).filter_map(|name| name.one_of("system", systems)).collect();
    let group = table.get(keys::property::GROUP).and_then(|name| name.string());
    let allowed =
        |node: Node| kind.as_ref()?.canonical(node.scalar()?).map_err(|cause| node.wrong(cause)).ok();
    let one_of = table.get(keys::property::ONE_OF).iter().flat_map(Node::list).filter_map(allowed).collect();
    let min = table.get(keys::property::MIN).and_then(|min| {
        min.number("a number", |_| true)?;
        Amount::of(&min.scalar()?)
    });
    let ledger =
        table.get(keys::property::LEDGER).and_then(|kind| kind.choice("kind of ledger", Ledger::NAMED));
    let by = table.get(keys::property::BY).and_then(|by| by.one_of("type", types.iter().chain(&[TEXT])));
    let by = by.map(|name| if name == TEXT { By::Text } else { By::Record(name) });
    let [required, owner, set] = [keys::property::REQUIRED, keys::property::OWNER, keys::property::SET]
        .map(|key| table.get(key).and_then(|flag| flag.boolean()) == Some(true));
    table.finish();
    let sum = rule == Some(Rule::Sum);
    let property =
        Property { kind: kind?, priority, group, one_of, sum, min, ledger, by, required, owner, set };
    property.misfit().into_iter().for_each(|cause| node.wrong(cause));
    Some(property)
}

fn read_kind(node: &Node) -> Option<Kind> {
    node.choice("value type", Kind::NAMED)
}
