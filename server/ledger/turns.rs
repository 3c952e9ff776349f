//! The schedule: which deliveries wait, and until when.

use std::time::Duration;

use futures_util::future::try_join;
use sea_orm::{DbErr, FromQueryResult};

use super::{
    Ledger, STALL_TIME,
    dialect::{Rows, Sql, sql},
    entities::{delivery, event, route, turn},
    rollups::Counter,
    states::{DeliveryStatus, Metric, Origin, Queue},
    within,
};
use crate::{
    ids::{DeliveryId, EventId, HolderId, TargetId, TurnId},
    ledger::columns::Ordering,
    providers::hash,
    time::Time,
};

/// A place in one target's schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub due_at: Time,
    pub event: EventId,
}

impl Position {
    pub const START: Self = Self { due_at: Time(0), event: EventId(0) };

    /// The nearest place after this one.
    pub fn next(self) -> Self {
        Self { event: EventId(self.event.0.saturating_add(1)), ..self }
    }
}

impl turn::Model {
    /// The first turn of a delivery along this route.
    pub fn first(event: &event::Model, route: &route::Model, now: Time) -> Self {
        let resource_key =
            event.resource_hash().map(|resource| hash(&[&route.target_id.0.to_be_bytes(), &resource.to_be_bytes()]));
        let is_ordered = route.rules.ordering == Ordering::PerResource && resource_key.is_some();
        Self {
            id: TurnId::generate(),
            target_id: route.target_id,
            queue: Queue::First,
            due_at: now + Duration::from_secs(if is_ordered { route.rules.hold_seconds.into() } else { 0 }),
            event_id: event.id,
            delivery_id: DeliveryId::generate(),
            tenant_id: event.tenant_id,
            body_size: event.body_size,
            attempts: 0,
            round_started_at: now,
            failures: 0,
            answered_400_since: None,
            is_replay: false,
            reprocess_id: None,
            spent_ms: 0,
            resource_key,
            version: event.resource_version.or(event.occurred_at.map(|time| time.0)).unwrap_or(0),
            is_ordered,
            is_shared: matches!(event.origin, Origin::Published | Origin::Test),
        }
    }

    /// The turn that follows this one when nothing was sent.
    pub fn until(&self, due_at: Time) -> Self {
        Self { id: TurnId::generate(), due_at, ..self.clone() }
    }

    /// The turn that follows an attempt.
    pub fn tried(&self, due_at: Time) -> Self {
        Self { queue: Queue::Again, attempts: self.attempts + 1, ..self.until(due_at) }
    }

    pub fn position(&self) -> Position {
        Position { due_at: self.due_at, event: self.event_id }
    }

    /// The delivery, as it stands while this turn waits.
    pub fn delivery(&self) -> delivery::Model {
        delivery::Model {
            event_id: self.event_id,
            target_id: self.target_id,
            id: self.delivery_id,
            tenant_id: self.tenant_id,
            status: match self.queue {
                Queue::Awaiting => DeliveryStatus::Awaiting,
                _ if self.failures == 0 => DeliveryStatus::Pending,
                _ => DeliveryStatus::Retrying,
            },
            attempts: self.attempts,
            turn_id: Some(self.id),
            cause: None,
            reason: None,
            reprocess_id: self.reprocess_id,
            round_started_at: self.round_started_at,
            same_as: None,
            is_shared: self.is_shared,
            dismissed_by: None,
            note: None,
            updated_at: self.round_started_at,
        }
    }

    pub(super) fn waiting_counter(&self) -> Counter {
        Counter { tenant: self.tenant_id, subject: self.target_id.0, metric: Metric::Waiting, detail: 0 }
    }
}

/// For a row `t`: the ordered turn that comes first among those about its resource.
pub(super) const FIRST_IN_ORDER: &str = "(SELECT id FROM turns o WHERE o.resource_key = t.resource_key AND o.is_ordered ORDER BY o.version, o.delivery_id LIMIT 1)";
/// For a row `t`: what its target has reported in this round.
pub(super) const REPORT: &str = "(SELECT report FROM deliveries d
    WHERE d.event_id = t.event_id AND d.target_id = t.target_id AND d.reported_round = t.round_started_at)";

/// A turn, with what the ledger knew about its resource when it was read.
#[derive(Clone, Debug, FromQueryResult)]
pub struct Due {
    #[sea_orm(nested)]
    pub turn: turn::Model,
    pub sent_version: Option<i64>,
    pub first_in_order: Option<TurnId>,
    pub report: Option<String>,
}

/// For each target, the first `limit` turns of one queue from a position on that are due by `until`, in no order.
pub async fn read(
    ledger: &Ledger,
    from: &[(TargetId, Queue, Position)],
    until: Time,
    limit: usize,
) -> Result<Vec<Due>, DbErr> {
    let columns = format!(
        "t.*, (SELECT version FROM sent_versions s WHERE s.resource_key = t.resource_key) AS sent_version,
         CASE WHEN t.is_ordered THEN {FIRST_IN_ORDER} END AS first_in_order, CASE WHEN t.queue = 2 THEN {REPORT} END AS report"
    );
    let range =
        "WHERE target_id = r.target AND queue = r.line AND (due_at, event_id) >= (r.due, r.event) AND due_at <= ?
        ORDER BY due_at, event_id LIMIT ? + 0";
    let rows = from
        .iter()
        .map(|(target, queue, from)| [(*target).into(), (*queue).into(), from.due_at.into(), from.event.into()]);
    let query =
        Sql::first_of_each(&ledger.lane_reader, &columns, "turns", range, vec![until.into(), (limit as i64).into()]);
    query.with(Rows::new(["target", "line", "due", "event"], rows)).models(&ledger.lane_reader).await
}

/// Opens the connections that `read` uses, or keeps them open, so that the first event after a lull waits for neither.
pub async fn keep_connected(Ledger { lane_reader, .. }: &Ledger) -> Result<(), DbErr> {
    within(STALL_TIME, try_join(lane_reader.ping(), lane_reader.ping())).await.map(drop)
}

/// Each queue of each target that has a turn due by `until`, with its earliest time and its holder.
/// It hops through the index from target to target, so a million turns cost what one does.
pub async fn heads(ledger: &Ledger, until: Time) -> Result<Vec<(TargetId, Queue, Time, Option<HolderId>)>, DbErr> {
    let query = sql!(
        "WITH RECURSIVE waiting(target) AS (
            SELECT min(target_id) FROM turns
            UNION ALL
            SELECT (SELECT min(target_id) FROM turns WHERE target_id > target) FROM waiting WHERE target IS NOT NULL
        ), queues(line) AS (VALUES (0), (1), (2)), heads(target, line, due) AS MATERIALIZED (
            SELECT target, CAST(line AS SMALLINT), (SELECT min(due_at) FROM turns WHERE target_id = target AND queue = line)
            FROM waiting, queues WHERE target IS NOT NULL
        )
        SELECT target, line, due, (SELECT holder_id FROM leases WHERE target_id = target) FROM heads WHERE due <= ?",
        until
    );
    query.tuples(&ledger.scheduler).await
}
