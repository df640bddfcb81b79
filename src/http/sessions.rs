//! Who is signed in to the console. Each sign-in has secrets of its own, so that ending one ends no other.

use super::guard::{is_same, secret};
use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use tokio::sync::watch;

/// Past this many sign-ins, the oldest ends.
const MAX_SESSIONS: usize = 1000;

#[derive(Clone)]
pub struct Session {
    /// The cookie's value.
    pub id: String,
    /// The secret of the forms.
    pub csrf: String,
    /// Nothing is ever sent on it. It closes when the session ends.
    life: watch::Receiver<()>,
}

impl Session {
    pub async fn ended(&mut self) {
        self.life.changed().await.ok();
    }
}

struct Entry {
    session: Session,
    is_from_link: bool,
    _life: watch::Sender<()>,
}

struct State {
    /// The key in the sign-in link.
    link_key: String,
    entries: VecDeque<Entry>,
}

pub struct Sessions(Mutex<State>);

impl Sessions {
    pub fn new() -> Self {
        Self(Mutex::new(State { link_key: secret(), entries: VecDeque::new() }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn link_key(&self) -> String {
        self.state().link_key.clone()
    }

    /// Begins a session if `key` is the token or the link's key.
    pub fn begin(&self, key: &str, token: &str) -> Option<Session> {
        let mut state = self.state();
        let is_from_link = is_same(key, &state.link_key);
        if !is_from_link && !is_same(key, token) {
            return None;
        }
        if state.entries.len() == MAX_SESSIONS {
            state.entries.pop_front();
        }
        let (sender, receiver) = watch::channel(());
        let session = Session { id: secret(), csrf: secret(), life: receiver };
        state.entries.push_back(Entry { session: session.clone(), is_from_link, _life: sender });
        Some(session)
    }

    pub fn find(&self, id: &str) -> Option<Session> {
        let state = self.state();
        let entry = state.entries.iter().find(|entry| is_same(id, &entry.session.id))?;
        Some(entry.session.clone())
    }

    pub fn end(&self, id: &str) {
        let mut state = self.state();
        let Some(place) = state.entries.iter().position(|entry| is_same(id, &entry.session.id)) else {
            return;
        };
        // The link is in the browser's history, from where the next person at that browser could sign in again.
        if state.entries[place].is_from_link {
            state.link_key = secret();
        }
        state.entries.remove(place);
    }
}
