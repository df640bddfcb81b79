//! Reads `[systems]`.

use super::keys;
use super::reader::Node;
use super::{Access, Mode, Scheme, System, Type, check_name, check_url, map};
use indexmap::IndexMap;
use jiff::tz::TimeZone;

pub(super) fn read(node: &Node, types: &IndexMap<String, Type>) -> IndexMap<String, System> {
    node.entries().iter().filter_map(|node| Some((node.key.to_owned(), read_system(node, types)?))).collect()
}

fn read_system(node: &Node, types: &IndexMap<String, Type>) -> Option<System> {
    match check_name(node.key) {
        Err(cause) => node.wrong(cause),
        Ok(()) if node.key == crate::MASTER => node.wrong("`master` is the hub's own name; choose another"),
        Ok(()) => {}
    }
    let mut table = node.table()?;
    let user = table.get(keys::system::USER).and_then(|user| user.string());
    if node.keys().iter().all(|key| *key == keys::system::USER.name()) {
        return Some(System {
            url: None,
            access: Access::Database,
            webhook: None,
            user,
            timezone: TimeZone::UTC,
            maps: IndexMap::new(),
        });
    }
    let schemes = Scheme::spellings_of(&Scheme::ALL);
    let url = table.require(keys::system::URL).and_then(|node| node.checked(|url| check_url(url, &schemes)));
    let access = Access::read(
        &mut table,
        url.as_deref().unwrap_or_default(),
        node.peek(&[keys::system::MAP.name(), "*", keys::map::PATH.name()]),
    );
    let webhook = table.get(keys::system::WEBHOOK).and_then(|secret| secret.string());
    let timezone =
        table.get(keys::system::TIMEZONE).and_then(|node| read_timezone(&node)).unwrap_or(TimeZone::UTC);
    let mode = table
        .get(keys::system::MODE)
        .and_then(|mode| Mode::read(&mode))
        .unwrap_or(if matches!(access, Access::Csv(_)) { Mode::Publish } else { Mode::TwoWay });
    let mut maps = IndexMap::new();
    if let Some(all) = table.require(keys::system::MAP) {
        let mapped = all.keys();
        for node in all.entries().iter().filter(|node| node.knows("type", node.key, types.keys())) {
            maps.extend(
                map::read(node, &types[node.key], &mapped, mode, &access)
                    .map(|map| (node.key.to_owned(), map)),
            );
        }
    }
    table.finish();
    Some(System { url: Some(url?), access, webhook, user, timezone, maps })
}

fn read_timezone(node: &Node) -> Option<TimeZone> {
    let name = node.string()?;
    let zone = TimeZone::get(&name).ok();
    if zone.is_none() {
        node.knows(
            "time zone",
            &name,
            Vec::from_iter(jiff::tz::db().available().map(|name| name.to_string())),
        );
    }
    zone
}
