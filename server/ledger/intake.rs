//! The commit behind every answer to a sender: receipts, events and their deliveries, many at a time.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use sea_orm::{DatabaseTransaction, DbErr};

use super::{
    bodies::Packed,
    dialect::{Rows, Sql, index, run_all, run_all_and_select, sql},
    entities::{dedupe_key, event, receipt, turn},
    rollups::{Counter, Tally},
    states::{Metric, ReceiptStatus},
    turns::Due,
};
use crate::{
    ids::{EventId, ListenerId, SourceId},
    providers::{Rejection, hash},
    time::DAY,
};

/// How many requests that made no event a source keeps, and their bytes. Past either, they are only counted.
pub const MOST_KEPT_REQUESTS: i64 = 10_000;
pub const MOST_KEPT_BYTES: i64 = 128 << 20;

/// A dedupe key lasts as long as its event, and at least this long: Stripe can resend for 30 days.
pub const KEYS_KEPT: Duration = DAY.saturating_mul(35);

/// A request that has been judged. A verified one is `accepted` unless the commit finds otherwise.
pub struct Arrival {
    pub receipt: receipt::Model,
    pub body: Packed,
    pub verified: Option<Verified>,
}

pub struct Verified {
    pub event: event::Model,
    /// One for each route that wants the event.
    pub turns: Vec<turn::Model>,
    pub listeners: Vec<ListenerId>,
}

impl Arrival {
    pub fn turns(&self) -> &[turn::Model] {
        self.verified.as_ref().map_or(&[], |verified| &verified.turns)
    }
}

/// An arrival, and what has been decided about it so far.
struct Entry<'a> {
    arrival: &'a Arrival,
    receipt: receipt::Model,
    is_kept: bool,
}

impl Entry<'_> {
    fn accepted(&self) -> Option<&Verified> {
        self.arrival.verified.as_ref().filter(|_| self.receipt.status == ReceiptStatus::Accepted)
    }
}

/// For a caller of `store` that has no lanes to hand turns to.
pub const NONE_DUE: usize = 0;

/// Writes the arrivals, and returns their receipts in the same order. If they make no more than `most_due` turns,
/// it returns those too.
pub async fn store(
    transaction: &DatabaseTransaction,
    arrivals: &[&Arrival],
    most_due: usize,
) -> Result<(Vec<receipt::Model>, Option<Vec<Due>>), DbErr> {
    let mut entries: Vec<_> =
        arrivals.iter().map(|arrival| Entry { arrival, receipt: arrival.receipt.clone(), is_kept: true }).collect();
    claim_nonces(transaction, &mut entries).await?;
    claim_keys(transaction, &mut entries).await?;
    make_room(transaction, &mut entries).await?;

    let mut tally = Tally::default();
    for Entry { receipt, is_kept, .. } in &entries {
        let counter = receipt.counter();
        let matched = receipt.secret_id.map(|secret| Counter {
            subject: secret.0,
            metric: Metric::Matched,
            detail: 0,
            ..counter
        });
        let not_kept = (!is_kept && receipt.status == ReceiptStatus::Rejected).then_some(Counter {
            metric: Metric::NotKept,
            detail: 0,
            ..counter
        });
        [counter]
            .into_iter()
            .chain(matched)
            .chain(not_kept)
            .for_each(|counter| tally.add(counter, 1, receipt.received_at));
    }
    let (kept, accepted) =
        (|| entries.iter().filter(|entry| entry.is_kept), || entries.iter().filter_map(Entry::accepted));
    let turns = || accepted().flat_map(|verified| &verified.turns);
    let bodies =
        || kept().filter(|entry| entry.receipt.status != ReceiptStatus::Duplicate).map(|entry| &entry.arrival.body);
    let unindexed = index::queue(bodies().map(|body| body.row.id.0), bodies().map(|body| body.row.whole_size()).sum());
    for (Verified { event, .. }, metric) in
        accepted().flat_map(|verified| [(verified, Metric::Bytes), (verified, Metric::Stored)])
    {
        tally.add(event.counter(metric, 0), event.body_size.into(), event.received_at);
    }
    turns().for_each(|turn| tally.add(turn.waiting_counter(), 1, turn.round_started_at));
    let deliveries: Vec<_> = turns().map(turn::Model::delivery).collect();
    let unheard = accepted()
        .flat_map(|Verified { event, listeners, .. }| listeners.iter().map(|id| [(*id).into(), event.id.into()]));
    let writes = [
        Sql::insert(kept().map(|entry| &entry.receipt), ""),
        Sql::insert(bodies().map(|body| &body.row), ""),
        Sql::insert(accepted().map(|verified| &verified.event), ""),
        Sql::insert(&deliveries, ""),
        Sql::insert(turns(), ""),
        sql!("INSERT INTO unheard_events SELECT * FROM @rows").with(Rows::new(["listener", "event"], unheard)),
        tally.write(),
    ];
    let writes = writes.into_iter().chain(unindexed).collect();
    let due = match (1..=most_due).contains(&deliveries.len()) {
        true => Some(write_and_look_up(transaction, writes, turns().collect()).await?),
        false => run_all(transaction, writes).await.map(|()| None)?,
    };
    for part in bodies().flat_map(|body| &body.later_parts) {
        Sql::insert([part], "").run(transaction).await?;
    }
    Ok((entries.into_iter().map(|entry| entry.receipt).collect(), due))
}

