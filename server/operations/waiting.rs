//! Why a target's deliveries wait, and until when.

use std::time::Duration;

use serde::Serialize;
use utoipa::ToSchema;

use super::{Access, change::Change, targets};
use crate::{
    error::Result,
    ids::TargetId,
    ledger::{
        columns::Policy,
        conditions::{self, Condition},
        dialect::sql,
        entities::turn,
        hurries,
        states::{Metric, Queue, Role},
        totals::Totals,
    },
    setup::Target,
    time::{MINUTE, Time},
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = WaitReason)]
pub enum Reason {
    Suspended,
    Paused,
    BreakerOpen,
    RetryAfter,
    Predecessor,
    SameOperation,
    OrderingHold,
    Retry,
    Report,
    RateLimit,
    InLine,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct Wait {
    pub reason: Reason,
    pub until: Option<Time>,
}

#[derive(Serialize, ToSchema)]
pub struct Backlog {
    pub waiting: i64,
    /// What holds up the whole target, if anything does.
    pub wait: Option<Wait>,
    /// At the recent pace. Absent if nothing is due, or nothing is moving.
    pub drained_at: Option<Time>,
}

impl Wait {
    /// Goes on with the time, where there is one.
    pub fn in_words(&self) -> &'static str {
        match self.reason {
            Reason::Suspended => "It waits until the host lifts the tenant's suspension",
            Reason::Paused => "It waits until the target is resumed",
            Reason::BreakerOpen => "The target keeps failing, so it is being left alone. Next probe",
            Reason::RetryAfter => "The target asked us to wait. Sending resumes",
            Reason::Predecessor => "It waits for an earlier event about the same resource",
            Reason::SameOperation => "It waits to see whether another event does the same operation",
            Reason::OrderingHold => "It is held briefly, in case an earlier event is on its way",
            Reason::Retry => "Next try",
            Reason::Report => "Your app has yet to report whether it was applied. Its time runs out",
            Reason::RateLimit => "It is in line, at the target's rate",
            Reason::InLine => "It is in line to be sent now",
        }
    }

    fn of_target(Target { policy, row, .. }: &Target, condition: Condition, now: Time) -> Option<Self> {
        let until = condition.held_until.filter(|_| condition.changed_at >= policy.retried_at);
        match (condition.opened_at, until) {
            _ if policy.paused && !row.policy.paused => Some(Self { reason: Reason::Suspended, until: None }),
            _ if policy.paused => Some(Self { reason: Reason::Paused, until: None }),
            (Some(_), Some(_)) => Some(Self { reason: Reason::BreakerOpen, until }),
            (_, until) => until.filter(|until| *until > now).map(|_| Self { reason: Reason::RetryAfter, until }),
        }
    }

    pub(super) fn of_turn(turn: &turn::Model, target: &Target, condition: Condition) -> Self {
        let (now, until) = (Time::now(), Some(turn.due_at));
        let of_target = Self::of_target(target, condition, now)
            .filter(|wait| wait.until.is_none_or(|end| end.max(now) >= turn.due_at));
        let reason = match turn.queue {
            Queue::Awaiting => return Self { reason: Reason::Report, until },
            _ if turn.due_at == Time::NEVER => Reason::Predecessor,
            _ if let Some(wait) = of_target => return wait,
            _ if turn.due_at <= now && target.policy.rate_per_second.is_some() => Reason::RateLimit,
            _ if turn.due_at <= now => Reason::InLine,
            _ if turn.failures > 0 || turn.is_replay => return Self { reason: Reason::Retry, until },
            Queue::First => Reason::OrderingHold,
            Queue::Again => Reason::SameOperation,
        };
        Self { reason, until: None }
    }
}

pub async fn backlog(access: &Access, id: TargetId) -> Result<Backlog> {
    let (setup, db, now) = (access.setup().await?, access.reader(), Time::now());
    let (target, waiting) = (targets::find(&setup, id)?, access.totals().await?.sum(id.0, Metric::Waiting));
    let condition = conditions::of(db, [id].into_iter()).await?.pop().map_or_default(|found| found.condition);
    let wait = Wait::of_target(target, condition, now);

    let (mut has_due, since) = (false, now.floor(MINUTE) - MINUTE);
    for queue in [Queue::First, Queue::Again] {
        let due = sql!(
            "SELECT due_at FROM turns WHERE target_id = ? AND queue = ? AND due_at <= ? ORDER BY due_at LIMIT 1",
            id,
            queue,
            now
        );
        has_due |= !due.tuples::<Time>(db).await?.is_empty();
    }
    let delivered = Totals::since(db, access.tenant, MINUTE, since).await?.sum(id.0, Metric::Delivered) as f64;
    // A rate limit says how fast it will go. Otherwise the last minute or two do.
    let pace = target.policy.rate_per_second.unwrap_or(delivered / now.since(since).as_secs_f64());
    let is_moving = has_due && wait.is_none_or(|wait| wait.reason == Reason::RetryAfter);
    let takes = Duration::try_from_secs_f64(waiting as f64 / pace).ok().filter(|_| is_moving);
    Ok(Backlog {
        waiting,
        wait,
        drained_at: takes.map(|takes| wait.and_then(|wait| wait.until).unwrap_or(now) + takes),
    })
}

/// After a fix: ends any hold, closes the breaker, and brings waiting retries due, paced.
pub async fn retry_now(access: &Access, id: TargetId) -> Result<()> {
    let change = Change::begin(access, Role::Developer).await?;
    let Target { row, .. } = &**targets::find(&change.setup, id)?;
    change
        .run(sql!(
            "UPDATE targets SET policy = ? WHERE id = ?",
            Policy { retried_at: Time::now(), ..row.policy.clone() },
            id
        ))
        .await?;
    change.run(hurries::hurry(id, hurries::USUAL_PACE)).await?;
    let name = row.name.clone();
    change.commit("target.retry_now", id, name).await
}
