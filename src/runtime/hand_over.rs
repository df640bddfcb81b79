//! Takes other programs' messages from the HTTP server straight to the master of the same process. The way through
//! the store, which commands take, would cost each message two more commits and two polls.

use crate::failure::Result;
use morhub_broker::Waker;
use morhub_schemas::Value;
use std::sync::Arc;
use tokio::sync::{mpsc, oneshot};

/// The most messages that the master applies in one transaction. It takes no more once they come to this many bytes.
const MAX_MESSAGES: usize = 64;
const MAX_BYTES: usize = 1 << 20;

pub struct Handed {
    pub message: Arc<str>,
    pub reply: oneshot::Sender<Result<Value>>,
}

/// The server's end.
#[derive(Clone)]
pub struct HandOver {
    sender: mpsc::Sender<Handed>,
    wake_master: Waker,
}

/// The master's end.
pub struct HandedOver(mpsc::Receiver<Handed>);

pub fn connect(wake_master: Waker) -> (HandOver, HandedOver) {
    let (sender, receiver) = mpsc::channel(MAX_MESSAGES);
    (HandOver { sender, wake_master }, HandedOver(receiver))
}

impl HandOver {
    /// The master's reply. `None` if the master has stopped without applying the message.
    pub async fn apply(&self, message: Arc<str>) -> Option<Result<Value>> {
        let (reply, replied) = oneshot::channel();
        self.sender.send(Handed { message, reply }).await.ok()?;
        (self.wake_master)();
        replied.await.ok()
    }
}

impl HandedOver {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The next few messages. Each must get its reply, or its sender takes it to be unapplied.
    pub fn take(&mut self) -> Vec<Handed> {
        let mut taken = Vec::new();
        let mut bytes = 0;
        while taken.len() < MAX_MESSAGES
            && bytes < MAX_BYTES
            && let Ok(handed) = self.0.try_recv()
        {
            bytes += handed.message.len();
            taken.push(handed);
        }
        taken
    }
}
