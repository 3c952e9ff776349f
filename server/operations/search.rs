//! "Did we get it?", for whatever a ticket holds.

use sea_orm::ConnectionTrait;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Access, audit, events, input,
    log::{self, Filter, Receipt},
    requests, summary,
};
use crate::{
    display,
    error::{Error, Result},
    ids::{EventId, ReceiptId, SourceId},
    ledger::{
        dialect::{Sql, sql},
        log::{Selection, holders_of},
        partial::DUPLICATE,
        states::{Metric, ProcessingStatus, ReceiptStatus},
        totals::Totals,
        uptime,
    },
    search::{self, indexer, matching::Sought, terms},
    setup::Setup,
    text::storable,
    time::{Interval, Time},
};

const LONGEST_QUERY: usize = 1000;
/// Matches that the summary counts, and those that are given one by one.
const MOST_COUNTED: usize = 250;
const MOST_LISTED: usize = 10;
/// A larger body is not read again just to say where in it the match is.
const LARGEST_REREAD: i64 = 256 << 10;
pub(super) const AUDITED_AS: &str = "log.search";

#[derive(Serialize, ToSchema)]
#[schema(as = SearchAnswer)]
pub struct Answer {
    /// In words that can be pasted to a customer.
    pub summary: String,
    pub count: usize,
    /// Whether any match was accepted, now or before.
    pub is_received: bool,
    /// There may be more than were counted.
    pub has_more: bool,
    /// The first few, failures first.
    pub matches: Vec<Match>,
    /// Only if nothing was found.
    pub searched: Option<Searched>,
}

#[derive(Serialize, ToSchema)]
pub struct Match {
    #[serde(flatten)]
    pub receipt: Receipt,
    /// False for a rejected request, which anyone could have written.
    pub is_verified: bool,
    pub field: String,
    pub summary: String,
}

/// Where we looked, and what could explain a miss.
#[derive(Serialize, ToSchema)]
pub struct Searched {
    pub source_ids: Vec<SourceId>,
    #[serde(flatten)]
    pub period: Interval,
    pub indexed_until: Time,
    pub log_purged_until: Option<Time>,
    pub bodies_purged_until: Option<Time>,
    pub rejected: i64,
    pub rejected_not_kept: i64,
    pub refused: i64,
    pub outages: Vec<Interval>,
}

/// The text as the audit log has it.
pub(super) fn audited(query: &str) -> String {
    storable(terms::normal(query).as_bytes(), 200)
}

/// Reads a query. A masked role's is audited, and matches whole values only.
pub(super) async fn sought(access: &Access, setup: &Setup, query: &str) -> Result<Sought> {
    if query.chars().count() > LONGEST_QUERY {
        return Err(Error::invalid("q", format!("must be one value, of at most {LONGEST_QUERY} characters")));
    }
    if access.is_watched() {
        audit::record(access, AUDITED_AS, access.tenant, audited(query)).await?;
    }
    let text = terms::bare(query);
    Ok(Sought {
        terms: search::terms_for(access.tenant, text, access.is_masked()),
        named: named(access.reader(), setup.sources.keys().copied(), text).await?,
    })
}

/// The receipts whose id this is: ours, or the sender's at one of these sources.
pub(super) async fn named(
    db: &impl ConnectionTrait,
    sources: impl Iterator<Item = SourceId>,
    text: &str,
) -> Result<Vec<ReceiptId>> {
    let theirs = holders_of(db, sources.map(|source| (source, text))).await?;
    let ours = text.parse::<ReceiptId>().or_else(|_| text.parse::<EventId>().map(Into::into));
    Ok(theirs.into_iter().map(|(_, event)| event.into()).chain(ours).collect())
}

pub async fn answer(access: &Access, filter: &Filter) -> Result<Answer> {
    let (setup, query) = (access.setup().await?, input::required("q", filter.q.as_deref())?);
    let (ledger, selection, sought) =
        (&access.gateway.ledger, filter.selection(&setup)?, sought(access, &setup, query).await?);
    // Read before the search, so that all it claims to cover was there to be found.
    let indexed_until = indexer::reached(access.reader()).await?;
    let mut found = sought.newest(ledger, &selection, MOST_COUNTED).await?;
    if let Some(end) = found.more_before.filter(|_| selection.processing_statuses.is_none() && !found.ids.is_empty()) {
        // An old failure must not hide behind later successes.
        let processing_statuses = Some(vec![ProcessingStatus::Dead, ProcessingStatus::Retrying]);
        let failures = Selection { processing_statuses, ids: selection.ids.start..end, ..selection.clone() };
        found.ids.extend(sought.newest(ledger, &failures, MOST_COUNTED).await?.ids);
    }
    let (has_more, mut receipts) = (found.more_before.is_some(), log::load(access, found.ids).await?);
    if receipts.is_empty() {
        let searched = searched(access, &setup, filter, selection, found.more_before, indexed_until).await?;
        let summary = summary::of_miss(terms::bare(query), filter, &searched, &setup);
        return Ok(Answer {
            summary,
            count: 0,
            is_received: false,
            has_more,
            matches: Vec::new(),
            searched: Some(searched),
        });
    }
    receipts.sort_by_key(Receipt::urgency);
    let listed = receipts.iter().take(MOST_LISTED).map(|receipt| describe(access, &setup, &sought, query, receipt));
    let matches = futures_util::future::try_join_all(listed).await?;
    let (among, events) = Sql::among(access.reader(), receipts.iter().filter_map(|receipt| receipt.event_id));
    let repeated = format!(
        "SELECT id FROM events e WHERE id {among} AND EXISTS (SELECT 1 FROM receipts r WHERE r.event_id = e.id AND r.{DUPLICATE})"
    );
    let repeated = sql!(repeated, events).tuples::<EventId>(access.reader()).await?.len();
    let summary = summary::of_matches(&receipts, &matches, repeated, has_more);
    let is_received = receipts.iter().any(|receipt| receipt.event_id.is_some());
    Ok(Answer { summary, count: receipts.len(), is_received, has_more, matches, searched: None })
}

