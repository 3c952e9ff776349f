//! Reads PostgreSQL's search index: the open run whole, then a page of each run for each term, newest run first.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ops::Range,
};

use sea_orm::{DatabaseTransaction, DbErr, Value};

use super::{
    Holdings,
    pages::{self, Posting},
    runs::{self, Run},
};
use crate::{
    ids::{ReceiptId, Term},
    ledger::{
        Ledger,
        dialect::{Sql, sql},
    },
    records::to_bytes,
};

/// Pages asked for at once. A common term needs few and they are large, so it starts small and doubles.
const FIRST_READ: usize = 8;
const LARGEST_READ: usize = 256;

/// The newest receipts so far that have any of the terms.
struct Newest {
    terms: BTreeSet<Term>,
    /// Once there are enough, this starts at the oldest of them.
    range: Range<ReceiptId>,
    limit: usize,
    found: Holdings,
}

impl Newest {
    fn wants(&self, (term, id): &Posting) -> bool {
        self.range.contains(id) && self.terms.contains(term)
    }

    fn take(&mut self, postings: impl Iterator<Item = Posting>) {
        for posting @ (term, id) in postings {
            if self.wants(&posting) {
                self.found.entry(id).or_default().push(term);
                if self.found.len() > self.limit {
                    self.found.pop_first();
                }
                if let Some((oldest, _)) = self.found.first_key_value().filter(|_| self.found.len() == self.limit) {
                    self.range.start = *oldest;
                }
            }
        }
    }
}

pub async fn newest(ledger: &Ledger, terms: &[Term], range: Range<ReceiptId>, limit: usize) -> Result<Holdings, DbErr> {
    let db = ledger.snapshot().await?;
    let runs =
        "SELECT * FROM search_runs WHERE pages = 0 OR (newest_id >= ? AND oldest_id < ?) ORDER BY newest_id DESC";
    let runs: Vec<Run> = sql!(runs, range.start, range.end).models(&db).await?;
    let mut newest = Newest { terms: terms.iter().copied().collect(), range, limit, found: Holdings::new() };
    let mut wanted = Vec::new();
    for run in &runs {
        if run.pages == 0 {
            newest.take(runs::entries(&db, run.id..=run.id).await?.iter().flat_map(pages::of_entry));
        } else {
            let ids: BTreeSet<_> = terms.iter().map(|term| run.page_id(*term)).collect();
            wanted.extend(ids.into_iter().map(|id| (run, id)));
        }
    }
    let (mut left, mut size) = (&wanted[..], FIRST_READ);
    while left.first().is_some_and(|(run, _)| run.newest_id >= newest.range.start) {
        let (now, later) = left.split_at(size.min(left.len()));
        read_pages(&db, now, &mut newest).await?;
        (left, size) = (later, LARGEST_READ.min(size * 2));
    }
    db.commit().await.map(|()| newest.found)
}

async fn read_pages(db: &DatabaseTransaction, wanted: &[(&Run, i64)], newest: &mut Newest) -> Result<(), DbErr> {
    let (among, ids) = Sql::among(db, wanted.iter().map(|(_, id)| *id));
    let stored = sql!(format!("SELECT id, postings FROM search_pages WHERE id {among}"), ids).tuples(db).await?;
    let stored: HashMap<i64, Vec<u8>> = stored.into_iter().collect();
    for of_run in wanted.chunk_by(|(a, _), (b, _)| a.id == b.id) {
        let (run, mut postings) = (of_run[0].0, Vec::new());
        if run.newest_id < newest.range.start {
            break;
        }
        for page in of_run.iter().filter_map(|(_, id)| stored.get(id)) {
            let page = pages::unpack(page).ok_or_else(|| DbErr::Custom("the search index is damaged".into()))?;
            postings.extend(page.into_iter().filter(|posting| newest.wants(posting)));
        }
        if run.stale > 0 && !postings.is_empty() {
            // An entry that has been made again is in a later run. `+ 0` keeps the planner to the primary key.
            let (among, ids) = Sql::among(db, postings.iter().map(|(_, id)| *id));
            let live = sql!(format!("SELECT id FROM search_entries WHERE id {among} AND run + 0 <= ?"), ids, run.id);
            let live: HashSet<ReceiptId> = live.tuples(db).await?.into_iter().collect();
            postings.retain(|(_, id)| live.contains(id));
        }
        newest.take(postings.into_iter().rev());
    }
    Ok(())
}

/// Selects those of the receipts that have any of the terms.
pub fn among(terms: &[Term], ids: Value) -> Sql {
    let terms: Vec<_> = terms.iter().map(|term| to_bytes(std::iter::once(term.0))).collect();
    let has_one = "SELECT FROM unnest(CAST(? AS BYTEA[])) AS term WHERE position(term IN terms) > 0";
    sql!(format!("SELECT id FROM search_entries WHERE id = ANY(?) AND EXISTS ({has_one})"), ids, terms)
}
