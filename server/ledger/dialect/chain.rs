//! Commits that follow each other closely, kept on one PostgreSQL connection.
//!
//! A request waits for the commit under way and then for its own, so what a commit costs however little it holds sets
//! the latency. This saves two round trips of five, and keeps to one backend, whose caches stay warm.

use std::{pin::pin, time::Duration};

use sea_orm::{ConnectionTrait, DatabaseTransaction, DbBackend, DbErr};
use tokio::time::timeout;

use crate::ledger::Ledger;

/// After this many commits, the connection goes back to its pool to be checked or retired.
const MOST_LINKS: usize = 250;
/// It also goes back after this long without work.
const LINGER: Duration = Duration::from_millis(20);

pub struct Chain {
    ledger: Ledger,
    /// Begun by the last commit. It has no lock and no snapshot yet, so it holds nobody up.
    next: Option<DatabaseTransaction>,
    links: usize,
}

impl Chain {
    pub fn new(ledger: Ledger) -> Self {
        Self { ledger, next: None, links: 0 }
    }

    pub async fn wait_for<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        if self.next.is_some()
            && let Ok(work) = timeout(LINGER, &mut work).await
        {
            return work;
        }
        self.next = None;
        work.await
    }

    pub async fn begin(&mut self) -> Result<DatabaseTransaction, DbErr> {
        match self.next.take() {
            Some(transaction) => Ok(transaction),
            None => self.ledger.begin().await,
        }
    }

    pub async fn commit(&mut self, transaction: DatabaseTransaction) -> Result<(), DbErr> {
        self.links = (self.links + 1) % MOST_LINKS;
        // Others wait for SQLite's one writer.
        if self.links == 0 || transaction.get_database_backend() != DbBackend::Postgres {
            return transaction.commit().await;
        }
        transaction.execute_unprepared("COMMIT AND CHAIN").await?;
        self.next = Some(transaction);
        Ok(())
    }
}
