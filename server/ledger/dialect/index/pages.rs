//! The pages of a run: its postings, divided by term so that all of one term's are on one page. Pure.

use crate::{
    ids::{ReceiptId, Term},
    records::{records, to_bytes},
};

/// On average. Such a page is about 3 KB.
const PAGE_POSTINGS: usize = 256;
pub const MOST_PAGES: i64 = 1 << 16;

/// That a receipt has a term.
pub type Posting = (Term, ReceiptId);

pub fn needed_for(postings: usize) -> i64 {
    (postings.div_ceil(PAGE_POSTINGS) as i64).min(MOST_PAGES)
}

/// A term is a hash, so its top bits spread it evenly. Pages are in the order of their terms.
pub fn number(term: Term, pages: i64) -> i64 {
    (((term.0 >> 32) + (1 << 31)) * pages) >> 32
}

/// The number and bytes of each page that has anything on it.
pub fn pack(mut postings: Vec<Posting>, pages: i64) -> Vec<(i64, Vec<u8>)> {
    postings.sort_unstable();
    let pack = |page: &[Posting]| {
        let bytes = to_bytes(page.iter().flat_map(|(term, id)| [term.0, id.0]));
        (number(page[0].0, pages), lz4_flex::block::compress_prepend_size(&bytes))
    };
    postings.chunk_by(|(a, _), (b, _)| number(*a, pages) == number(*b, pages)).map(pack).collect()
}

/// None if the page is damaged.
pub fn unpack(page: &[u8]) -> Option<Vec<Posting>> {
    let bytes = lz4_flex::block::decompress_size_prepended(page).ok()?;
    Some(records(&bytes).map(|[term, id]| (Term(term), ReceiptId(id))).collect())
}

/// The postings of an entry, whose terms are as the table has them.
pub fn of_entry((id, terms): &(ReceiptId, Vec<u8>)) -> impl Iterator<Item = Posting> {
    records(terms).map(|[term]| (Term(term), *id))
}
