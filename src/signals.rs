//! Turns SIGTERM and Ctrl-C into a flag that the working loops watch.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use tokio::signal::unix::{SignalKind, signal};

static STOP: AtomicBool = AtomicBool::new(false);

pub fn stop_requested() -> bool {
    STOP.load(Ordering::Relaxed)
}

/// Until this is called, a signal ends the process at once, which suits the commands that only read.
pub fn listen() -> io::Result<()> {
    static LISTENING: OnceLock<()> = OnceLock::new();
    if LISTENING.set(()).is_err() {
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let [mut terminate, mut interrupt] = {
        let _inside = runtime.enter();
        [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]
    };
    let mut next = async move || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    std::thread::spawn(move || {
        runtime.block_on(next());
        STOP.store(true, Ordering::Relaxed);
        // A second signal will not wait. Nothing is lost by that either.
        runtime.block_on(next());
        std::process::exit(1)
    });
    Ok(())
}
