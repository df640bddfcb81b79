//! Compares a first load with the other records on a thread of its own. That reads every record of the load's types
//! several times, and edits between other systems must not wait for it.

use crate::Result;
use crate::ingest::load::{self, Verdict};
use crate::rules::load::Load;
use crate::store::Store;
use morhub_schemas::config::Config;
use std::sync::Arc;
use std::thread::JoinHandle;

/// Opens another connection to the master's store.
pub type Connect = Arc<dyn Fn() -> Result<Store> + Send + Sync>;

#[derive(Default)]
pub struct Comparer {
    /// Without it, the caller's thread compares.
    connect: Option<Connect>,
    running: Option<Running>,
}

struct Running {
    system: String,
    /// As they were when it began. Any change to a load makes the store give out another list.
    loads: Arc<[Load]>,
    thread: JoinHandle<Result<Verdict>>,
}

/// What to do about a comparison that has not ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    GoOn,
    Wait,
}

impl Comparer {
    pub fn with(connect: Connect) -> Self {
        Self { connect: Some(connect), running: None }
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// The verdict on a load that is `due`, once there is one. A comparison is begun anew if any load has changed
    /// meanwhile, since rows may then have come or been linked that it has not seen.
    pub fn verdict(
        &mut self,
        store: &Store,
        config: &Arc<Config>,
        due: Option<&Load>,
        patience: Patience,
    ) -> Result<Option<Verdict>> {
        let Some(connect) = &self.connect else {
            return due.map(|load| load::compare(store, config, load)).transpose();
        };
        let loads = store.loads().all()?;
        loop {
            if let Some(running) = self.running.take() {
                if patience == Patience::GoOn && !running.thread.is_finished() {
                    self.running = Some(running);
                    return Ok(None);
                }
                let verdict = running.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                if due.is_some_and(|load| load.system == running.system)
                    && Arc::ptr_eq(&running.loads, &loads)
                {
                    return verdict.map(Some);
                }
            }
            let Some(load) = due.cloned() else { return Ok(None) };
            let system = load.system.clone();
            let connect = connect.clone();
            let config = config.clone();
            let thread = std::thread::spawn(move || {
                let store = connect()?;
                store.read(|| load::compare(&store, &config, &load))
            });
            self.running = Some(Running { system, loads: loads.clone(), thread });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::claim::tests::config;
    use crate::store::tests::{Still, in_memory};
    use std::sync::Mutex;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    #[test]
    fn the_master_goes_on_meanwhile_and_takes_no_verdict_from_before_a_load_has_changed() {
        for (is_changed, expected_comparisons) in [(false, 1), (true, 2)] {
            let store = Store::create(in_memory(), &mut Still).unwrap();
            let config = Arc::new(config());
            let load = Load { system: "crm".into(), withheld: ["customer".into()].into(), ..Load::default() };
            store.loads().put(&load).unwrap();
            let gate = Arc::new(Mutex::new(()));
            let comparisons = Arc::new(AtomicUsize::new(0));
            let mut comparer = Comparer::with(Arc::new({
                let gate = gate.clone();
                let comparisons = comparisons.clone();
                move || {
                    drop(gate.lock());
                    comparisons.fetch_add(1, Relaxed);
                    Store::create(in_memory(), &mut Still)
                }
            }));

            let closed = gate.lock();
            assert!(comparer.verdict(&store, &config, Some(&load), Patience::GoOn).unwrap().is_none());
            assert!(comparer.is_running());
            if is_changed {
                store.loads().put(&load).unwrap();
            }
            drop(closed);
            assert!(comparer.verdict(&store, &config, Some(&load), Patience::Wait).unwrap().is_some());
            assert_eq!((comparisons.load(Relaxed), comparer.is_running()), (expected_comparisons, false));
        }
    }
}
