//! Which of a list of ids we have. It is reconciliation by hand, for a sender with no API to ask.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Access, audit,
    log::{self, Filter, Receipt},
};
use crate::{
    budget::work_on,
    error::{Error, Result},
    ids::{ReceiptId, SourceId, Term},
    ledger::log::holders_of,
    search::{holders, id_list, indexer, terms::Extent},
    text::count,
    time::Time,
};

pub const LARGEST_LIST: usize = 8 << 20;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Query {
    pub source_id: Option<SourceId>,
    /// Which column has the ids, where that is not plain from their names.
    pub column: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Lookup {
    pub column: Option<String>,
    pub received: usize,
    pub missing: usize,
    pub indexed_until: Time,
    /// In the order given.
    pub ids: Vec<Checked>,
}

#[derive(Serialize, ToSchema)]
pub struct Checked {
    pub id: String,
    pub is_received: bool,
    /// Its newest event or, failing that, a rejected request. Absent if it is missing, or has been purged.
    pub receipt: Option<Receipt>,
}

/// An id counts as received if it is a sender's event id, or a whole value in an accepted event.
pub async fn check(access: &Access, Query { source_id, column }: Query, list: Vec<u8>) -> Result<Lookup> {
    let (db, selection) =
        (access.reader(), Filter { source_id, ..Filter::default() }.selection(&*access.setup().await?)?);
    let list = work_on(list.len(), move || id_list::read(&list, column.as_deref())).await?;
    let list = list.map_err(|fault| Error::invalid("ids", fault))?;
    if access.is_watched() {
        audit::record(access, "log.lookup", access.tenant, count(list.ids.len() as i64, "id")).await?;
    }
    let (indexed_until, mut keyed) = (indexer::reached(db).await?, HashMap::<usize, ReceiptId>::new());
    for source in &selection.sources {
        let holders = holders_of(db, list.ids.iter().map(|id| (*source, id.as_str()))).await?;
        keyed.extend(holders.into_iter().map(|(n, event)| (n, event.into())));
    }
    let terms: Vec<_> = list.ids.iter().map(|id| Term::new(access.tenant, id, Extent::Whole)).collect();
    let unkeyed = terms.iter().enumerate().filter(|(n, _)| !keyed.contains_key(n)).map(|(_, term)| *term);
    let in_bodies = holders::newest(&access.gateway.ledger, &selection, unkeyed.collect()).await?;
    let found: Vec<_> =
        terms.iter().enumerate().map(|(n, term)| keyed.get(&n).or(in_bodies.get(term)).copied()).collect();
    let mut receipts = HashMap::new();
    for some in found.chunks(250) {
        let loaded = log::load(access, some.iter().flatten().copied().collect()).await?;
        receipts.extend(loaded.into_iter().map(|receipt| (receipt.id, receipt)));
    }
    let checked = |(n, (id, found)): (usize, (String, Option<ReceiptId>))| {
        let receipt = found.and_then(|found| receipts.get(&found)).cloned();
        let is_received = keyed.contains_key(&n) || receipt.as_ref().is_some_and(|receipt| receipt.event_id.is_some());
        Checked { id, is_received, receipt }
    };
    let ids: Vec<_> = list.ids.into_iter().zip(found).enumerate().map(checked).collect();
    let received = ids.iter().filter(|id| id.is_received).count();
    Ok(Lookup { column: list.column, received, missing: ids.len() - received, indexed_until, ids })
}
