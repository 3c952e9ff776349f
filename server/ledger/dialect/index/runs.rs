//! Writes PostgreSQL's search index.
//!
//! `search_entries` has each receipt's terms, and is the truth. Entries join the open run. Once that is full it is
//! sealed: its postings are sorted into pages, which are written once and never changed. Small runs are then made into
//! a large one, and a run that has lost entries is made again without them, both from the entries.
//!
//! GIN would do this job, but it writes a log record for each term of each step, and never gives up a term that has gone.

use std::{ops::RangeInclusive, time::Duration};

use sea_orm::{DatabaseTransaction, DbErr, FromQueryResult};

use super::pages::{self, MOST_PAGES};
use crate::{
    budget::work_on,
    ids::{ReceiptId, Term},
    ledger::dialect::{Rows, Sql, run_all, sql},
    records::to_bytes,
    time::{HOUR, Time},
};

/// Postings that fill the open run, which every search reads whole.
const SMALL: i64 = 1 << 15;
/// Postings that make a large run. A search reads a page of each run, and a run is sorted in memory.
const LARGE: i64 = 1 << 19;
const MOST_JOINED: usize = 16;
/// The driver copies a statement's values several times, and keeps a buffer as large as the largest.
const PAGES_AT_ONCE: usize = 128;
/// How long a run keeps the postings of entries that have gone, unless they are half of it.
const STALE_TIME: Duration = HOUR;

#[derive(FromQueryResult)]
pub struct Run {
    /// It holds the entries that joined any run from `first_run` to this one.
    pub id: i64,
    pub first_run: i64,
    /// Zero while it is open.
    pub pages: i64,
    pub postings: i64,
    /// The postings of entries that have gone since it was made.
    pub stale: i64,
    pub newest_id: ReceiptId,
}

impl Run {
    pub fn page_id(&self, term: Term) -> i64 {
        self.id * MOST_PAGES + pages::number(term, self.pages)
    }

    fn live(&self) -> i64 {
        self.postings - self.stale
    }

    /// The oldest of the runs to be made into one with this. `before` is newest first.
    fn joins(&self, before: &[Self]) -> i64 {
        let mut postings = self.live();
        for (run, joined) in before.iter().take_while(|run| run.live().max(self.live()) < LARGE / 2).zip(2..) {
            postings += run.live();
            if postings >= LARGE || joined == MOST_JOINED {
                return run.first_run;
            }
        }
        self.first_run
    }
}

pub async fn add(transaction: &DatabaseTransaction, entries: Vec<(ReceiptId, Vec<Term>)>) -> anyhow::Result<()> {
    forget(transaction, entries.iter().map(|(id, _)| id.0)).await?;
    let postings = entries.iter().map(|(_, terms)| terms.len() as i64).sum::<i64>();
    let count =
        "UPDATE search_runs SET postings = postings + ? WHERE id = (SELECT max(id) FROM search_runs) RETURNING *";
    let open: Option<Run> = sql!(count, postings).models(transaction).await?.pop();
    let open = open.ok_or_else(|| DbErr::RecordNotFound("the search index has no open run".into()))?;
    let rows = entries.into_iter().filter(|(_, terms)| !terms.is_empty());
    let rows = rows.map(|(id, terms)| [id.into(), to_bytes(terms.iter().map(|term| term.0)).into()]);
    let insert = sql!("INSERT INTO search_entries SELECT id, ?, terms FROM @rows", open.id);
    insert.with(Rows::new(["id", "terms"], rows)).run(transaction).await?;
    if open.postings >= SMALL {
        sql!("INSERT INTO search_runs (id, first_run) VALUES (?, ?)", open.id + 1, open.id + 1)
            .run(transaction)
            .await?;
        make(transaction, &open).await?;
    }
    Ok(())
}

pub async fn forget(transaction: &DatabaseTransaction, ids: impl IntoIterator<Item = i64>) -> Result<(), DbErr> {
    let (among, ids) = Sql::among(transaction, ids);
    let forget = format!(
        "WITH gone AS (DELETE FROM search_entries WHERE id {among} RETURNING run, length(terms) / 8 AS postings)
        UPDATE search_runs r SET stale = stale + lost.postings, stale_since = coalesce(stale_since, ?)
        FROM (SELECT (SELECT min(id) FROM search_runs WHERE id >= run) AS id, sum(postings) AS postings
            FROM gone GROUP BY 1) AS lost
        WHERE r.id = lost.id"
    );
    sql!(forget, ids, Time::now()).run(transaction).await.map(drop)
}

/// Makes one stale run again, and says whether there was one.
pub async fn sweep(transaction: &DatabaseTransaction) -> anyhow::Result<bool> {
    let due = "SELECT * FROM search_runs WHERE stale > 0 AND pages > 0 AND (stale * 2 >= postings OR stale_since < ?)
        ORDER BY id LIMIT 1";
    let Some(run) = sql!(due, Time::now() - STALE_TIME).models(transaction).await?.pop() else { return Ok(false) };
    make(transaction, &run).await.map(|()| true)
}

/// Replaces the run, and any that it joins, with one made from the entries that are left.
async fn make(transaction: &DatabaseTransaction, run: &Run) -> anyhow::Result<()> {
    let before = sql!(format!("SELECT * FROM search_runs WHERE id < ? ORDER BY id DESC LIMIT {MOST_JOINED}"), run.id);
    let (first, last) = (run.joins(&before.models(transaction).await?), run.id);
    let entries = entries(transaction, first..=last).await?;
    let deletes = vec![
        sql!("DELETE FROM search_runs WHERE id BETWEEN ? AND ?", first, last),
        sql!("DELETE FROM search_pages WHERE id >= ? AND id < ?", first * MOST_PAGES, (last + 1) * MOST_PAGES),
    ];
    run_all(transaction, deletes).await?;
    let ids = || entries.iter().map(|(id, _)| *id);
    let Some((oldest, newest)) = ids().min().zip(ids().max()) else { return Ok(()) };
    let postings = entries.iter().map(|(_, terms)| terms.len() / 8).sum();
    let count = pages::needed_for(postings);
    let pack = move || {
        let mut all = Vec::with_capacity(postings);
        entries.into_iter().for_each(|entry| all.extend(pages::of_entry(&entry)));
        pages::pack(all, count)
    };
    let mut packed = work_on(usize::MAX, pack).await?.into_iter().peekable();
    while packed.peek().is_some() {
        let rows = packed
            .by_ref()
            .take(PAGES_AT_ONCE)
            .map(|(number, page)| [(last * MOST_PAGES + number).into(), page.into()]);
        sql!("INSERT INTO search_pages SELECT * FROM @rows")
            .with(Rows::new(["id", "postings"], rows))
            .run(transaction)
            .await?;
    }
    let made =
        "INSERT INTO search_runs (id, first_run, pages, postings, oldest_id, newest_id) VALUES (?, ?, ?, ?, ?, ?)";
    Ok(sql!(made, last, first, count, postings as i64, oldest, newest).run(transaction).await.map(drop)?)
}

pub async fn entries(db: &DatabaseTransaction, runs: RangeInclusive<i64>) -> Result<Vec<(ReceiptId, Vec<u8>)>, DbErr> {
    sql!("SELECT id, terms FROM search_entries WHERE run BETWEEN ? AND ?", *runs.start(), *runs.end()).tuples(db).await
}
