//! How much of the machine the index takes. Deliveries come first, until the index is far behind.

use std::time::Duration;

use sea_orm::{ConnectionTrait, DbErr};

use crate::{ids::BatchId, ledger::dialect::sql, time::Time};

/// How far behind each pace may leave the index. A held load can keep it there, so the first is short.
const MOST_SLOWED: Duration = Duration::from_secs(10);
const MOST_STOPPED: Duration = Duration::from_secs(30);
/// A commit holds the requests that queued up during the one before, so its size shows how busy ingest is.
const BUSY_COMMIT: i64 = 4;
const FLAT_OUT_COMMIT: i64 = 32;
const COMMITS_JUDGED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    Full,
    /// Short steps, each followed by a rest as long as itself. A long one would let a queue build up behind it.
    Gentle,
    Stopped,
}

impl Pace {
    /// `sizes` are those of ingest's latest commits, in requests.
    pub fn of(sizes: &[i64], behind: Duration) -> Self {
        let half_reach = |size| sizes.iter().filter(|found| **found >= size).count() >= COMMITS_JUDGED / 2;
        match () {
            () if behind < MOST_STOPPED && half_reach(FLAT_OUT_COMMIT) => Self::Stopped,
            () if behind < MOST_SLOWED && half_reach(BUSY_COMMIT) => Self::Gentle,
            () => Self::Full,
        }
    }

    /// For an index that has reached this time.
    pub async fn now(db: &impl ConnectionTrait, reached: Time) -> Result<Self, DbErr> {
        let latest = format!(
            "SELECT CAST(length(receipts) / 8 AS BIGINT) FROM unindexed WHERE id > ? AND size > 0
             ORDER BY id DESC LIMIT {COMMITS_JUDGED}"
        );
        let sizes = sql!(latest, BatchId::first_at(Time::now() - Duration::from_secs(1))).tuples(db).await?;
        Ok(Self::of(&sizes, Time::now().since(reached)))
    }
}