impl Receipt {
    /// Sorts failures first.
    pub fn urgency(&self) -> u8 {
        match self.processing_status {
            Some(ProcessingStatus::Dead) => 0,
            Some(ProcessingStatus::Retrying) => 1,
            None if self.receipt_status == ReceiptStatus::Rejected => 2,
            Some(ProcessingStatus::Pending) => 3,
            Some(ProcessingStatus::Dismissed) => 4,
            Some(ProcessingStatus::Ignored) => 5,
            Some(ProcessingStatus::Completed) | None => 6,
        }
    }
}

async fn describe(access: &Access, setup: &Setup, sought: &Sought, query: &str, receipt: &Receipt) -> Result<Match> {
    let summary = match receipt.event_id.filter(|_| receipt.processing_status.is_some()) {
        Some(event) => events::detail(access, setup, event).await?.summary,
        None => log::receipt(access, receipt.id).await?.summary,
    };
    let is_named = |text: &str| terms::normal(text) == terms::normal(query);
    let field = match &receipt.provider_event_id {
        Some(id) if is_named(id) => "provider_event_id".into(),
        _ if is_named(&receipt.id.to_string()) || is_named(&EventId::from(receipt.id).to_string()) => "id".into(),
        _ => field_in_body(access, sought, receipt.event_id.map_or(receipt.id, Into::into)).await?,
    };
    let is_verified = receipt.event_id.is_some() && setup.is_verified(receipt.source_id);
    Ok(Match { receipt: receipt.clone(), is_verified, field, summary })
}

async fn field_in_body(access: &Access, sought: &Sought, id: ReceiptId) -> Result<String> {
    let small = sql!("SELECT id FROM bodies WHERE id = ? AND size <= ?", id, LARGEST_REREAD);
    let (tenant, wanted, masked) = (access.tenant, sought.terms.clone(), access.is_masked());
    let locate = move |request| {
        let mut path = None;
        terms::in_request(&request, &mut |found| {
            if path.is_none() && wanted.contains(&found.term(tenant)) {
                path = Some(display::path(found.path, masked));
            }
        });
        path
    };
    let path = match small.tuples::<ReceiptId>(access.reader()).await?.pop() {
        Some(id) => requests::read(access, id, locate).await?.flatten(),
        None => None,
    };
    Ok(path.filter(|path| !path.is_empty()).map_or("body".into(), |path| format!("body.{path}")))
}

async fn searched(
    access: &Access,
    setup: &Setup,
    filter: &Filter,
    Selection { sources, .. }: Selection,
    stopped_at: Option<ReceiptId>,
    indexed_until: Time,
) -> Result<Searched> {
    let (db, until) = (access.reader(), filter.until.unwrap_or(Time::NEVER).min(Time::now()));
    let began = sources.iter().filter_map(|id| Some(setup.sources.get(id)?.row.created_at)).min().unwrap_or(until);
    let since = began.max(filter.since.unwrap_or_default()).max(stopped_at.map_or_default(ReceiptId::made_at));
    let period = Interval { since: since.min(until), until };
    let all_time = access.totals().await?;
    let in_period = match filter.since.or(filter.until).is_some() || stopped_at.is_some() {
        true => Some(Totals::during(db, access.tenant, period).await?),
        false => None,
    };
    let totals = in_period.as_ref().unwrap_or(&all_time);
    let sum = |metric| sources.iter().map(|source| totals.sum(source.0, metric)).sum();
    let rejected = |source: &SourceId| totals.part(source.0, Metric::Received, ReceiptStatus::Rejected as i32);
    let bodies_before =
        sql!("SELECT bodies_before FROM retentions WHERE tenant_id = ?", access.tenant).tuples(db).await?.pop();
    let is_within = |time: &Time| *time > period.since;
    Ok(Searched {
        period,
        indexed_until,
        log_purged_until: sources
            .iter()
            .filter_map(|id| all_time.last_at(id.0, Metric::Purged))
            .max()
            .filter(is_within),
        bodies_purged_until: bodies_before.map(ReceiptId::made_at).filter(is_within),
        rejected: sources.iter().map(rejected).sum(),
        rejected_not_kept: sum(Metric::NotKept),
        refused: sum(Metric::Refused),
        outages: uptime::outages(db, period).await?,
        source_ids: sources,
    })
}
