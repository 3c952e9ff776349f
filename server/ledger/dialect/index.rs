//! The search index: contentless FTS5 on SQLite, and GIN over arrays on PostgreSQL.
//!
//! SQLite's is in a file of its own, so that it never holds up the ledger's one writer. It holds nothing that the
//! ledger does not, and is built again if it is missing.
//!
//! GIN keeps no order, so there the entries are divided into buckets by id, and a term is mixed with its bucket's
//! salt. A common term then reads one bucket rather than all. The salt's top byte also keeps a bucket's keys
//! together, so that writes touch few pages however large the index is.

use std::{collections::HashSet, ops::Range};

use data_encoding::BASE32_DNSSEC;
use sea_orm::{ConnectionTrait, DatabaseTransaction, DbBackend, DbErr, Value};

use super::{Rows, Sql, exclude_others, run_all, sql};
use crate::{
    ids::{BatchId, ReceiptId, Term},
    ledger::{Ledger, begin_write},
    records::to_bytes,
};

const BUCKET_ENTRIES: i64 = 16_384;
const BELOW_TOP_BYTE: i64 = (1 << 56) - 1;
const ITS_BUCKET: &str = "FROM search_buckets b WHERE b.end_id > id ORDER BY b.end_id LIMIT 1";

fn on_postgres(db: &impl ConnectionTrait) -> bool {
    db.get_database_backend() == DbBackend::Postgres
}

/// Terms with near places share pages in every bucket, so they are far cheaper to look for together.
pub fn place(term: Term) -> i64 {
    term.0 & BELOW_TOP_BYTE
}

