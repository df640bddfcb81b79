//! Publishes every version on the UDM topic. It reads the log with a cursor of its own, so no adapter
//! waits for it. After a crash the last few may be published twice.

use super::{BATCH, Event};
use crate::failure::Result;
use morhub_broker::{Exchange, Message, Port};
use morhub_master_adapter::Store;
use morhub_schemas::to_json;
use morhub_schemas::wire::MESSAGE_BYTES;
use std::sync::mpsc::Sender;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(50);

pub struct Worker {
    store: Store,
    port: Box<dyn Port>,
}

impl Worker {
    pub fn new(store: Store, port: Box<dyn Port>) -> Self {
        Self { store, port }
    }
}

impl super::Worker for Worker {
    fn turn(&mut self, _: &Sender<Event>) -> Result<()> {
        let cursor = self.store.topic_cursor()?;
        let (mut messages, mut bytes) = (Vec::new(), 0);
        let reached = self.store.versions(cursor, BATCH, |event, udm| {
            let (key, body) = (format!("{}.{event}", udm.type_name), to_json(&udm).into_bytes());
            bytes += body.len();
            messages.push(Message {
                exchange: Exchange::Udm,
                key,
                id: Some(format!("{}:{}", udm.id, udm.version)),
                body,
            });
            bytes < MESSAGE_BYTES
        })?;
        if reached == cursor {
            std::thread::park_timeout(POLL);
            return Ok(());
        }
        self.port.send(messages)?;
        Ok(self.store.put_topic_cursor(reached)?)
    }
}
