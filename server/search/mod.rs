//! Finding requests by any value in them. Each commit notes its receipts, and the indexer follows behind.

pub mod holders;
pub mod id_list;
pub mod indexer;
pub mod matching;
pub mod pace;
pub mod terms;

use self::terms::Extent;
use crate::{
    ids::{TenantId, Term},
    ledger::entities::event,
};

/// The term that all events about one resource share.
pub fn resource_term(event: &event::Model) -> Option<Term> {
    event.resource_hash().map(Term)
}

/// The terms under which a text may be in the index.
pub fn terms_for(tenant: TenantId, text: &str, whole_only: bool) -> Vec<Term> {
    let whole = Term::new(tenant, text, Extent::Whole);
    if whole_only { vec![whole] } else { vec![whole, whole.with(Extent::Word)] }
}
