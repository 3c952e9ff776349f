//! One attempt: gather what it needs, send, and say what came of it.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::{
    current_state,
    dispatcher::{Mailbox, Message},
    forward::{self, Marks, Recipient},
    keeper::Tenure,
    reports, retry,
};
use crate::{
    budget::{Budget, ORDINARY_BODY, work_on},
    egress::Failure,
    gateway::{
        Gateway,
        payloads::{Payload, Unavailable},
    },
    ids::{HolderId, SourceId},
    ledger::{
        batcher::Batcher,
        columns::Policy,
        committer::Committer,
        entities::{attempt, turn},
        operation_keys::{self, Claim, Verdict},
        results::{Next, Outcome},
        states::{Cause, Queue},
    },
    setup::{Route, Setup, Source, Target},
    text::storable,
    time::{MINUTE, Time, millis},
};

const REPLY_KEPT: usize = 4 << 10;
/// The status has decided the matter, so a slow reply is not waited for.
const REPLY_TIME: Duration = Duration::from_secs(1);

pub struct Courier {
    pub gateway: Arc<Gateway>,
    tenure: Tenure,
    /// For large bodies in flight. Ordinary ones are bounded by each target's concurrency.
    budget: Budget,
    operations: Batcher<Claim, Verdict>,
}

/// Why nothing was sent: None if it is through no fault of the delivery, which stays due.
type Unsent = Option<Box<Next>>;

fn dead(cause: Cause, reason: &str) -> Unsent {
    Some(Next::Dead { cause, reason: reason.into() }.into())
}

fn unreadable() -> Unsent {
    dead(Cause::UNREADABLE, "The stored request cannot be read.")
}

/// What came back, if anything did.
#[derive(Default)]
struct Answer {
    status: Option<u16>,
    failure: Option<Failure>,
    retry_after: Option<Duration>,
    reply: Option<String>,
}

pub async fn run(courier: Arc<Courier>, holder: HolderId, turn: turn::Model, is_stale: bool, mailbox: Mailbox) {
    _ = mailbox.send(match courier.attempt(holder, &turn, is_stale).await {
        Ok(outcome) => Message::Answered(Box::new(outcome)),
        Err(Some(next)) => Message::Answered(Box::new(Outcome::new(holder, turn, *next, Time::now()))),
        Err(None) => Message::Skipped(holder, Box::new(turn)),
    });
}

impl Courier {
    pub fn new(gateway: Arc<Gateway>, committer: &Committer, tenure: Tenure) -> Self {
        let operations = committer.batcher("claim operations", operation_keys::claim);
        Self { gateway, tenure, budget: Budget::default(), operations }
    }

    async fn attempt(&self, holder: HolderId, turn: &turn::Model, is_stale: bool) -> Result<Outcome, Unsent> {
        let size = turn.body_size as usize;
        let _share = if size > ORDINARY_BODY { Some(self.budget.wait_for(turn.tenant_id, size).await) } else { None };
        let payload = self.gateway.payloads.get(turn.event_id).await.map_err(|why| match why {
            Unavailable::ForNow => None,
            Unavailable::ForGood => unreadable(),
        })?;
        let (source, route, target) = self.route(turn, payload.source).await?;
        let policy = &target.policy;
        let mut marks =
            Marks { is_stale, operation_key: self.claim_operation(turn, &payload, &route).await?, ..Marks::default() };
        if policy.report_within_seconds.is_some() {
            marks.report = Some(reports::issue(&self.gateway, turn).or(Err(None))?);
        }

        let (started_at, started) = (Time::now(), Instant::now());
        let may_send = || self.tenure.allows(holder) && !policy.paused;
        let current = match &route.reader {
            Some(_) if !may_send() => return Err(None),
            Some(reader) => Box::pin(current_state::fetch(&self.gateway.egress, &payload, reader)).await,
            None => Ok(None),
        };
        let answer = match current {
            Ok(current) => {
                let (owned_turn, owned_target, marks) = (turn.clone(), target.clone(), Marks { current, ..marks });
                let request = work_on(size, move || {
                    let now = Time::now();
                    forward::request(
                        &payload,
                        &owned_turn,
                        marks,
                        &Recipient::target(&payload, &source, &owned_target, now),
                        now,
                    )
                });
                let request = request.await.or(Err(None))?.map_err(|_| unreadable())?;
                if !may_send() {
                    return Err(None);
                }
                send(&target, request).await
            }
            Err(failure) => Answer { failure: Some(failure), ..Answer::default() },
        };
        Ok(answer.into_outcome(holder, turn, policy, started_at, started.elapsed()))
    }

