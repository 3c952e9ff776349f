//! Connections to each database, and the settings that durability and steady plans depend on.

use std::{fs::File, path::Path, time::Duration};

use anyhow::Context;
use sea_orm::DatabaseConnection;
use sqlx::{
    ConnectOptions, Connection, Executor,
    pool::PoolOptions,
    postgres::PgConnectOptions,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous},
};

use super::{Ledger, checkpoints::Checkpointer};

/// Files beside SQLite's: the search index, one that each process holds a shared lock on, and those of a move to PostgreSQL.
pub const INDEX: &str = "search.db";
pub const IN_USE: &str = "in-use.lock";
pub const MOVING: &str = "MOVING.txt";
pub const MOVED: &str = "MOVED.txt";
/// Connections in each of PostgreSQL's pools. Each has more than its work needs at once: sqlx pings a connection as it
/// takes it back, with no time limit, so one that is lost just then keeps its place until TCP gives up on it.
const FOR_READS: u32 = 8;
const FOR_WRITES: u32 = 6;
const FOR_COMMITTER: u32 = 4;
const FOR_SCHEDULER: u32 = 3;
const FOR_LANES: u32 = 2;
/// Of one process to PostgreSQL.
pub const MOST_CONNECTIONS: u32 = FOR_READS + FOR_WRITES + FOR_COMMITTER + FOR_SCHEDULER + FOR_LANES;

/// Short enough that a sender hears 503 within five seconds.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection that takes longer to answer a check is replaced, in time for whoever asked for it.
const CHECK_TIME: Duration = Duration::from_secs(1);
const STATEMENT_CACHE: usize = 200;

/// Every query here is an index look-up, and `turns` swings between empty and millions faster than statistics
/// follow, so scans are ruled out. A frozen process loses its locks before its leases.
const POSTGRES_SESSION: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_mergejoin = off;
    SET enable_hashjoin = off; SET jit = off; SET max_parallel_workers_per_gather = 0;
    SET idle_in_transaction_session_timeout = '8s'; SET client_min_messages = warning;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

fn options<D: sqlx::Database>(size: u32) -> PoolOptions<D> {
    PoolOptions::new()
        .max_connections(size)
        .acquire_timeout(ACQUIRE_TIMEOUT)
        .acquire_slow_threshold(ACQUIRE_TIMEOUT)
        .test_before_acquire(false)
        .idle_timeout(Duration::from_secs(60))
}

async fn passes<T>(check: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<bool> {
    tokio::time::timeout(CHECK_TIME, check).await.map_err(std::io::Error::from)?.map(|_| true)
}

pub async fn postgres(url: &str) -> anyhow::Result<Ledger> {
    let server =
        Some(url).filter(|url| url.starts_with("postgres")).and_then(|url| url.parse::<PgConnectOptions>().ok());
    let server = server.context("DATABASE_URL must look like postgres://user:password@host:5432/database")?;
    let server =
        server.application_name("hookledger").statement_cache_capacity(STATEMENT_CACHE).disable_statement_logging();

    // A pool would retry in silence and report only that it timed out.
    let first =
        async { anyhow::Ok(tokio::time::timeout(Duration::from_secs(5), server.connect()).await??.close().await?) };
    first.await.map_err(|error| {
        anyhow::anyhow!(
            "cannot reach the database at {}:{} (DATABASE_URL): {error}",
            server.get_host(),
            server.get_port()
        )
    })?;

    let pool = |size, plans: &'static str, always_ping| -> DatabaseConnection {
        options::<sqlx::Postgres>(size)
            .after_connect(move |connection, _| {
                Box::pin(async move {
                    connection.execute(POSTGRES_SESSION).await?;
                    connection.execute(plans).await.map(drop)
                })
            })
            .before_acquire(move |connection, about| {
                Box::pin(async move {
                    // Finds a connection that died while idle, and now and then drops plans made for smaller tables.
                    if about.idle_for > Duration::from_millis(250) || rand::random_ratio(1, 250) {
                        return passes(connection.execute("DISCARD PLANS")).await;
                    }
                    if always_ping { passes(connection.ping()).await } else { Ok(true) }
                })
            })
            // The pool would wait with no limit for answers that are still owed, and a stalled connection keep its place.
            .after_release(|connection, _| Box::pin(passes(connection.flush())))
            .connect_lazy_with(server.clone())
            .into()
    };
    let (generic, custom) = ("SET plan_cache_mode = force_generic_plan", "SET plan_cache_mode = force_custom_plan");
    let (writer, reader) = (pool(FOR_WRITES, generic, false), pool(FOR_READS, custom, true));
    let (index_writer, index_reader) = (writer.clone(), reader.clone());
    Ok(Ledger {
        writer,
        committers_writer: pool(FOR_COMMITTER, generic, false),
        reader,
        scheduler: pool(FOR_SCHEDULER, generic, false),
        lane_reader: pool(FOR_LANES, generic, false),
        index_writer,
        index_reader,
        checkpointer: None,
        _in_use: None,
    })
}

