//! For each of many terms, the newest event that has it or, failing that, the newest rejected request.

use std::collections::{HashMap, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use sea_orm::DbErr;

use super::matching::Sought;
use crate::{
    ids::{ReceiptId, Term},
    ledger::{Ledger, dialect::index, log::Selection, states::ReceiptStatus},
};

/// Searches at once. The rest of the pool is left to other tenants.
const AT_ONCE: usize = 2;
/// Terms in one search, and the receipts that it reads.
const TOGETHER: usize = 100;
const MOST_HOLDERS: usize = 1000;

pub type Holders = HashMap<Term, ReceiptId>;

pub async fn newest(ledger: &Ledger, selection: &Selection, mut terms: Vec<Term>) -> Result<Holders, DbErr> {
    terms.sort_unstable();
    let searches = stream::iter(terms.chunks(TOGETHER)).map(|terms| together(ledger, selection, terms.to_vec()));
    searches.buffer_unordered(AT_ONCE).try_concat().await
}

/// Common terms crowd the rest out of a search, so it is made again without those that it has settled.
async fn together(ledger: &Ledger, any: &Selection, mut terms: Vec<Term>) -> Result<Holders, DbErr> {
    let accepted = Selection { receipt_status: Some(ReceiptStatus::Accepted), ..any.clone() };
    let mut found = Holders::new();
    while !terms.is_empty() {
        let holdings = index::holdings(ledger, &terms, any.ids.clone(), MOST_HOLDERS).await?;
        let holders: Vec<_> = holdings.keys().copied().collect();
        let newest_in = async |selection: &Selection| {
            let passing = selection.among(&ledger.reader, &holders).await?;
            let passing: HashSet<_> = passing.into_iter().map(|(id, _)| id).collect();
            let oldest_first = holdings.iter().filter(|(id, _)| passing.contains(id));
            Ok::<Holders, DbErr>(oldest_first.flat_map(|(id, terms)| terms.iter().map(|term| (*term, *id))).collect())
        };
        let events = newest_in(&accepted).await?;
        if holders.len() < MOST_HOLDERS {
            return Ok(newest_in(any).await?.into_iter().chain(events).chain(found).collect());
        }
        if events.is_empty() {
            break;
        }
        terms.retain(|term| !events.contains_key(term));
        found.extend(events);
    }
    // What crowds these out is not in the selection, so each needs a search that can start from either side.
    for term in terms {
        let sought = Sought { terms: vec![term], named: Vec::new() };
        for selection in [&accepted, any] {
            if let Some(receipt) = sought.newest(ledger, selection, 1).await?.ids.pop() {
                found.insert(term, receipt);
                break;
            }
        }
    }
    Ok(found)
}