    /// The route and its two ends, as they are now.
    async fn route(
        &self,
        turn: &turn::Model,
        source: SourceId,
    ) -> Result<(Arc<Source>, Arc<Route>, Arc<Target>), Unsent> {
        let find = |setup: crate::error::Result<Option<Arc<Setup>>>| {
            let setup = setup.ok().flatten().ok_or(None)?;
            let target = setup.targets.get(&turn.target_id).filter(|target| target.row.archived_at.is_none());
            let target = target.ok_or_else(|| dead(Cause::TARGET_DELETED, "Its target was deleted."))?;
            let routed = setup.sources.get(&source).and_then(|source| Some((source, source.route_to(turn.target_id)?)));
            let (source, route) = routed.ok_or_else(|| dead(Cause::ROUTE_DELETED, "Its route was deleted."))?;
            Ok((source.clone(), route.clone(), target.clone()))
        };
        match find(self.gateway.directory.setup(turn.tenant_id).await) {
            // Another process may have made the route a moment before the delivery.
            Err(_) => find(Box::pin(self.gateway.directory.as_of(turn.tenant_id, turn.id.made_at())).await),
            found => found,
        }
    }

    /// The event's operation key, if it has one and this event is the one to do it.
    async fn claim_operation(
        &self,
        turn: &turn::Model,
        payload: &Arc<Payload>,
        route: &Arc<Route>,
    ) -> Result<Option<String>, Unsent> {
        if route.row.rules.operation.is_none() {
            return Ok(None);
        }
        let (owned_route, owned_payload, event) = (route.clone(), payload.clone(), turn.event_id);
        let read = move || {
            owned_route.operation(
                event,
                owned_payload.event_type.as_deref(),
                owned_payload.account.as_deref(),
                &owned_payload.request,
            )
        };
        let Some((key, claim)) = work_on(payload.request.readable_size(), read).await.or(Err(None))? else {
            return Ok(None);
        };
        match self.operations.ask(claim).await.ok_or(None)? {
            _ if turn.reprocess_id.is_some() => Ok(Some(key)),
            Verdict::Ours => Ok(Some(key)),
            Verdict::DoneBy(first) => Err(Some(Next::Merged(first).into())),
            Verdict::Undecided => {
                // It looks again ever less often, for as long as the first is being retried.
                let wait = (Time::now().since(turn.round_started_at) / 4).clamp(Duration::from_millis(250), MINUTE * 5);
                Err(Some(Next::Wait(turn::Model { queue: Queue::Again, ..turn.until(Time::now() + wait) }).into()))
            }
        }
    }
}

async fn send(target: &Target, request: reqwest::Request) -> Answer {
    let mut response = match target.egress.send(request).await {
        Ok(response) => response,
        Err(failure) => return Answer { failure: Some(failure), ..Answer::default() },
    };
    let (status, header) =
        (response.status().as_u16(), |name| response.headers().get(name).and_then(|value| value.to_str().ok()));
    let failure = (!target.row.policy.is_success(status)).then(|| {
        // A query may hold a token, and masked roles read this.
        let location = header("location")
            .filter(|_| response.status().is_redirection())
            .and_then(|to| target.url.join(to.split(['?', '#']).next()?).ok());
        let redirect =
            location.map(|to| format!("{}{}", Failure::REDIRECTS_TO, storable(to.as_str().as_bytes(), 2048)));
        Failure {
            cause: Cause::http(status),
            message: format!("your app answered {status}{}", redirect.unwrap_or_default()),
        }
    });
    let retry_after = header("retry-after")
        .filter(|_| failure.is_some())
        .and_then(|value| retry::read_retry_after(value, Time::now()));

    let mut reply = Vec::new();
    let read = async {
        while let (true, Ok(Some(chunk))) = (reply.len() <= REPLY_KEPT, response.chunk().await) {
            reply.extend_from_slice(&chunk);
        }
    };
    _ = timeout(REPLY_TIME, read).await;
    Answer {
        status: Some(status),
        failure,
        retry_after,
        reply: (!reply.is_empty()).then(|| storable(&reply, REPLY_KEPT)),
    }
}

impl Answer {
    fn into_outcome(
        self,
        holder: HolderId,
        turn: &turn::Model,
        policy: &Policy,
        started_at: Time,
        took: Duration,
    ) -> Outcome {
        let (Self { status, failure, retry_after, reply }, now) = (self, Time::now());
        let next = match (&failure, policy.report_within_seconds.filter(|_| status == Some(202))) {
            (Some(failure), _) => retry::after(turn, failure, retry_after, policy, rand::random(), now),
            (None, Some(seconds)) => Next::Wait(turn::Model {
                queue: Queue::Awaiting,
                failures: 0,
                ..turn.tried(now + Duration::from_secs(seconds.into()))
            }),
            (None, None) => Next::Completed,
        };
        let attempt = attempt::Model {
            event_id: turn.event_id,
            target_id: turn.target_id,
            number: turn.attempts + 1,
            is_replay: turn.is_replay,
            started_at,
            duration_ms: millis(took) as i32,
            status_code: status.map(|status| status as i16),
            error: failure.map(|failure| failure.message),
            reply,
        };
        let is_permanent = status.is_some_and(|status| policy.permanent_statuses.contains(&status));
        Outcome { attempt: Some(attempt), is_permanent, retry_after, ..Outcome::new(holder, turn.clone(), next, now) }
    }
}
