//! A thread and connections for the commits that an event's way waits for.
//!
//! A connection is polled by the runtime that opened it, and dies with it. One that a request opened would make a
//! commit wait behind other requests, and fail at a stop. So these are opened and used on this thread alone.

use tokio::{runtime::Handle, task::JoinHandle};

use super::Ledger;
use crate::threads;

#[derive(Clone)]
pub struct Committer {
    ledger: Ledger,
    runtime: Handle,
}

impl Committer {
    pub fn start(ledger: &Ledger) -> std::io::Result<Self> {
        let ledger = Ledger { writer: ledger.committers_writer.clone(), ..ledger.clone() };
        Ok(Self { ledger, runtime: threads::runtime("commits", 1)? })
    }

    pub fn spawn<Work>(&self, work: impl FnOnce(Ledger) -> Work) -> JoinHandle<Work::Output>
    where
        Work: Future<Output: Send> + Send + 'static,
    {
        self.runtime.spawn(work(self.ledger.clone()))
    }
}
