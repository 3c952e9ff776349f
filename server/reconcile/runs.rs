//! A run goes through the sender's list a page at a time. A page's findings and its progress are one commit, so it
//! survives a restart, and nothing is counted twice.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::future::join_all;
use sea_orm::{ConnectionTrait, DbErr, EntityTrait};
use secrecy::SecretString;

use super::{Api, Fault, Listed, Sender, Sent};
use crate::{
    error::{Error, OrNotFound, Result},
    gateway::Gateway,
    ids::{MissingId, RunId, SourceId, TenantId},
    ledger::{
        columns::{Endpoint, Plan},
        dialect::{Sql, run_all, sql},
        entities::{missing_event, reconciler, reconciliation},
        log::holders_of,
        partial::RUNNING,
        states::{MissingStatus, RunStatus},
        watches,
    },
    providers::DedupeKey,
    setup::Source,
    text::storable,
    time::{Interval, Time},
};

const AT_ONCE: usize = 16;
const MOST_FAILURES: i32 = 5;
const SCHEDULE: &str = "The schedule";
const SECOND: Duration = Duration::from_secs(1);

/// A source, its plan and its key.
pub(super) async fn load(
    gateway: &Gateway,
    tenant: TenantId,
    source: SourceId,
) -> Result<(Arc<Source>, Plan, SecretString)> {
    let off = || Error::Conflict("Reconciliation is off for this source.".into());
    let row = reconciler::Entity::find_by_id(source).one(&gateway.ledger.reader).await?.ok_or_else(off)?;
    let setup = gateway.directory.as_of(tenant, source.made_at()).await?.or_not_found("tenant")?;
    let source = setup.sources.get(&source).filter(|source| source.row.archived_at.is_none()).ok_or_else(off)?;
    Ok((source.clone(), row.plan, gateway.vault.open_text(tenant.into(), &row.sealed_key)?))
}

/// A run from `since`, or as far back as the source and the sender's list go, up to what may still be on its way.
pub fn new_run(source: &Source, plan: &Plan, actor: &str, since: Option<Time>) -> reconciliation::Model {
    let (now, reach) = (Time::now(), Sender::of(source).map_or_default(Sender::reach));
    let since = source.row.created_at.max(now - reach).max(since.unwrap_or_default()).floor(SECOND);
    reconciliation::Model {
        id: RunId::generate(),
        tenant_id: source.row.tenant_id,
        source_id: source.row.id,
        actor: actor.into(),
        status: RunStatus::Running,
        since,
        until: (now - SECOND * plan.grace_seconds).floor(SECOND).max(since),
        received: 0,
        missing: 0,
        error: None,
        endpoint: None,
        cursor: None,
        steps: 0,
        failures: 0,
        next_step_at: now,
    }
}

async fn last_finished(db: &impl ConnectionTrait, source: SourceId) -> Result<Option<reconciliation::Model>, DbErr> {
    let query = "SELECT * FROM reconciliations WHERE source_id = ? AND status + 0 = ? ORDER BY id DESC LIMIT 1";
    Ok(sql!(query, source, RunStatus::Finished).models(db).await?.pop())
}

/// Starts the runs that the schedule calls for, and takes a step of each that is due. Says whether any took one.
pub async fn advance_all(gateway: &Gateway) -> Result<bool> {
    let (db, now) = (&gateway.ledger.reader, Time::now());
    let due = sql!("SELECT * FROM reconcilers WHERE next_run_at <= ? ORDER BY next_run_at LIMIT 100", now);
    for reconciler::Model { source_id, tenant_id, plan, .. } in due.models(db).await? {
        let mut writes = vec![sql!(
            "UPDATE reconcilers SET next_run_at = ? WHERE source_id = ?",
            now + SECOND * plan.every_seconds,
            source_id
        )];
        if let Ok((source, ..)) = load(gateway, tenant_id, source_id).await {
            // Someone's run may have begun later than the schedule had got to, so only its own count.
            let reached = "SELECT until FROM reconciliations WHERE source_id = ? AND status + 0 = ? AND actor = ? ORDER BY id DESC LIMIT 1";
            let reached = sql!(reached, source_id, RunStatus::Finished, SCHEDULE).tuples(db).await?.pop();
            let run = new_run(&source, &plan, SCHEDULE, reached);
            writes.push(Sql::insert(Some(&run).filter(|run| run.since < run.until), "ON CONFLICT DO NOTHING"));
        }
        let transaction = gateway.ledger.begin().await?;
        run_all(&transaction, writes).await?;
        transaction.commit().await?;
    }
    let due = format!(
        "SELECT * FROM reconciliations WHERE {RUNNING} AND next_step_at <= ? ORDER BY next_step_at LIMIT {AT_ONCE}"
    );
    let due = sql!(due, Time::now()).models(db).await?;
    let steps = join_all(due.into_iter().map(|run| advance(gateway, run))).await;
    Ok(!steps.into_iter().collect::<Result<Vec<()>>>()?.is_empty())
}