/// Finds the version of each turn's resource that has been sent, in the same round trip as the writes.
async fn write_and_look_up(
    transaction: &DatabaseTransaction,
    writes: Vec<Sql>,
    turns: Vec<&turn::Model>,
) -> Result<Vec<Due>, DbErr> {
    let (among, keys) = Sql::among(transaction, turns.iter().filter_map(|turn| turn.resource_key));
    let sent = sql!(format!("resource_key, version FROM sent_versions WHERE resource_key {among}"), keys);
    let sent: HashMap<i64, i64> = run_all_and_select(transaction, writes, sent).await?.into_iter().collect();
    let due = |turn: &turn::Model| Due {
        sent_version: turn.resource_key.and_then(|key| sent.get(&key).copied()),
        first_in_order: None,
        report: None,
        turn: turn.clone(),
    };
    Ok(turns.into_iter().map(due).collect())
}

impl receipt::Model {
    pub fn counter(&self) -> Counter {
        Counter {
            tenant: self.tenant_id,
            subject: self.source_id.0,
            metric: Metric::Received,
            detail: self.status as i32,
        }
    }
}

impl event::Model {
    pub fn counter(&self, metric: Metric, detail: i32) -> Counter {
        Counter { tenant: self.tenant_id, subject: self.source_id.0, metric, detail }
    }
}

/// Binds each nonce to the first body that came with it, and rejects any other.
async fn claim_nonces(transaction: &DatabaseTransaction, entries: &mut [Entry<'_>]) -> Result<(), DbErr> {
    let claim = |verified: &Verified| {
        Some((
            verified.event.source_id,
            verified.event.nonce_hash?,
            hash(&[&verified.event.body_sha256]),
            verified.event.id,
        ))
    };
    let mut claims: Vec<_> = entries.iter().filter_map(|entry| claim(entry.accepted()?)).collect();
    claims.sort_by_key(|(source, nonce, ..)| (*source, *nonce));
    let rows =
        claims.iter().map(|&(source, nonce, body, event)| [source.into(), nonce.into(), body.into(), event.into()]);
    let rows = Rows::new(["source", "nonce", "body", "event"], rows);
    sql!("INSERT INTO nonces SELECT source, nonce, body FROM @rows WHERE true ON CONFLICT DO NOTHING")
        .with(rows.clone())
        .run(transaction)
        .await?;
    let reused = sql!(
        "SELECT event FROM @rows WHERE body <> (SELECT body_hash FROM nonces WHERE source_id = source AND nonce_hash = nonce)"
    );
    let reused: Vec<EventId> = reused.with(rows).tuples(transaction).await?;
    for Entry { receipt, .. } in entries.iter_mut().filter(|entry| reused.contains(&entry.receipt.id.into())) {
        (receipt.status, receipt.reason) = (ReceiptStatus::Rejected, Some(Rejection::Reused.to_string()));
        (receipt.event_id, receipt.secret_id) = (None, None);
    }
    Ok(())
}

/// Lets the unique constraint decide. An event that loses becomes a duplicate of the one that holds its key.
async fn claim_keys(transaction: &DatabaseTransaction, entries: &mut [Entry<'_>]) -> Result<(), DbErr> {
    let key = |Verified { event, .. }: &Verified| {
        let (id_hash, scope_hash) = event.id_hash.zip(event.scope_hash)?;
        Some(dedupe_key::Model { source_id: event.source_id, id_hash, scope_hash, event_id: event.id })
    };
    let mut keys: Vec<_> = entries.iter().filter_map(|entry| key(entry.accepted()?)).collect();
    // One order everywhere, so that two processes cannot deadlock.
    keys.sort_by_key(|key| (key.source_id, key.id_hash, key.scope_hash));
    if Sql::insert(&keys, "ON CONFLICT DO NOTHING").run(transaction).await? == keys.len() as u64 {
        return Ok(());
    }
    let rows =
        keys.iter().map(|key| [key.source_id.into(), key.id_hash.into(), key.scope_hash.into(), key.event_id.into()]);
    let holders = sql!(
        "SELECT r.event_id, (SELECT k.event_id FROM dedupe_keys k
            WHERE k.source_id = r.source_id AND k.id_hash = r.id_hash AND k.scope_hash = r.scope_hash) FROM @rows"
    );
    let holders =
        holders.with(Rows::new(["source_id", "id_hash", "scope_hash", "event_id"], rows)).tuples(transaction).await?;
    let holders: HashMap<EventId, EventId> = holders.into_iter().filter(|(event, holder)| event != holder).collect();
    for Entry { receipt, .. } in entries {
        if let Some(original) = holders.get(&receipt.id.into()) {
            (receipt.status, receipt.event_id) = (ReceiptStatus::Duplicate, Some(*original));
        }
    }
    Ok(())
}

/// Counts rejected requests and handshakes against their sources' caps, since a stranger can send both.
async fn make_room(transaction: &DatabaseTransaction, entries: &mut [Entry<'_>]) -> Result<(), DbErr> {
    let mut by_source = BTreeMap::<SourceId, Vec<&mut Entry>>::new();
    for entry in entries.iter_mut().filter(|entry| entry.receipt.event_id.is_none()) {
        by_source.entry(entry.receipt.source_id).or_default().push(entry);
    }
    for (source, entries) in by_source {
        let kept = sql!("SELECT kept_requests, kept_bytes FROM sources WHERE id = ? @lock", source);
        let (mut requests, mut bytes): (i64, i64) = kept.tuples(transaction).await?.pop().unwrap_or_default();
        for entry in entries {
            let size = entry.arrival.body.row.whole_size() as i64;
            entry.is_kept = requests < MOST_KEPT_REQUESTS && bytes + size <= MOST_KEPT_BYTES;
            if entry.is_kept {
                (requests, bytes) = (requests + 1, bytes + size);
            }
        }
        sql!("UPDATE sources SET kept_requests = ?, kept_bytes = ? WHERE id = ?", requests, bytes, source)
            .run(transaction)
            .await?;
    }
    Ok(())
}
