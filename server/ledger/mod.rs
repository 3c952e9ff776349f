//! The database: the only truth about what arrived, what is due and what was done.

pub mod batcher;
pub mod bodies;
pub mod checkpoints;
pub mod columns;
pub mod committer;
pub mod conditions;
pub mod dialect;
pub mod duty;
pub mod entities;
pub mod hurries;
pub mod intake;
pub mod leases;
pub mod listeners;
pub mod log;
pub mod operation_keys;
pub mod partial;
pub mod pools;
pub mod purge;
pub mod remembered_calls;
pub mod replays;
pub mod results;
pub mod rollups;
pub mod states;
pub mod totals;
pub mod transitions;
pub mod turns;
pub mod uptime;
pub mod watches;
pub mod wipe;

use std::time::Duration;

use anyhow::{Context, ensure};
use sea_orm::{
    ActiveModelTrait, DatabaseConnection, DatabaseTransaction, DbErr, EntityTrait, IntoActiveModel, RuntimeErr,
    SqliteTransactionMode, TransactionOptions, TransactionTrait,
};
use sea_orm_migration::MigratorTrait;
use secrecy::ExposeSecret;

use self::{dialect::sql, entities::installation};
use crate::{
    error::Error,
    ids,
    migration::{self, Migrator},
    settings::{Database, create_private_dir},
    time::{HOUR, Time},
    vault::{Owner, Vault},
};

/// By now a connection that has not answered a small statement is presumed stalled.
pub const STALL_TIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Ledger {
    writer: DatabaseConnection,
    /// On SQLite, this is `writer`.
    committers_writer: DatabaseConnection,
    /// For the API and the console.
    pub reader: DatabaseConnection,
    /// Reads that ingest and delivery wait for, kept apart so that a slow page cannot hold them up.
    pub scheduler: DatabaseConnection,
    /// Only the dispatcher uses it, so it is polled by the attempts' runtime and waits behind no job.
    lane_reader: DatabaseConnection,
    /// On PostgreSQL, these are `writer` and `reader`.
    index_writer: DatabaseConnection,
    index_reader: DatabaseConnection,
    checkpointer: Option<checkpoints::Checkpointer>,
    /// A shared lock that shows SQLite's files to be in use.
    _in_use: Option<std::sync::Arc<std::fs::File>>,
}

impl Ledger {
    pub async fn connect(database: Database<'_>) -> anyhow::Result<Self> {
        match database {
            Database::Postgres(url) => pools::postgres(url).await,
            Database::Sqlite(file) => {
                file.parent().map(create_private_dir).transpose().context("cannot write to HOOKLEDGER_DATA_DIR")?;
                pools::sqlite(&file).await
            }
        }
    }

    /// Connects, migrates, and checks the master key. Safe beside another process that does the same.
    pub async fn open(database: Database<'_>, vault: &Vault) -> anyhow::Result<(Self, installation::Model)> {
        let ledger = Self::connect(database).await?;
        // SeaORM's migrator takes no lock, and no transaction on SQLite.
        let transaction = ledger.begin().await?;
        dialect::exclude_others(&transaction, "migrations").await?;
        if !migration::has_run(&transaction).await? {
            Migrator::up(&transaction, None).await.context("cannot migrate the database")?;
        }
        let installation = match installation::Entity::find().one(&transaction).await? {
            Some(installation) => installation,
            None => {
                let sealed_pass_key =
                    vault.seal(Owner::INSTALLATION, Vault::generate_key().expose_secret().as_bytes())?;
                let id = rand::random_range(0..i64::MAX);
                installation::Model { id, sealed_pass_key, quotas: Default::default(), starts: 0, revision: 0 }
                    .into_active_model()
                    .insert(&transaction)
                    .await?
            }
        };
        ensure!(
            vault.open(Owner::INSTALLATION, &installation.sealed_pass_key).is_ok(),
            "the master key is not the one that this database was set up with; check HOOKLEDGER_MASTER_KEY"
        );
        let running =
            sql!("SELECT id FROM holders UNION ALL SELECT id FROM uptimes WHERE ended_at > ?", Time::now() - HOUR);
        let starts = ids::take_node(installation.starts, &running.tuples(&transaction).await?);
        sql!("UPDATE installation SET starts = ?", starts + 1).run(&transaction).await?;
        transaction.commit().await?;
        dialect::index::prepare(&ledger).await.context("cannot make the search index")?;
        Ok((ledger, installation))
    }