async fn advance(gateway: &Gateway, mut run: reconciliation::Model) -> Result<()> {
    let (mut missing, db) = (Vec::new(), &gateway.ledger.reader);
    let earlier = if run.endpoint.is_none() {
        last_finished(db, run.source_id).await?.and_then(|last| last.endpoint)
    } else {
        None
    };
    let page = match load(gateway, run.tenant_id, run.source_id).await {
        Ok((source, plan, key)) => match Api::new(&gateway.egress, &source, &plan, key) {
            Ok(api) => next_page(&api, &mut run, earlier).await.map(|page| (page, plan.backfills)),
            Err(refusal) => Err(Fault::Lasting(refusal.to_string())),
        },
        Err(Error::Conflict(_)) => Err(Fault::Lasting("reconciliation was turned off".into())),
        Err(other) => return Err(other),
    };
    // Ten pages a second are within both senders' limits.
    (run.error, run.next_step_at) = (page.as_ref().err().map(Fault::to_string), Time::now() + SECOND / 10);
    match page {
        Ok((Listed { sent, next }, backfills)) => {
            let held = holders_of(db, sent.iter().map(|sent| (run.source_id, sent.id.as_str()))).await?;
            let held: HashSet<_> = held.into_iter().map(|(n, _)| n).collect();
            let lacking = sent.into_iter().enumerate().filter(|(n, _)| !held.contains(n));
            missing.extend(lacking.map(|(_, sent)| missing_row(&run, sent, backfills)));
            (run.received, run.missing) = (run.received + held.len() as i64, run.missing + missing.len() as i64);
            run.status = if next.is_some() { RunStatus::Running } else { RunStatus::Finished };
            (run.cursor, run.failures) = (next, 0);
        }
        Err(Fault::Limited { until }) => run.next_step_at = until.max(Time::now() + SECOND),
        Err(Fault::Passing(_)) if run.failures < MOST_FAILURES => {
            (run.next_step_at, run.failures) =
                (Time::now() + SECOND * 3_u32.pow(run.failures.unsigned_abs()), run.failures + 1);
        }
        Err(_) => run.status = RunStatus::Failed,
    }
    let progress =
        "UPDATE reconciliations SET status = ?, received = ?, missing = ?, error = ?, endpoint = ?, cursor = ?,
        failures = ?, next_step_at = ?, steps = steps + 1 WHERE id = ? AND steps = ?";
    let reconciliation::Model { id, status, received, error, endpoint, cursor, failures, next_step_at, steps, .. } =
        run;
    let progress =
        sql!(progress, status, received, run.missing, error, endpoint, cursor, failures, next_step_at, id, steps);
    let transaction = gateway.ledger.begin().await?;
    if progress.run(&transaction).await? == 1 && (!missing.is_empty() || status != RunStatus::Running) {
        run_all(&transaction, vec![Sql::insert(&missing, "ON CONFLICT DO NOTHING"), watches::at_once(run.tenant_id)])
            .await?;
    }
    Ok(transaction.commit().await?)
}

async fn next_page(api: &Api<'_>, run: &mut reconciliation::Model, earlier: Option<Endpoint>) -> Result<Listed, Fault> {
    let endpoint = match &run.endpoint {
        Some(known) => known,
        None => run.endpoint.insert(api.endpoint().await?.after(earlier.as_ref(), Time::now())),
    };
    api.list(endpoint, Interval { since: run.since, until: run.until }, run.cursor.as_deref()).await
}

fn missing_row(
    run: &reconciliation::Model,
    Sent { id, kind, at, path }: Sent,
    backfills: bool,
) -> missing_event::Model {
    let [provider_event_id, r#type, path] = [&id, &kind, &path].map(|text| storable(text.as_bytes(), 512));
    missing_event::Model {
        id: MissingId::generate(),
        tenant_id: run.tenant_id,
        source_id: run.source_id,
        provider_event_id,
        id_hash: DedupeKey::id_hash(id.as_bytes()),
        r#type,
        sent_at: at,
        path,
        status: if backfills { MissingStatus::Recovering } else { MissingStatus::Missing },
        event_id: None,
        error: None,
        next_try_at: Time::now(),
    }
}
