//! The receipts that have a term and pass a filter, newest first.
//!
//! Either side may be rare or common, so each round takes a few from the index and tests them against the filter,
//! then a few from the filter and tests them against the index. Where both are common and seldom meet, it stops
//! after the last round and says how far back it got.

use std::collections::BTreeSet;

use sea_orm::DbErr;

use crate::{
    ids::{ReceiptId, Term},
    ledger::{
        Ledger,
        dialect::{Sql, index, sql},
        log::{Order, Selection},
        partial::DUPLICATE,
        states::ReceiptStatus,
    },
};

const FROM_INDEX: usize = 1000;
/// Testing one receipt against the index costs several times what testing it against the filter does.
const FROM_FILTER: usize = 120;

pub struct Sought {
    pub terms: Vec<Term>,
    /// Receipts that the text names outright. They need no index, so they are found at once and outlive their bodies.
    pub named: Vec<ReceiptId>,
}

pub struct Matches {
    pub ids: Vec<ReceiptId>,
    /// There may be more below this id.
    pub more_before: Option<ReceiptId>,
}

impl Sought {
    /// A duplicate has no body of its own. It matches through its event, and only where duplicates are asked for.
    pub async fn newest(&self, ledger: &Ledger, selection: &Selection, limit: usize) -> Result<Matches, DbErr> {
        let (db, of_duplicates) = (&ledger.reader, selection.receipt_status == Some(ReceiptStatus::Duplicate));
        let passing = async |holders: &[ReceiptId]| {
            let mut ids = holders.to_vec();
            if of_duplicates {
                let (among, events) = Sql::among(db, holders.iter());
                let duplicates = format!("SELECT id FROM receipts WHERE {DUPLICATE} AND event_id {among} AND id < ?");
                let newest = sql!(duplicates, events, selection.ids.end).then("ORDER BY id + 0 DESC LIMIT 10000");
                ids.extend(newest.tuples::<ReceiptId>(db).await?);
            }
            Ok::<_, DbErr>(selection.among(db, &ids).await?.into_iter().map(|(id, _)| id))
        };
        let (mut found, mut left) = (BTreeSet::from_iter(passing(&self.named).await?), selection.clone());
        let mut is_finished = false;
        for size in [limit.max(100), FROM_INDEX, FROM_INDEX] {
            let range = if of_duplicates { ReceiptId(0) } else { left.ids.start }..left.ids.end;
            let holders = index::newest(ledger, &self.terms, range, size).await?;
            found.extend(passing(&holders).await?);
            is_finished = holders.len() < size;
            left.ids.end = holders.last().copied().filter(|_| !of_duplicates).unwrap_or(left.ids.end);
            if is_finished || found.range(left.ids.end..).count() >= limit {
                break;
            }
            let selected = left.first(db, Order::NewestFirst, FROM_FILTER).await?;
            let mut bodies = left.among(db, &selected).await?;
            bodies.retain(|(id, body)| id == body || of_duplicates);
            let holders = index::among(ledger, &self.terms, bodies.iter().map(|(_, body)| *body)).await?;
            found.extend(bodies.iter().filter(|(_, body)| holders.contains(body)).map(|(id, _)| *id));
            is_finished = selected.len() < FROM_FILTER;
            left.ids.end = selected.last().copied().unwrap_or(left.ids.end);
            if is_finished || found.range(left.ids.end..).count() >= limit {
                break;
            }
        }
        let more_before = (!is_finished).then_some(left.ids.end);
        let mut ids: Vec<_> = found.range(more_before.unwrap_or(ReceiptId(0))..).rev().copied().collect();
        let is_cut = ids.len() > limit;
        ids.truncate(limit);
        Ok(Matches { more_before: if is_cut { ids.last().copied() } else { more_before }, ids })
    }
}
