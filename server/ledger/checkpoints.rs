//! Copies SQLite's log into its database beside the writer, so that no commit waits for much of it.

use std::{fs::File, path::Path};

use sea_orm::{DatabaseConnection, DbErr};

use super::{Ledger, dialect::sql};

/// Past this many pages, the log is started again.
const LONGEST_LOG: i64 = 16_000;
/// Until this many of the log's pages have been copied, syncing them is left to SQLite.
const WORTH_SYNCING: i64 = 1000;

#[derive(Clone)]
pub struct Checkpointer {
    pub(super) connection: DatabaseConnection,
    /// Never closed, since closing any handle on the file would drop the locks that SQLite has on it.
    database: &'static File,
}

impl Checkpointer {
    pub(super) fn new(connection: DatabaseConnection, database: &Path) -> std::io::Result<Self> {
        Ok(Self { connection, database: Box::leak(Box::new(File::open(database)?)) })
    }

    /// Returns the log's length. SQLite syncs only a copy that reaches the log's end, which under load none of these
    /// does, so it would all be left to the writer.
    async fn copy_and_sync(&self) -> anyhow::Result<i64> {
        let ((length, copied), database) = (copy(&self.connection).await?, self.database);
        if copied > WORTH_SYNCING {
            tokio::task::spawn_blocking(move || database.sync_data()).await??;
        }
        Ok(length)
    }
}

/// The pages in the log, and how many of them are now in the database.
async fn copy(connection: &DatabaseConnection) -> Result<(i64, i64), DbErr> {
    let counts = sql!("PRAGMA wal_checkpoint(PASSIVE)").tuples::<(i64, i64, i64)>(connection).await?;
    Ok(counts.first().map_or_default(|(_, length, copied)| (*length, *copied)))
}

pub async fn step(ledger: &Ledger) -> anyhow::Result<()> {
    let Some(checkpointer) = &ledger.checkpointer else { return Ok(()) };
    if checkpointer.copy_and_sync().await? > LONGEST_LOG {
        // Only a log that is wholly copied starts again. So the writer does the last of it, once that is little.
        checkpointer.copy_and_sync().await?;
        copy(&ledger.writer).await?;
    }
    Ok(())
}
