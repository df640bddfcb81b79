//! A network that can forget its connections without telling either end, as a firewall does.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Default)]
struct State {
    /// A connection is carried only during the era in which it was made.
    era: AtomicUsize,
    /// Keeps the forgotten ones open.
    forgotten: Mutex<Vec<TcpStream>>,
}

pub struct Proxy {
    state: Arc<State>,
    target: String,
    address: String,
}

impl Proxy {
    /// Stands before the server that `url` names.
    pub fn before(url: &str) -> Self {
        let target = url.rsplit_once('@').unwrap().1.split('/').next().unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy =
            Self { state: Arc::default(), target, address: listener.local_addr().unwrap().to_string() };
        let (state, target) = (proxy.state.clone(), proxy.target.clone());
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                if let Ok(far) = TcpStream::connect(&target) {
                    let era = state.era.load(Ordering::Relaxed);
                    carry(&near, &far, era, state.clone());
                    carry(&far, &near, era, state.clone());
                }
            }
        });
        proxy
    }

    /// The same URL or configuration, with this in the server's place.
    pub fn divert(&self, text: &str) -> String {
        assert!(text.contains(&self.target));
        text.replace(&self.target, &self.address)
    }

    /// The open connections hang for good. New ones work.
    pub fn hang(&self) {
        self.state.era.fetch_add(1, Ordering::Relaxed);
    }
}

fn carry(from: &TcpStream, to: &TcpStream, era: usize, state: Arc<State>) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).ok();
    thread::spawn(move || {
        let mut buffer = [0; 16384];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            if state.era.load(Ordering::Relaxed) != era {
                return state.forgotten.lock().unwrap().extend([from, to]);
            }
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                return drop(to.shutdown(Shutdown::Both));
            }
        }
    });
}
