//! Carries the master's messages to and from the broker.

use super::{Event, RealWorld};
use crate::failure::Result;
use crate::project::Project;
use morhub_broker::{Delivery, Exchange, Message, Port};
use morhub_master_adapter::Master;
use morhub_schemas::to_json;
use morhub_schemas::wire::{Health, ToMaster};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::time::Duration;

/// How often an idle master looks for commands.
const POLL: Duration = Duration::from_millis(50);

pub struct Worker {
    systems: Vec<String>,
    master: Master,
    port: Box<dyn Port>,
    settle: Arc<AtomicBool>,
    settling: bool,
    cut_off: bool,
}

impl Worker {
    pub fn new(project: &Project, master: Master, port: Box<dyn Port>, settle: Arc<AtomicBool>) -> Self {
        let systems = project.config.systems.keys().cloned().collect();
        Self { systems, master, port, settle, settling: false, cut_off: false }
    }

    /// Without the broker the adapters cannot say that they are down, so this says it for them.
    fn receive(&mut self) -> Result<Vec<Delivery>> {
        let received =
            self.port.receive(if self.master.is_busy(&mut RealWorld)? { Duration::ZERO } else { POLL });
        if std::mem::replace(&mut self.cut_off, received.is_err()) || self.cut_off {
            let error = received.as_ref().err().map(ToString::to_string);
            let health = |system: &String| Health {
                system: system.clone(),
                error: error.clone(),
                ..Health::default()
            };
            self.master
                .step(&mut RealWorld, self.systems.iter().map(health).map(ToMaster::Health).collect())?;
        }
        Ok(received?)
    }
}

impl super::Worker for Worker {
    fn turn(&mut self, events: &Sender<Event>) -> Result<()> {
        let mut inbox = Vec::new();
        for Delivery { key, body } in self.receive()? {
            match serde_json::from_slice(&body) {
                Ok(message) => inbox.push(message),
                Err(cause) => self.master.refuse(&key, &body, &cause.to_string())?,
            }
        }
        if self.settle.swap(false, Ordering::Relaxed) {
            self.master.settle(&mut RealWorld)?;
            self.settling = true;
        }
        let feeds = self.master.step(&mut RealWorld, inbox)?;
        self.port.ack()?;
        let message = |(key, feed)| Message {
            exchange: Exchange::Feed,
            key,
            id: None,
            body: to_json(&feed).into_bytes(),
        };
        self.port.send(feeds.into_iter().map(message).collect())?;
        if self.settling && !self.master.is_settling() {
            self.settling = false;
            events.send(Event::Settled).ok();
        }
        Ok(())
    }
}