/// Makes SQLite's index if there is none.
pub async fn prepare(ledger: &Ledger) -> Result<(), DbErr> {
    let exists = sql!("SELECT name FROM sqlite_master WHERE name = 'search_entries'");
    if on_postgres(&ledger.reader) || !exists.clone().tuples::<String>(&ledger.index_writer).await?.is_empty() {
        return Ok(());
    }
    let transaction = begin(ledger).await?;
    if exists.tuples::<String>(&transaction).await?.is_empty() {
        let mut last = Some(0);
        while let Some(after) = last {
            let step = ledger.begin().await?;
            last = queue_after(&step, after).await?;
            step.commit().await?;
        }
        let create = "CREATE VIRTUAL TABLE search_entries USING fts5
                (terms, content = '', contentless_delete = 1, detail = none, tokenize = ascii);
            INSERT INTO search_entries (search_entries, rank) VALUES ('automerge', 8)";
        transaction.execute_unprepared(create).await?;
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
pub async fn add(transaction: &DatabaseTransaction, mut entries: Vec<(ReceiptId, Vec<Term>)>) -> Result<(), DbErr> {
    // FTS5 starts a new segment whenever an id is lower than the last.
    entries.sort_unstable_by_key(|(id, _)| *id);
    if !on_postgres(transaction) {
        let insert = sql!("INSERT OR REPLACE INTO search_entries (rowid, terms) SELECT * FROM @rows");
        let rows = entries.iter().map(|(id, terms)| [(*id).into(), tokens(terms, " ").into()]);
        return insert.with(Rows::new(["id", "terms"], rows)).run(transaction).await.map(drop);
    }
    let Some((lowest, _)) = entries.first() else { return Ok(()) };
    let buckets = buckets_from(transaction, *lowest, entries.len() as i64).await?;
    // All the keys travel as one array, and each row has its stretch of that.
    let mut keys = Vec::new();
    let rows = entries.iter().map(|(id, terms)| {
        let (salt, before) = (buckets.iter().find(|(first, _)| first <= id).map_or(0, |(_, salt)| *salt), keys.len());
        keys.extend(terms.iter().map(|term| salt ^ place(*term)));
        [(*id).into(), (before as i32 + 1).into(), (keys.len() as i32).into()]
    });
    let rows = Rows::new(["id", "first_key", "last_key"], rows);
    let insert = "INSERT INTO search_entries SELECT id, (CAST(? AS BIGINT[]))[first_key:last_key] FROM @rows
        ON CONFLICT (id) DO UPDATE SET terms = excluded.terms";
    sql!(insert, keys).with(rows).run(transaction).await?;
    // Entries are sorted into the index together. Any that were left pending would be read once for each bucket.
    sql!("SELECT gin_clean_pending_list('search_entries_by_term')").run(transaction).await.map(drop)
}

/// The first id and salt of each bucket from the one that holds `lowest`, newest first. Starts a new one if it is time.
async fn buckets_from(
    db: &DatabaseTransaction,
    lowest: ReceiptId,
    adding: i64,
) -> Result<Vec<(ReceiptId, i64)>, DbErr> {
    let count = "UPDATE search_buckets SET entries = entries + ? WHERE end_id = ? RETURNING entries, salt";
    let (entries, salt): (i64, i64) = sql!(count, adding, i64::MAX).tuples(db).await?.pop().unwrap_or_default();
    if entries > BUCKET_ENTRIES {
        let close = "UPDATE search_buckets SET end_id = greatest(first_id, (SELECT max(id) FROM search_entries)) + 1
            WHERE end_id = ? RETURNING end_id";
        let next = sql!(close, i64::MAX).tuples::<i64>(db).await?.pop();
        let salt = (salt | BELOW_TOP_BYTE).wrapping_add(1) | (rand::random::<i64>() & BELOW_TOP_BYTE);
        sql!("INSERT INTO search_buckets VALUES (?, ?, ?, ?)", next, i64::MAX, salt, adding).run(db).await?;
    }
    sql!("SELECT first_id, salt FROM search_buckets WHERE end_id > ? ORDER BY end_id DESC", lowest).tuples(db).await
}

fn tokens(terms: &[Term], separator: &str) -> String {
    let mut text = String::with_capacity(terms.len() * 14);
    for term in terms {
        text.push_str(if text.is_empty() { "" } else { separator });
        BASE32_DNSSEC.encode_append(&term.0.to_be_bytes(), &mut text);
    }
    text
}

/// For a bucket `b`: the array of these terms' keys, and its parameters.
fn keys(terms: &[Term]) -> (String, Vec<Value>) {
    let array = format!("ARRAY[{}]", vec!["b.salt # ?"; terms.len()].join(", "));
    (array, terms.iter().map(|term| place(*term).into()).collect())
}

pub async fn forget(transaction: &DatabaseTransaction, ids: impl IntoIterator<Item = i64>) -> Result<(), DbErr> {
    let (key, (among, ids)) = (if on_postgres(transaction) { "id" } else { "rowid" }, Sql::among(transaction, ids));
    sql!(format!("DELETE FROM search_entries WHERE {key} {among}"), ids).run(transaction).await.map(drop)
}

/// The newest receipts in the range that have any of the terms.
pub async fn newest(
    ledger: &Ledger,
    terms: &[Term],
    Range { start, end }: Range<ReceiptId>,
    limit: usize,
) -> Result<Vec<ReceiptId>, DbErr> {
    if !on_postgres(&ledger.reader) {
        let query = "SELECT rowid FROM search_entries WHERE search_entries MATCH ? AND rowid >= ? AND rowid < ?
            ORDER BY rowid DESC LIMIT ? + 0";
        return sql!(query, tokens(terms, " OR "), start, end, limit as i64).tuples(&ledger.index_reader).await;
    }
    // `+ 0` keeps the planner from walking the primary key in the hope of an early match.
    let (keys, mut values) = keys(terms);
    let query = format!(
        "SELECT e.id FROM search_buckets b, LATERAL (SELECT id FROM search_entries
            WHERE terms && {keys} AND id + 0 >= ? AND id + 0 < ? ORDER BY id + 0 DESC LIMIT {limit}) AS e
        WHERE b.end_id > ? AND b.first_id < ? ORDER BY b.end_id DESC LIMIT {limit}"
    );
    values.extend([start, end, start, end].map(Value::from));
    let transaction = ledger.snapshot().await?;
    transaction.execute_unprepared("SET LOCAL enable_bitmapscan = on").await?;
    let mut ids: Vec<ReceiptId> = Sql::new(query, values).tuples(&transaction).await?;
    ids.sort_unstable_by(|a, b| b.cmp(a));
    transaction.commit().await.map(|()| ids)
}

/// Which of the terms each receipt has, of those that `newest` gave for them, and in that order.
pub async fn holdings(
    Ledger { index_reader: db, .. }: &Ledger,
    terms: &[Term],
    holders: &[ReceiptId],
) -> Result<Vec<(Term, ReceiptId)>, DbErr> {
    let Some((newest, oldest)) = holders.first().zip(holders.last()) else { return Ok(Vec::new()) };
    let query = if on_postgres(db) {
        let (among, ids) = Sql::among(db, holders.iter());
        let query = format!(
            "SELECT CAST(n - 1 AS BIGINT), id FROM search_entries, LATERAL (SELECT b.salt {ITS_BUCKET}) AS b,
                unnest(terms) AS key, array_position(?, key # b.salt) AS n
            WHERE id {among} AND n IS NOT NULL ORDER BY id + 0 DESC"
        );
        sql!(query, terms.iter().map(|term| place(*term)).collect::<Vec<_>>(), ids)
    } else {
        let query = "SELECT j.key, search_entries.rowid AS id FROM json_each(?) AS j CROSS JOIN search_entries
            WHERE search_entries MATCH j.value AND search_entries.rowid BETWEEN ? AND ? ORDER BY 2 DESC";
        sql!(query, format!(r#"["{}"]"#, tokens(terms, r#"",""#)), *oldest, *newest)
    };
    let held: Vec<(i64, ReceiptId)> = query.tuples(db).await?;
    Ok(held.into_iter().filter_map(|(n, id)| Some((*terms.get(n as usize)?, id))).collect())
}

/// Those of the receipts that have any of the terms.
pub async fn among(
    Ledger { index_reader: db, .. }: &Ledger,
    terms: &[Term],
    ids: impl Iterator<Item = ReceiptId>,
) -> Result<HashSet<ReceiptId>, DbErr> {
    let (among, ids) = Sql::among(db, ids);
    let query = if on_postgres(db) {
        let (keys, values) = keys(terms);
        let query = format!("SELECT id FROM search_entries WHERE id {among} AND terms && (SELECT {keys} {ITS_BUCKET})");
        Sql::new(query, [vec![ids], values].concat())
    } else {
        let has_term = "SELECT 1 FROM search_entries WHERE search_entries MATCH ? AND rowid = j.value";
        sql!(format!("SELECT value FROM json_each(?) AS j WHERE EXISTS ({has_term})"), ids, tokens(terms, " OR "))
    };
    Ok(query.tuples(db).await?.into_iter().collect())
}
