//! SQLite's search index: contentless FTS5.
//!
//! It is in a file of its own, so that it never holds up the ledger's one writer. It holds nothing that the ledger
//! does not, and is built again if it is missing.

use std::ops::Range;

use data_encoding::BASE32_DNSSEC;
use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbErr, Value};

use super::Holdings;
use crate::{
    ids::{ReceiptId, Term},
    ledger::dialect::{Rows, Sql, sql},
};

pub async fn exists(db: &impl ConnectionTrait) -> Result<bool, DbErr> {
    Ok(!sql!("SELECT name FROM sqlite_master WHERE name = 'search_entries'").tuples::<String>(db).await?.is_empty())
}

pub async fn create(transaction: &DatabaseTransaction) -> Result<(), DbErr> {
    let create = "CREATE VIRTUAL TABLE search_entries USING fts5
            (terms, content = '', contentless_delete = 1, detail = none, tokenize = ascii);
        INSERT INTO search_entries (search_entries, rank) VALUES ('automerge', 8)";
    transaction.execute_unprepared(create).await.map(drop)
}

pub async fn add(transaction: &DatabaseTransaction, mut entries: Vec<(ReceiptId, Vec<Term>)>) -> Result<(), DbErr> {
    // FTS5 starts a new segment whenever an id is lower than the last.
    entries.sort_unstable_by_key(|(id, _)| *id);
    let insert = sql!("INSERT OR REPLACE INTO search_entries (rowid, terms) SELECT * FROM @rows");
    let rows = entries.iter().map(|(id, terms)| [(*id).into(), tokens(terms, " ").into()]);
    insert.with(Rows::new(["id", "terms"], rows)).run(transaction).await.map(drop)
}

pub async fn forget(transaction: &DatabaseTransaction, ids: impl IntoIterator<Item = i64>) -> Result<(), DbErr> {
    let (among, ids) = Sql::among(transaction, ids);
    sql!(format!("DELETE FROM search_entries WHERE rowid {among}"), ids).run(transaction).await.map(drop)
}

pub async fn newest(
    db: &DatabaseConnection,
    terms: &[Term],
    Range { start, end }: Range<ReceiptId>,
    limit: usize,
) -> Result<Vec<ReceiptId>, DbErr> {
    let query = "SELECT rowid FROM search_entries WHERE search_entries MATCH ? AND rowid >= ? AND rowid < ?
        ORDER BY rowid DESC LIMIT ? + 0";
    sql!(query, tokens(terms, " OR "), start, end, limit as i64).tuples(db).await
}

/// Which of the terms each receipt has, of those that `newest` gave for them.
pub async fn holdings(db: &DatabaseConnection, terms: &[Term], holders: &[ReceiptId]) -> Result<Holdings, DbErr> {
    let mut holdings = Holdings::new();
    let Some((newest, oldest)) = holders.first().zip(holders.last()) else { return Ok(holdings) };
    let query = "SELECT j.key, search_entries.rowid AS id FROM json_each(?) AS j CROSS JOIN search_entries
        WHERE search_entries MATCH j.value AND search_entries.rowid BETWEEN ? AND ?";
    let query = sql!(query, format!(r#"["{}"]"#, tokens(terms, r#"",""#)), *oldest, *newest);
    for (n, id) in query.tuples::<(i64, ReceiptId)>(db).await? {
        holdings.entry(id).or_default().extend(terms.get(n as usize));
    }
    Ok(holdings)
}

/// Selects those of the receipts that have any of the terms.
pub fn among(terms: &[Term], ids: Value) -> Sql {
    let has_term = "SELECT 1 FROM search_entries WHERE search_entries MATCH ? AND rowid = j.value";
    sql!(format!("SELECT value FROM json_each(?) AS j WHERE EXISTS ({has_term})"), ids, tokens(terms, " OR "))
}

fn tokens(terms: &[Term], separator: &str) -> String {
    let mut text = String::with_capacity(terms.len() * 14);
    for term in terms {
        text.push_str(if text.is_empty() { "" } else { separator });
        BASE32_DNSSEC.encode_append(&term.0.to_be_bytes(), &mut text);
    }
    text
}
