//! Refuses a type or a program that has only changed its name. Its records and IDs would be left behind under the old
//! one, and made a second time. Where an adapter is concerned, that refuses it.

use crate::rules::claim::Rules;
use crate::store::{Count, Store};
use crate::{Error, Result};
use morhub_schemas::config::Config;

/// A name has changed if the rules that were last used are today's but for that name.
pub fn refuse_renames(store: &Store, config: &Config) -> Result<()> {
    let last_used = store.fingerprints().all()?;
    let is_mapped = |name: &String| config.systems.values().any(|system| system.maps.contains_key(name));
    for old in store.counts().all(Count::Records)?.keys().filter(|name| !config.types.contains_key(*name)) {
        for new in config.types.keys().filter(|name| !last_used.contains_key(*name) && !is_mapped(name)) {
            if last_used.get(old) == Some(&Rules::of(config, new).fingerprint().to_string()) {
                return Err(Error::Renamed { what: "type", old: old.clone(), new: new.clone() });
            }
        }
    }
    for old in store.counts().all(Count::Rows)?.keys().filter(|name| !config.systems.contains_key(*name)) {
        for new in config.systems.keys().filter(|name| !config.has_adapter(name)) {
            let was_so = |name: &String| {
                last_used.get(name) == Some(&Rules::of(config, name).fingerprint_with(new, old).to_string())
            };
            if config.types.keys().any(was_so) && store.systems().ack(old)? == Default::default() {
                return Err(Error::Renamed { what: "system", old: old.clone(), new: new.clone() });
            }
        }
    }
    Ok(())
}
