//! Bulk actions on a source's rejected requests: judging them again, as of when they came.

use std::sync::Arc;

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use super::{Action, Request};
use crate::{
    error::{OrNotFound, Result},
    gateway::Gateway,
    ingest::{self, Incoming},
    ledger::{
        bodies,
        dialect::{Rows, run_all, sql},
        entities::{body, bulk_action, receipt},
        intake::{self, Arrival, KEYS_KEPT},
        partial::RUNNING,
        purge,
        rollups::{self, Counter, Tally},
        states::{BulkStatus, Metric, ReceiptStatus},
    },
    operations::rejections::Filter,
    providers::{DedupeKey, Rejection, hash},
    setup::{Setup, Source},
    time::Time,
};

const STEP_REQUESTS: usize = 200;
const STEP_BYTES: usize = 8 << 20;
const HELD: &str = "It is genuine, but may be a retry of something already received, so it waits for a person.";

/// What a step found. Requests are judged before its transaction begins, as that can be slow.
#[derive(Default)]
struct Findings {
    to_admit: Vec<Arrival>,
    to_discard: Vec<i64>,
    /// Each receipt's id and reason, its body's hash if it is genuine, and whether it is held.
    to_mark: Vec<(i64, String, Option<i64>, bool)>,
}

pub async fn advance(
    gateway: &Arc<Gateway>,
    row: &bulk_action::Model,
    request: &Request,
    filter: &Filter,
    setup: &Setup,
) -> Result<()> {
    let (db, source) = (&gateway.ledger.reader, setup.sources.get(&filter.source_id).or_not_found("source")?);
    let next = filter.select(request.action, request.group_hash).filter(receipt::Column::Id.gte(row.next_id));
    let next = next
        .filter(receipt::Column::ReceivedAt.lte(row.created_at))
        .order_by_asc(receipt::Column::Id)
        .limit(STEP_REQUESTS as u64);
    let (mut findings, mut bytes, mut last) = (Findings::default(), 0, None);
    for receipt in next.all(db).await? {
        last = Some(receipt.id.0);
        if request.action == Action::Discard {
            findings.to_discard.push(receipt.id.0);
        } else if let Some(stored) = body::Entity::find_by_id(receipt.id).one(db).await? {
            let (size, arrival) = judge_again(gateway, source, &receipt, stored).await?;
            arrival.into_iter().for_each(|arrival| findings.sort(&receipt, arrival, request.action, filter, row));
            bytes += size;
        }
        if bytes > STEP_BYTES {
            break;
        }
    }
    findings.commit(gateway, row, source, last).await
}

/// Gives no arrival if there is no verdict, as when a certificate cannot be fetched.
async fn judge_again(
    gateway: &Arc<Gateway>,
    source: &Arc<Source>,
    receipt: &receipt::Model,
    stored: body::Model,
) -> Result<(usize, Option<Arrival>)> {
    let credentials = stored
        .sealed_credentials
        .as_ref()
        .map(|sealed| gateway.vault.open(receipt.tenant_id.into(), sealed))
        .transpose()?;
    let Some(request) = bodies::unpack(&gateway.ledger.reader, stored).await? else { return Ok((0, None)) };
    let request = request.with_credentials(credentials.unwrap_or_default());
    let (size, remote_address) =
        (request.body.len(), receipt.remote_address.as_ref().and_then(|address| address.parse().ok()));
    let incoming =
        Incoming { id: receipt.id, received_at: receipt.received_at, ..Incoming::new(request, remote_address) };
    Ok((size, ingest::judge(gateway, source, &Arc::new(incoming)).await.ok().map(|judged| judged.arrival)))
}