pub async fn sqlite(file: &Path) -> anyhow::Result<Ledger> {
    let database = SqliteConnectOptions::new()
        .filename(file)
        .synchronous(SqliteSynchronous::Full)
        .pragma("fullfsync", "on")
        .pragma("temp_store", "memory")
        .statement_cache_capacity(STATEMENT_CACHE)
        .row_buffer_size(1024)
        .disable_statement_logging();
    let writes = database
        .clone()
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .pragma("cache_size", "-16000")
        // In case `checkpoints.rs` falls behind.
        .pragma("wal_autocheckpoint", "32000")
        .pragma("journal_size_limit", "268435456");

    // Of two processes that turn a new file to WAL together, one is refused at once, whatever its busy timeout.
    let turn = File::create(file.with_extension("lock")).and_then(|turn| turn.lock().map(|()| turn));
    let context = || format!("cannot open the database {}", file.display());
    let _turn = turn.with_context(context)?;
    let in_use = File::create(file.with_file_name(IN_USE))
        .and_then(|lock| lock.lock_shared().map(|()| lock))
        .with_context(context)?;
    for (name, refusal) in [
        (MOVING, "a move to PostgreSQL has not finished; run `hookledger move-to-postgres` again"),
        (MOVED, "this installation has moved to PostgreSQL; set DATABASE_URL"),
    ] {
        let marker = file.with_file_name(name);
        anyhow::ensure!(!marker.exists(), "{refusal}, or see {}", marker.display());
    }
    let connect = async |writes| {
        let pool = options::<sqlx::Sqlite>(1).idle_timeout(None).max_lifetime(None).connect_with(writes).await;
        pool.map(DatabaseConnection::from).map_err(|error| anyhow::anyhow!("{error}")).with_context(context)
    };
    let index = database.clone().filename(file.with_file_name(INDEX));
    let index_writes = index
        .clone()
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .pragma("journal_size_limit", "67108864");
    let (writer, index_writer) = (connect(writes).await?, connect(index_writes).await?);
    let readers = |of: &SqliteConnectOptions, size| {
        options::<sqlx::Sqlite>(size).connect_lazy_with(of.clone().pragma("query_only", "on")).into()
    };
    let checkpointer = options::<sqlx::Sqlite>(1).connect_lazy_with(database.clone()).into();
    let checkpointer = Some(Checkpointer::new(checkpointer, file).with_context(context)?);
    let (reader, scheduler, index_reader) = (readers(&database, 6), readers(&database, 2), readers(&index, 4));
    Ok(Ledger {
        committers_writer: writer.clone(),
        writer,
        reader,
        scheduler,
        lane_reader: readers(&database, 1),
        index_writer,
        index_reader,
        checkpointer,
        _in_use: Some(in_use.into()),
    })
}
