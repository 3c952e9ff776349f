//! Events that reconciliation found missing: the list, and what a person decides about them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Access, Page, Paging, audit, dead_letters, input, reconciliation};
use crate::{
    error::{Error, OrNotFound, Result},
    ids::{EventId, MissingId, SourceId},
    ledger::{
        dialect::{Sql, run_all, sql},
        entities::missing_event,
        partial::OPEN,
        states::{MissingStatus, Role},
        watches,
    },
    time::Time,
};

#[derive(Serialize, ToSchema)]
pub struct MissingEvent {
    pub id: MissingId,
    pub provider_event_id: String,
    pub r#type: String,
    pub sent_at: Time,
    pub status: MissingStatus,
    /// Once it is recovered or has arrived.
    pub event_id: Option<EventId>,
    /// Why it could not be fetched.
    pub error: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    pub source_id: SourceId,
    pub status: Option<MissingStatus>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Chosen {
    /// Without it, all that are missing.
    pub ids: Option<Vec<MissingId>>,
    /// Why they are dismissed.
    pub note: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Changed {
    pub count: u64,
}

pub async fn list(
    access: &Access,
    Filter { source_id, status }: &Filter,
    paging: &Paging,
) -> Result<Page<MissingEvent>> {
    access.setup().await?.sources.get(source_id).or_not_found("source")?;
    let only = status.map_or_default(|status| format!("AND status + 0 = {}", status as i16));
    let query = format!(
        "SELECT * FROM missing_events WHERE source_id = ? AND id < ? {only} ORDER BY id DESC LIMIT {}",
        paging.fetch()?
    );
    let rows = sql!(query, *source_id, paging.before()?.unwrap_or(MissingId::MAX)).models(access.reader()).await?;
    let describe = |missing_event::Model {
                        id, provider_event_id, r#type, sent_at, status, event_id, error, ..
                    }| {
        MissingEvent { id, provider_event_id, r#type, sent_at, status, event_id, error }
    };
    Ok(paging.page(rows, |row: &missing_event::Model| row.id)?.map(describe))
}

/// They are fetched from the sender in the background, and then delivered like any other.
pub async fn backfill(access: &Access, source: SourceId, chosen: Chosen) -> Result<Changed> {
    access.require(Role::Developer)?;
    reconciliation::stored(access, source)
        .await?
        .ok_or(Error::Conflict("Give this source a key to fetch with first.".into()))?;
    mark(access, source, chosen.ids, MissingStatus::Recovering, "missing.backfill", "").await
}

pub async fn dismiss(access: &Access, source: SourceId, Chosen { ids, note }: Chosen) -> Result<Changed> {
    access.require(Role::Developer)?;
    reconciliation::stored(access, source).await?;
    mark(access, source, ids, MissingStatus::Dismissed, "missing.dismiss", &dead_letters::note(note.as_deref())?).await
}

async fn mark(
    access: &Access,
    source: SourceId,
    ids: Option<Vec<MissingId>>,
    to: MissingStatus,
    action: &str,
    note: &str,
) -> Result<Changed> {
    let update = "UPDATE missing_events SET status = ?, error = NULL, next_try_at = 0 WHERE source_id = ?";
    let update = match ids {
        Some(ids) => {
            input::within("ids", ids.len(), 1..=250)?;
            let (among, ids) = Sql::among(access.reader(), ids.iter());
            // One that was dismissed can still be asked for by name.
            sql!(format!("{update} AND id {among} AND status + 0 IN (0, 1, 4)"), to, source, ids)
        }
        None => sql!(format!("{update} AND tenant_id = ? AND {OPEN}"), to, source, access.tenant),
    };
    let transaction = access.gateway.ledger.begin().await?;
    let count = update.run(&transaction).await?;
    let entry = audit::entry(access, action, source, format!("{count} {note}").trim_end());
    run_all(&transaction, vec![entry, watches::at_once(access.tenant)]).await?;
    transaction.commit().await?;
    Ok(Changed { count })
}