impl Findings {
    fn sort(
        &mut self,
        before: &receipt::Model,
        mut arrival: Arrival,
        action: Action,
        filter: &Filter,
        row: &bulk_action::Model,
    ) {
        let old_reason = before.reason.clone().unwrap_or_default();
        // Its signature is right, and that was never the complaint.
        let was_reused = old_reason == Rejection::Reused.to_string();
        let Some(verified) = arrival.verified.as_mut().filter(|_| !was_reused) else {
            let reason =
                arrival.receipt.reason.filter(|_| action != Action::Check || before.is_held).unwrap_or(old_reason);
            return self.to_mark.push((before.id.0, reason, None, false));
        };
        let event = &mut verified.event;
        // A request older than any key may have come again since, and left no trace.
        let is_certain = event.id_hash.is_some() && Time::now().since(before.received_at) < KEYS_KEPT;
        let body_hash = hash(&[&event.body_sha256, arrival.body.row.query().as_bytes()]);
        match action {
            Action::Check => self.to_mark.push((before.id.0, old_reason, Some(body_hash), before.is_held)),
            Action::Reverify if !is_certain => self.to_mark.push((before.id.0, HELD.into(), Some(body_hash), true)),
            _ => {
                // A key for this action alone makes the first of equal bodies the event, and the rest its duplicates.
                let by_body = DedupeKey::new(&body_hash.to_be_bytes(), b"", &row.id.0.to_be_bytes());
                if event.id_hash.is_none() && !filter.separately {
                    (event.id_hash, event.scope_hash) = (Some(by_body.id_hash), Some(by_body.scope_hash));
                }
                self.to_admit.push(arrival);
            }
        }
    }

    async fn commit(
        self,
        gateway: &Gateway,
        row: &bulk_action::Model,
        source: &Source,
        last: Option<i64>,
    ) -> Result<()> {
        let transaction = gateway.ledger.begin().await?;
        let (status, next_id) =
            last.map_or((BulkStatus::Finished, row.next_id), |last| (BulkStatus::Running, last + 1));
        let done = (self.to_admit.len() + self.to_discard.len()) as i64;
        let progress = format!(
            "UPDATE bulk_actions SET status = ?, done = done + ?, next_id = ? WHERE id = ? AND {RUNNING} AND next_id = ?"
        );
        if sql!(progress, status, done, next_id, row.id, row.next_id).run(&transaction).await? == 0 {
            // Another worker took this step, or it was cancelled.
            return Ok(());
        }

        let leaving = self.to_admit.iter().map(|arrival| arrival.receipt.id.0).chain(self.to_discard.iter().copied());
        let (released, mut tally) = (purge::release(&transaction, source.row.id, leaving).await?, Tally::default());
        for receipt in released.iter().filter(|receipt| receipt.status == ReceiptStatus::Rejected) {
            match self.to_discard.contains(&receipt.id.0) {
                true => tally.add(
                    Counter { metric: Metric::NotKept, detail: 0, ..receipt.counter() },
                    1,
                    receipt.received_at,
                ),
                false => tally.add(receipt.counter(), -1, receipt.received_at),
            }
        }
        let admitted: Vec<_> = self
            .to_admit
            .iter()
            .filter(|arrival| released.iter().any(|receipt| receipt.id == arrival.receipt.id))
            .collect();
        intake::store(&transaction, &admitted, intake::NONE_DUE).await?;
        let marks = self
            .to_mark
            .into_iter()
            .map(|(id, reason, hash, is_held)| [id.into(), reason.into(), hash.unwrap_or(0).into(), is_held.into()]);
        let mark = "UPDATE receipts SET reason = r.reason, genuine_hash = NULLIF(r.hash, 0), is_held = r.is_held
            FROM @rows WHERE receipts.id = r.id AND event_id IS NULL";
        run_all(
            &transaction,
            vec![sql!(mark).with(Rows::new(["id", "reason", "hash", "is_held"], marks)), tally.write()],
        )
        .await?;
        transaction.commit().await?;
        gateway.wakes.announce(admitted.iter().flat_map(|arrival| arrival.turns()).map(Into::into));
        _ = rollups::fold(&gateway.ledger).await;
        Ok(())
    }
}
