//! A thread and connections for the commits that an event's way waits for.
//!
//! A connection is polled by the runtime that opened it, and dies with it. One that a request opened would make a
//! commit wait behind other requests, and fail at a stop. So these are opened and used on this thread alone.

use std::time::Duration;

use sea_orm::DbErr;
use tokio::runtime::Handle;

use super::{Ledger, batcher::Batcher, within};
use crate::threads;

/// How long a stopping process waits for each of its last writes.
const LAST_WRITE_TIME: Duration = Duration::from_secs(3);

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

    pub fn spawn<Work>(&self, work: impl FnOnce(Ledger) -> Work)
    where
        Work: Future<Output = ()> + Send + 'static,
    {
        self.runtime.spawn(work(self.ledger.clone()));
    }

    /// Lets many tasks share one commit.
    pub fn batcher<Q: Send + 'static, A: Send + 'static, F>(
        &self,
        what: &'static str,
        commit: impl Fn(Ledger, Vec<Q>) -> F + Send + 'static,
    ) -> Batcher<Q, A>
    where
        F: Future<Output = Result<Vec<A>, DbErr>> + Send,
    {
        let (ledger, _on_our_thread) = (self.ledger.clone(), self.runtime.enter());
        Batcher::start(what, move |questions| commit(ledger.clone(), questions))
    }

    /// A write by a process that is stopping, and does not wait long for it.
    pub async fn last_write<Work>(&self, what: &'static str, write: impl FnOnce(Ledger) -> Work)
    where
        Work: Future<Output = Result<(), DbErr>> + Send + 'static,
    {
        if let Ok(Err(error)) = self.runtime.spawn(within(LAST_WRITE_TIME, write(self.ledger.clone()))).await {
            tracing::warn!(%error, "cannot {what}");
        }
    }
}
