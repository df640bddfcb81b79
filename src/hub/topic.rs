//! Publishes every version on the UDM topic. It reads the log with a cursor of its own, so no adapter
//! waits for it. After a crash the last few may be published twice.

use super::{BATCH, Event};
use crate::failure::Result;
use morhub_broker::{Exchange, Message, Port};
use morhub_master_adapter::Store;
use morhub_schemas::wire::MESSAGE_BYTES;
use morhub_schemas::{Offset, to_json};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(50);

/// While the log grows by a batch within this time, the adapters get the machine.
const BUSY: Duration = Duration::from_millis(500);
/// But subscribers wait no longer than this for it.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Worker {
    /// Where the log ended when it had last grown by a batch, and when that was.
    burst: (Offset, Instant),
    /// When the topic was last at the end of the log.
    caught_up: Instant,
    store: Store,
    port: Box<dyn Port>,
}

impl Worker {
    pub fn new(store: Store, port: Box<dyn Port>) -> Self {
        Self { store, port, burst: (Offset::default(), Instant::now()), caught_up: Instant::now() }
    }
}

impl super::Worker for Worker {
    fn turn(&mut self, _: &Sender<Event>) -> Result<()> {
        let (cursor, head) = (self.store.topic_cursor()?, self.store.head()?.number);
        if cursor == head {
            (self.burst.0, self.caught_up) = (head, Instant::now());
        } else if head.0 - self.burst.0.0 >= BATCH as i64 {
            self.burst = (head, Instant::now());
        }
        if cursor == head || (self.burst.1.elapsed() < BUSY && self.caught_up.elapsed() < PATIENCE) {
            std::thread::park_timeout(POLL);
            return Ok(());
        }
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
        self.port.send(messages)?;
        Ok(self.store.put_topic_cursor(reached)?)
    }
}
