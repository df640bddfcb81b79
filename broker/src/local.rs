//! The transport for a master and adapters that share a process: one queue in memory for each inbox.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::{BATCH, Delivery, Error, Fate, Inbox, Message, Port, Route, Waker};

/// The queues belong to the broker, so that messages wait for a port that is not made yet.
/// A poisoned lock is harmless, since no panic can leave a queue half changed.
#[derive(Default)]
pub(crate) struct Queues {
    waiting: Mutex<HashMap<Inbox, VecDeque<Delivery>>>,
    arrived: Condvar,
}

pub(crate) struct LocalPort {
    queues: Arc<Queues>,
    inbox: Inbox,
    is_woken: Arc<AtomicBool>,
}

impl LocalPort {
    pub(crate) fn new(queues: Arc<Queues>, inbox: Inbox) -> Self {
        Self { queues, inbox, is_woken: Arc::default() }
    }
}

impl Port for LocalPort {
    fn connect(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn offer(&mut self, messages: Vec<Message>) -> Result<Vec<Fate>, Error> {
        let fates = vec![Fate::Taken; messages.len()];
        self.send(messages)?;
        Ok(fates)
    }

    fn send(&mut self, messages: Vec<Message>) -> Result<(), Error> {
        let mut waiting = self.queues.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        for Message { route, key, body, .. } in messages {
            let inbox = match route {
                Route::Requests | Route::Line => Inbox::Master,
                Route::Feed => Inbox::System(key.clone()),
                Route::Topic | Route::MandatoryTopic | Route::Subscriber(_) | Route::Reply => continue,
            };
            waiting.entry(inbox).or_default().push_back(Delivery { key, body, ..Delivery::default() });
        }
        self.queues.arrived.notify_all();
        Ok(())
    }

    fn receive(&mut self, wait: Duration) -> Result<Vec<Delivery>, Error> {
        let Queues { waiting, arrived } = &*self.queues;
        let waiting = waiting.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut waiting, _) = arrived
            .wait_timeout_while(waiting, wait, |all| {
                !self.is_woken.swap(false, Ordering::Relaxed)
                    && all.get(&self.inbox).is_none_or(VecDeque::is_empty)
            })
            .unwrap_or_else(PoisonError::into_inner);
        let Some(queue) = waiting.get_mut(&self.inbox) else { return Ok(Vec::new()) };
        Ok(queue.drain(..queue.len().min(BATCH)).collect())
    }

    fn waker(&self) -> Waker {
        let queues = self.queues.clone();
        let is_woken = self.is_woken.clone();
        Arc::new(move || {
            // Under the lock, so that it cannot come between the receiver's look and its wait.
            let _waiting = queues.waiting.lock().unwrap_or_else(PoisonError::into_inner);
            is_woken.store(true, Ordering::Relaxed);
            queues.arrived.notify_all();
        })
    }

    fn ack(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn reset(&mut self) {}

    fn depth(&mut self, _: &str) -> Result<Option<u32>, Error> {
        Ok(None)
    }

    fn make_queue(&mut self, _: &str) -> Result<(), Error> {
        Ok(())
    }
}
