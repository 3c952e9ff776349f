//! The search index, and the queue of what it has yet to follow. `fts` is SQLite's, and the rest are PostgreSQL's.

mod fts;
mod lookup;
mod pages;
mod runs;

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
};

use sea_orm::{ConnectionTrait, DatabaseTransaction, DbBackend, DbErr};

use super::{Sql, exclude_others, run_all, sql};
use crate::{
    ids::{BatchId, ReceiptId, Term},
    ledger::{Ledger, begin_write},
    records::to_bytes,
};

/// Receipts, and which of the terms that were sought each has.
pub type Holdings = BTreeMap<ReceiptId, Vec<Term>>;

fn on_postgres(db: &impl ConnectionTrait) -> bool {
    db.get_database_backend() == DbBackend::Postgres
}

/// Makes SQLite's index if there is none.
pub async fn prepare(ledger: &Ledger) -> Result<(), DbErr> {
    if on_postgres(&ledger.reader) || fts::exists(&ledger.index_writer).await? {
        return Ok(());
    }
    let transaction = begin(ledger).await?;
    if !fts::exists(&transaction).await? {
        let mut last = Some(0);
        while let Some(after) = last {
            let step = ledger.begin().await?;
            last = queue_after(&step, after).await?;
            step.commit().await?;
        }
        fts::create(&transaction).await?;
    }
    transaction.commit().await
}

/// Asks for these receipts' entries to be made again, or dropped if their bodies are gone. `size` is their bytes.
pub fn queue(ids: impl Iterator<Item = i64>, size: usize) -> Option<Sql> {
    let ids = Some(to_bytes(ids)).filter(|ids| !ids.is_empty())?;
    Some(sql!("INSERT INTO unindexed VALUES (?, ?, ?)", BatchId::generate(), ids, size as i64))
}

/// Queues some of the bodies after this id. Returns the last of them, if there were any.
pub async fn queue_after(transaction: &DatabaseTransaction, after: i64) -> Result<Option<i64>, DbErr> {
    let next = "SELECT id, CAST(size AS BIGINT) FROM bodies WHERE id > ? ORDER BY id LIMIT 50000";
    let bodies: Vec<(i64, i64)> = sql!(next, after).tuples(transaction).await?;
    let (last, mut bodies) = (bodies.last().map(|(id, _)| *id), bodies.into_iter().peekable());
    while bodies.peek().is_some() {
        // No more than a commit of ingest would hold.
        let (mut ids, mut size) = (Vec::new(), 0);
        while let Some((id, length)) = bodies.next_if(|_| ids.len() < 512 && size < 1 << 20) {
            ids.push(id);
            size += length as usize;
        }
        run_all(transaction, Vec::from_iter(queue(ids.into_iter(), size))).await?;
    }
    Ok(last)
}

/// Begins a change to the index. Any other waits until it ends.
pub async fn begin(ledger: &Ledger) -> Result<DatabaseTransaction, DbErr> {
    let transaction = begin_write(&ledger.index_writer).await?;
    exclude_others(&transaction, "search").await.map(|()| transaction)
}

/// Replaces any entries that these receipts have.
pub async fn add(transaction: &DatabaseTransaction, entries: Vec<(ReceiptId, Vec<Term>)>) -> anyhow::Result<()> {
    if on_postgres(transaction) {
        runs::add(transaction, entries).await
    } else {
        Ok(fts::add(transaction, entries).await?)
    }
}

pub async fn forget(transaction: &DatabaseTransaction, ids: impl IntoIterator<Item = i64>) -> Result<(), DbErr> {
    if on_postgres(transaction) { runs::forget(transaction, ids).await } else { fts::forget(transaction, ids).await }
}

/// Frees some of the room that forgotten entries took, and says whether more may wait. FTS5 does so as it merges.
pub async fn sweep(ledger: &Ledger) -> anyhow::Result<bool> {
    if !on_postgres(&ledger.reader) {
        return Ok(false);
    }
    let transaction = begin(ledger).await?;
    let has_more = runs::sweep(&transaction).await?;
    Ok(transaction.commit().await.map(|()| has_more)?)
}

/// The newest receipts in the range that have any of the terms, newest first.
pub async fn newest(
    ledger: &Ledger,
    terms: &[Term],
    range: Range<ReceiptId>,
    limit: usize,
) -> Result<Vec<ReceiptId>, DbErr> {
    match on_postgres(&ledger.reader) {
        true => Ok(lookup::newest(ledger, terms, range, limit).await?.into_keys().rev().collect()),
        false => fts::newest(&ledger.index_reader, terms, range, limit).await,
    }
}

/// As `newest`, with the terms that each has. Terms that are near each other are far cheaper to look for together.
pub async fn holdings(
    ledger: &Ledger,
    terms: &[Term],
    range: Range<ReceiptId>,
    limit: usize,
) -> Result<Holdings, DbErr> {
    match on_postgres(&ledger.reader) {
        true => lookup::newest(ledger, terms, range, limit).await,
        false => fts::holdings(&ledger.index_reader, terms, &newest(ledger, terms, range, limit).await?).await,
    }
}

/// Those of the receipts that have any of the terms.
pub async fn among(
    Ledger { index_reader: db, .. }: &Ledger,
    terms: &[Term],
    ids: impl Iterator<Item = ReceiptId>,
) -> Result<HashSet<ReceiptId>, DbErr> {
    let (_, ids) = Sql::among(db, ids);
    let query = if on_postgres(db) { lookup::among(terms, ids) } else { fts::among(terms, ids) };
    Ok(query.tuples(db).await?.into_iter().collect())
}
