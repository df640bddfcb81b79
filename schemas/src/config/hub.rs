//! `[hub]`: the settings of the hub itself, from the file or the environment.

use super::keys::hub::{BROKER, LISTEN, NAMESPACE, ORDER, RETAIN, STORE, TOKEN};
use super::keys::{self, Key};
use super::reader::Node;
use super::{Scheme, check_name, check_url};
use crate::model::parse_span;
use crate::model::suggest;
use std::net::SocketAddr;

#[derive(Clone, Debug)]
pub struct Hub {
    pub store: String,
    /// The nodes of one RabbitMQ cluster. Without any, everything runs in one process.
    pub broker: Vec<String>,
    pub namespace: String,
    pub listen: Option<SocketAddr>,
    pub token: Option<String>,
    /// For how many milliseconds the log and history are kept, if not for ever.
    pub retain: Option<i64>,
    /// Whose first-scan values win, strongest first.
    pub order: Vec<String>,
}

impl Default for Hub {
    fn default() -> Self {
        Self {
            store: "sqlite://.morhub/master.db".into(),
            broker: Vec::new(),
            namespace: "morhub".into(),
            listen: None,
            token: None,
            retain: None,
            order: Vec::new(),
        }
    }
}

impl Hub {
    pub const BROKER_SCHEMES: [&str; 2] = ["amqp", "amqps"];

    /// Sets a key from the environment, in which a list has commas between its items.
    pub fn replace(&mut self, name: &str, text: &str, systems: &[&str]) -> Result<(), String> {
        let key = all_keys().find(|key| key.name() == name).ok_or_else(|| unknown_key(name))?;
        let list = match key {
            BROKER => &mut self.broker,
            ORDER => &mut self.order,
            _ => return self.set(key, text, systems),
        };
        list.clear();
        let mut items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        items.try_for_each(|item| self.set(key, item, systems))
    }

    /// Sets a key, or adds to it if it is a list.
    fn set(&mut self, key: Key, text: &str, systems: &[&str]) -> Result<(), String> {
        let owned = |()| text.to_owned();
        match key {
            STORE => self.store = check_url(text, &Scheme::spellings_of(&Scheme::STORES)).map(owned)?,
            BROKER => self.broker.push(check_url(text, &Self::BROKER_SCHEMES).map(owned)?),
            NAMESPACE => self.namespace = check_name(text).map(owned)?,
            LISTEN => {
                let address = text.replace("localhost:", "127.0.0.1:").parse();
                self.listen =
                    Some(address.map_err(|_| "expected an address and a port, like \"127.0.0.1:8750\"")?);
            }
            TOKEN => self.token = Some(text.to_owned()),
            RETAIN if text == "forever" => self.retain = None,
            RETAIN => self.retain = Some(parse_span(text).map_err(|cause| cause + ", or \"forever\"")?),
            ORDER if systems.contains(&text) => self.order.push(text.to_owned()),
            ORDER => return Err(format!("unknown system {text:?}; {}", suggest(text, systems))),
            _ => return Err(unknown_key(key.name())),
        }
        Ok(())
    }
}

fn all_keys() -> impl Iterator<Item = Key> {
    keys::hub::all().into_iter().map(|(key, _)| key)
}

fn unknown_key(name: &str) -> String {
    format!("unknown key; {}", suggest(name, Vec::from_iter(all_keys().map(Key::name))))
}

pub(super) fn read(node: &Node, systems: &[&str]) -> Option<Hub> {
    let mut table = node.table()?;
    let mut hub = Hub::default();
    for key in all_keys() {
        let Some(node) = table.get(key) else { continue };
        let is_list = key == ORDER || (key == BROKER && node.is_list());
        for item in if is_list { node.list() } else { vec![node] } {
            if let Some(Err(cause)) = item.string().map(|text| hub.set(key, &text, systems)) {
                item.wrong(cause);
            }
        }
    }
    table.finish();
    Some(hub)
}
