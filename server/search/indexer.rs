//! Brings the search index into line with the bodies that have come and gone, some commits' worth at a time.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use sea_orm::{ConnectionTrait, DbErr};
use tokio::time::sleep;

use super::{
    pace::Pace,
    resource_term,
    terms::{self, Extent},
};
use crate::{
    budget::work_on,
    ids::{BatchId, ReceiptId, TenantId, Term},
    ledger::{
        Ledger, bodies,
        dialect::{Sql, index, sql},
        entities::{body, event},
    },
    records::{records, to_bytes},
    request::Request,
    time::Time,
};

/// A step ends once it has this many commits, requests (fewer at a gentle pace) or bytes.
const STEP_COMMITS: usize = 512;
const STEP_REQUESTS: usize = 2048;
const GENTLE_REQUESTS: usize = 256;
const STEP_BYTES: i64 = 4 << 20;
/// Gzipped bodies can be far more than they seem, so reading them has limits of its own.
const READING_TIME: Duration = Duration::from_secs(2);
const STEP_TERMS: usize = 500_000;
/// Of one request.
const MOST_TERMS: usize = 200_000;

/// Indexes the oldest commits, and says whether more may wait. A step that is cut short or repeated does no harm.
pub async fn step(ledger: &Ledger) -> anyhow::Result<bool> {
    let Some(oldest) = oldest_waiting(&ledger.reader).await? else { return Ok(false) };
    let (pace, began) = (Pace::now(&ledger.reader, oldest).await?, Instant::now());
    let has_more = match pace {
        Pace::Full => index_oldest(ledger, STEP_REQUESTS).await?,
        Pace::Gentle => index_oldest(ledger, GENTLE_REQUESTS).await?,
        Pace::Stopped => false,
    };
    if has_more && pace == Pace::Gentle {
        sleep(began.elapsed()).await;
    }
    Ok(has_more)
}

async fn index_oldest(ledger: &Ledger, most_requests: usize) -> anyhow::Result<bool> {
    let db = &ledger.reader;
    // Bodies are read under the index's lock, so an older reading of one can never replace a newer.
    let transaction = index::begin(ledger).await?;
    let waiting = sql!(format!("SELECT id, receipts, size FROM unindexed ORDER BY id LIMIT {STEP_COMMITS}"));
    let (mut batches, mut ids, mut bytes, mut has_more) = (Vec::new(), BTreeSet::new(), 0, false);
    for (batch, receipts, size) in waiting.tuples::<(i64, Vec<u8>, i64)>(db).await? {
        if !has_more {
            ids.extend(records(&receipts).map(|[id]| id));
            batches.push((batch, receipts));
            bytes += size;
            has_more = ids.len() >= most_requests || bytes >= STEP_BYTES || batches.len() == STEP_COMMITS;
        }
    }
    let (among, listed) = Sql::among(db, ids.iter().copied());
    let stored = format!("SELECT b.*, r.tenant_id FROM bodies b JOIN receipts r ON r.id = b.id WHERE b.id {among}");
    let stored: Vec<Stored> = sql!(stored, listed).models(db).await?;
    let (among, listed) = Sql::among(db, stored.iter().map(|stored| stored.body.id));
    let events = sql!(format!("SELECT * FROM events WHERE id {among}"), listed).models(db).await?;
    let mut events: HashMap<ReceiptId, _> =
        events.into_iter().map(|event: event::Model| (event.id.into(), event)).collect();
    stored.iter().for_each(|stored| _ = ids.remove(&stored.body.id.0));
    let mut requests = Vec::new();
    for Stored { tenant_id, body } in stored {
        let (id, event) = (body.id, events.remove(&body.id));
        let request = match event {
            Some(_) => bodies::unpack(db, body).await?,
            // A stranger can send a rejected request, so less is spent on one.
            None => bodies::beginning(body).filter(|request| !request.is_gzipped()),
        };
        // A damaged body must not stop the index.
        requests.push((id, tenant_id, event, request.unwrap_or_default()));
    }
    let read = move || {
        let (began, mut requests, mut entries) = (Instant::now(), requests.into_iter(), Vec::new());
        let mut found = 0;
        while began.elapsed() < READING_TIME
            && found < STEP_TERMS
            && let Some((id, tenant, event, request)) = requests.next()
        {
            let terms = terms_of(tenant, event, &request);
            found += terms.len();
            entries.push((id, terms));
        }
        (entries, requests.map(|(id, ..)| id.0).collect::<BTreeSet<_>>())
    };
    let (entries, left) = work_on(usize::MAX, read).await?;
    index::add(&transaction, entries).await?;
    index::forget(&transaction, ids).await?;
    transaction.commit().await?;
    strike_off(ledger, batches, &left).await?;
    Ok(has_more || !left.is_empty())
}

/// Takes these commits out of the queue, but for the receipts that there was no time for.
async fn strike_off(ledger: &Ledger, batches: Vec<(i64, Vec<u8>)>, left: &BTreeSet<i64>) -> Result<(), DbErr> {
    let (transaction, mut done) = (ledger.begin().await?, Vec::new());
    for (batch, receipts) in batches {
        let rest = to_bytes(records(&receipts).map(|[id]| id).filter(|id| left.contains(id)));
        if rest.is_empty() {
            done.push(batch);
        } else if rest != receipts {
            sql!("UPDATE unindexed SET receipts = ? WHERE id = ?", rest, batch).run(&transaction).await?;
        }
    }
    let (among, done) = Sql::among(&transaction, done);
    sql!(format!("DELETE FROM unindexed WHERE id {among}"), done).run(&transaction).await?;
    transaction.commit().await
}

#[derive(sea_orm::FromQueryResult)]
struct Stored {
    tenant_id: TenantId,
    #[sea_orm(nested)]
    body: body::Model,
}

fn terms_of(tenant_id: TenantId, event: Option<event::Model>, request: &Request) -> Vec<Term> {
    let facts = event.iter().flat_map(|event| [&event.provider_event_id, &event.account]).flatten();
    let mut found: Vec<_> = facts.map(|fact| Term::new(tenant_id, fact, Extent::Whole)).collect();
    found.extend(event.as_ref().and_then(resource_term));
    let mut distinct = 0;
    terms::in_request(request, &mut |value| {
        if found.len() == 2 * MOST_TERMS && distinct < MOST_TERMS {
            distinct = settle(&mut found);
        }
        if distinct < MOST_TERMS {
            found.push(value.term(tenant_id));
        }
    });
    settle(&mut found);
    found
}

fn settle(terms: &mut Vec<Term>) -> usize {
    terms.sort_unstable();
    terms.dedup();
    terms.len()
}

/// Whatever was stored before this can be found.
pub async fn reached(db: &impl ConnectionTrait) -> Result<Time, DbErr> {
    let now = Time::now();
    Ok(oldest_waiting(db).await?.unwrap_or(now))
}

async fn oldest_waiting(db: &impl ConnectionTrait) -> Result<Option<Time>, DbErr> {
    Ok(sql!("SELECT id FROM unindexed ORDER BY id LIMIT 1").tuples(db).await?.pop().map(BatchId::made_at))
}