    pub async fn begin(&self) -> Result<DatabaseTransaction, DbErr> {
        begin_write(&self.writer).await
    }

    /// Commits one statement by itself, and returns the number of rows that it changed.
    pub async fn write(&self, statement: dialect::Sql) -> Result<u64, DbErr> {
        let transaction = self.begin().await?;
        let changed = statement.run(&transaction).await?;
        transaction.commit().await.map(|()| changed)
    }

    /// Whether this is the master key that the database was set up with.
    pub async fn opens_under(&self, vault: &Vault) -> Result<bool, DbErr> {
        let sealed = sql!("SELECT sealed_pass_key FROM installation").tuples::<Vec<u8>>(&self.reader).await?;
        Ok(sealed.iter().any(|sealed| vault.open(Owner::INSTALLATION, sealed).is_ok()))
    }

    /// Reads that all see the same moment.
    pub async fn snapshot(&self) -> Result<DatabaseTransaction, DbErr> {
        self.reader.begin_with_config(dialect::one_moment(&self.reader), None).await
    }

    pub async fn close(&self) {
        for pool in self.checkpointer.iter().map(|checkpointer| &checkpointer.connection).chain([
            &self.reader,
            &self.scheduler,
            &self.lane_reader,
            &self.writer,
            &self.committers_writer,
            &self.index_reader,
            &self.index_writer,
        ]) {
            _ = pool.close_by_ref().await;
        }
    }
}

/// On SQLite it takes the lock at once, as only then does a second process wait its turn.
async fn begin_write(db: &DatabaseConnection) -> Result<DatabaseTransaction, DbErr> {
    let sqlite_transaction_mode = Some(SqliteTransactionMode::Immediate);
    within(STALL_TIME, db.begin_with_options(TransactionOptions { sqlite_transaction_mode, ..Default::default() }))
        .await
}

/// Whether the database was out of reach or out of room, as opposed to refusing this one statement.
pub fn is_outage(error: &DbErr) -> bool {
    let (DbErr::Exec(RuntimeErr::SqlxError(cause)) | DbErr::Query(RuntimeErr::SqlxError(cause))) = error else {
        return matches!(error, DbErr::Conn(_) | DbErr::ConnectionAcquire(_));
    };
    let sqlx::Error::Database(refusal) = &**cause else {
        return matches!(
            **cause,
            sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::Protocol(_) | sqlx::Error::PoolTimedOut
        );
    };
    let code = refusal.code().unwrap_or_default();
    match refusal.try_downcast_ref::<sqlx::sqlite::SqliteError>() {
        // Busy, read-only, I/O error, full.
        Some(_) => code.parse::<u32>().is_ok_and(|code| matches!(code & 0xff, 5 | 8 | 10 | 13)),
        // Connection, transaction state, deadlock, resources, shutdown, system.
        None => ["08", "25", "40", "53", "57", "58"].iter().any(|class| code.starts_with(class)),
    }
}

/// Gives up on work that a stalled connection would hold for ever. Its outcome is then unknown.
pub async fn within<T, E: From<DbErr>>(limit: Duration, work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let stalled = |_| Err(DbErr::Conn(RuntimeErr::Internal("the database did not answer in time".into())).into());
    tokio::time::timeout(limit, work).await.unwrap_or_else(stalled)
}

impl From<DbErr> for Error {
    fn from(error: DbErr) -> Self {
        if is_outage(&error) {
            tracing::warn!(%error, "the database is unavailable");
            return Self::Unavailable("The database is unavailable. Try again shortly.");
        }
        Self::Internal(error.into())
    }
}
