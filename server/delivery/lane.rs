//! One target's deliveries, inside the worker that holds its lease: which to read, and which to send next.
//! Pure: no clock and no I/O.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::{Duration, Instant},
};

use super::{recent::Recent, valve::Valve};
use crate::{
    ids::TurnId,
    ledger::{
        columns::Policy,
        conditions::Condition,
        entities::turn,
        results::{Next, Outcome},
        states::{Cause, Queue},
        turns::{Due, Position},
    },
    text::span,
    time::{Time, millis},
};

/// Results that may wait for their commit before the lane stops reading more.
const MOST_UNRECORDED: usize = 4096;
/// The most turns that a lane takes on at once.
pub const MOST_TAKEN: usize = 256;
/// A first attempt that has been due for longer than this is part of a backlog.
const FRESH_FOR: Duration = Duration::from_secs(2);

/// Feeds take turns, so neither a backlog nor retries and replays can starve what has just arrived.
/// `FRESH` reads the young end of the same queue as `OLDEST`, and only while that one is behind.
const FEEDS: [Queue; 4] = [Queue::First, Queue::Again, Queue::Awaiting, Queue::First];
const OLDEST: usize = 0;
const FRESH: usize = 3;

#[derive(Debug, Default)]
struct Feed {
    /// The earliest place at which the ledger may have a turn that we don't. Reading from here, rather than
    /// from the start, costs the same however many turns have come and gone.
    cursor: Option<Position>,
    ready: VecDeque<turn::Model>,
}

impl Feed {
    fn wake(&mut self, from: Position) {
        self.cursor = Some(self.cursor.map_or(from, |cursor| cursor.min(from)));
    }
}

/// What we know of a resource while we hold any turn about it.
#[derive(Debug, Default)]
struct Resource {
    turns: usize,
    /// The newest version that has been sent or is about to be, and the newest for which an attempt has ended.
    sent: i64,
    attempted: i64,
    /// On an ordered route: the one turn that may go, and whether another came first meanwhile.
    owner: Option<TurnId>,
    passed_over: Vec<(Queue, Position)>,
}

/// What has happened since a read began.
#[derive(Debug, Default)]
struct Reading {
    /// It may still return these.
    ended: Vec<TurnId>,
    /// These wait for it, so that they overtake nothing that it finds.
    handed: Vec<(Vec<Due>, Instant)>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Send {
        turn: turn::Model,
        is_stale: bool,
    },
    /// The turn ends with nothing sent.
    End(turn::Model, Next),
}

#[derive(Debug, Default)]
pub struct Lane {
    valve: Valve,
    deadline: Duration,
    feeds: [Feed; 4],
    last_read: usize,
    last_sent: usize,
    ended: Vec<Step>,
    /// Every turn that is ready, in flight or waiting to be recorded, with its resource.
    known: HashMap<TurnId, Option<i64>>,
    resources: HashMap<i64, Resource>,
    probes: HashSet<TurnId>,
    reading: Option<Reading>,
    recent: Recent,
}

impl Lane {
    pub fn new(condition: Condition) -> Self {
        let mut lane = Self { valve: Valve::new(condition), last_read: FRESH, ..Self::default() };
        lane.feeds[..FRESH].iter_mut().for_each(|feed| feed.wake(Position::START));
        lane
    }

    pub fn follow(&mut self, policy: &Policy, now: Time) {
        self.valve.follow(policy, now);
        self.deadline = policy.deadline();
    }

    pub fn in_flight(&self) -> usize {
        self.valve.in_flight
    }

    pub fn wake(&mut self, queue: Queue, from: Position, now: Time) {
        let is_old = |turn: &turn::Model| turn.due_at + FRESH_FOR < now;
        if queue == Queue::First && self.feeds[OLDEST].ready.front().is_some_and(is_old) {
            self.feeds[FRESH].wake(from);
        }
        self.feeds[queue as usize].wake(from);
    }

    /// Takes first turns from a commit that began at `began`, in order. Any that it cannot take now, it will read.
    pub fn take(&mut self, turns: Vec<Due>, began: Instant, now: Time) {
        let can_wait =
            |reading: &&mut Reading| reading.handed.iter().map(|(turns, _)| turns.len()).sum::<usize>() < MOST_TAKEN;
        if let Some(reading) = self.reading.as_mut().filter(can_wait) {
            return reading.handed.push((turns, began));
        }
        let can_take = self.reading.is_none() && self.has_room(OLDEST) && self.recent.reaches(began);
        for (n, mut due) in turns.into_iter().enumerate() {
            let (turn, position) = (&due.turn, due.turn.position());
            if self.known.contains_key(&turn.id) {
                continue;
            }
            let is_next = turn.due_at <= now && self.feeds[OLDEST].cursor.is_none_or(|cursor| cursor > position);
            // Only a read can say which comes first in an order.
            if can_take && n < MOST_TAKEN && is_next && !turn.is_ordered && !self.recent.has_turn(turn.id) {
                due.sent_version = due.sent_version.max(turn.resource_key.and_then(|key| self.recent.sent(key)));
                self.admit(OLDEST, due);
            } else {
                self.wake(Queue::First, position, now);
            }
        }
    }

    fn has_room(&self, feed: usize) -> bool {
        let (in_flight, is_needed) = (self.valve.in_flight, !self.valve.is_paused() || FEEDS[feed] == Queue::Awaiting);
        is_needed && self.feeds[feed].ready.len() <= in_flight && self.known.len() < in_flight + MOST_UNRECORDED
    }

    /// When each feed wants to read the ledger, if it has room and reason to.
    fn wants(&self, feed: usize) -> Option<Time> {
        self.feeds[feed].cursor.filter(|_| self.has_room(feed) && self.reading.is_none()).map(|cursor| cursor.due_at)
    }

    pub fn next_read(&self) -> Option<Time> {
        (0..FEEDS.len()).filter_map(|feed| self.wants(feed)).min()
    }

    pub fn begin_read(&mut self, now: Time) -> Option<(Queue, Position)> {
        self.last_read = after(self.last_read).find(|feed| self.wants(*feed).is_some_and(|at| at <= now))?;
        self.reading = Some(Reading::default());
        let young =
            Position { due_at: if self.last_read == FRESH { now - FRESH_FOR / 2 } else { Time(0) }, ..Position::START };
        Some((FEEDS[self.last_read], self.feeds[self.last_read].cursor.take()?.max(young)))
    }

    /// Takes what the read found, in order. `has_more` says that it stopped at its limit.
    pub fn end_read(&mut self, found: Vec<Due>, has_more: bool, now: Time) {
        if let Some(last) = found.last().filter(|_| has_more) {
            self.feeds[self.last_read].wake(last.turn.position().next());
        }
        for due in found {
            if due.turn.due_at > now {
                self.feeds[self.last_read].wake(due.turn.position());
                break;
            }
            if !self.known.contains_key(&due.turn.id) {
                self.admit(self.last_read, due);
            }
        }
        let Reading { ended, handed } = self.reading.take().unwrap_or_default();
        handed.into_iter().for_each(|(turns, began)| self.take(turns, began, now));
        ended.into_iter().for_each(|turn| self.forget(turn));
    }

    fn admit(&mut self, feed: usize, Due { turn, sent_version, first_in_order, report }: Due) {
        let is_first = first_in_order.is_none_or(|first| first == turn.id);
        if let Some(key) = turn.resource_key {
            let resource = self.resources.entry(key).or_default();
            if turn.is_ordered && is_first && turn.queue != Queue::Awaiting {
                // It has overtaken one that we hold. That one gives way if it has not left yet.
                if let Some(owner) = resource.owner {
                    resource.passed_over.push((turn.queue, turn.position()));
                    return self.put_back(|ready| ready.id == owner);
                }
                resource.owner = Some(turn.id);
            }
            (resource.turns, resource.sent) = (resource.turns + 1, resource.sent.max(sent_version.unwrap_or(0)));
        }
        self.known.insert(turn.id, turn.resource_key);
        let next = match report {
            _ if turn.queue != Queue::Awaiting && is_first => return self.feeds[feed].ready.push_back(turn),
            _ if turn.queue != Queue::Awaiting => Next::Wait(turn.until(Time::NEVER)),
            Some(failure) => Next::reported(failure),
            None => Next::Dead {
                cause: Cause::NO_REPORT,
                reason: "Your app answered 202, and did not report on it in time.".into(),
            },
        };
        self.ended.push(Step::End(turn, next));
    }

    /// Lets go of ready turns, to be read again.
    fn put_back(&mut self, chosen: impl Fn(&turn::Model) -> bool) {
        for turn in self.take_ready(chosen) {
            self.feeds[turn.queue as usize].wake(turn.position());
            self.forget(turn.id);
        }
    }

    fn take_ready(&mut self, chosen: impl Fn(&turn::Model) -> bool) -> Vec<turn::Model> {
        let mut taken = Vec::new();
        for feed in &mut self.feeds {
            taken.extend(feed.ready.iter().filter(|turn| chosen(turn)).cloned());
            feed.ready.retain(|turn| !chosen(turn));
        }
        taken
    }

    /// What time alone changes. Call it about once a second.
    pub fn tick(&mut self, now: Time, instant: Instant) {
        self.recent.age(instant);
        let aged: HashSet<_> =
            self.feeds[FRESH].ready.iter().filter(|turn| turn.due_at + FRESH_FOR < now).map(|turn| turn.id).collect();
        let is_late = |turn: &&turn::Model| {
            let waited = self.valve.wait_behind_breaker(turn.due_at, now);
            !waited.is_zero() && turn.spent_ms.saturating_add(millis(waited)) >= millis(self.deadline)
        };
        let late: HashSet<_> =
            self.feeds.iter().flat_map(|feed| &feed.ready).filter(is_late).map(|turn| turn.id).collect();
        if aged.is_empty() && late.is_empty() {
            return;
        }
        let reason = format!("Its deadline of {} passed while the target kept failing.", span(self.deadline));
        let expired = self.take_ready(|turn| late.contains(&turn.id));
        self.ended.extend(
            expired
                .into_iter()
                .map(|turn| Step::End(turn, Next::Dead { cause: Cause::DEADLINE, reason: reason.clone() })),
        );
        self.put_back(|turn| aged.contains(&turn.id));
    }

    /// When something that is ready may be sent.
    pub fn next_send(&mut self, now: Time) -> Option<Time> {
        self.valve.opens_at(now).filter(|_| self.feeds.iter().any(|feed| !feed.ready.is_empty()))
    }

    pub fn next_step(&mut self, now: Time) -> Option<Step> {
        if let Some(step) = self.ended.pop() {
            return Some(step);
        }
        self.next_send(now).filter(|at| *at <= now)?;
        self.last_sent = after(self.last_sent).find(|feed| !self.feeds[*feed].ready.is_empty())?;
        let mut turn = self.feeds[self.last_sent].ready.pop_front()?;
        turn.spent_ms += millis(self.valve.wait_behind_breaker(turn.due_at, now));
        self.probes.extend(self.valve.condition.opened_at.map(|_| turn.id));
        self.valve.start(now);
        let resource = turn.resource_key.filter(|_| turn.version != 0).and_then(|key| self.resources.get_mut(&key));
        let is_stale = resource.is_some_and(|resource| {
            resource.sent = resource.sent.max(turn.version);
            resource.sent > turn.version
        });
        Some(Step::Send { turn, is_stale })
    }

    /// A send is over, so its slot is free. Its turn stays known until it is forgotten.
    /// What it did to the target's condition goes into the outcome, to be stored with it.
    pub fn answered(&mut self, outcome: &mut Outcome) {
        let (before, now, was_probe) = (self.valve.condition, outcome.at, self.probes.remove(&outcome.turn.id));
        self.valve.in_flight = self.valve.in_flight.saturating_sub(1);
        let attempted = outcome.turn.resource_key.filter(|_| outcome.attempt.is_some());
        if let Some(resource) = attempted.and_then(|key| self.resources.get_mut(&key)) {
            resource.attempted = resource.attempted.max(outcome.turn.version);
        }
        match (&outcome.attempt, &outcome.next) {
            (None, _) => {}
            (Some(attempt), _) if attempt.error.is_none() => outcome.closed_breaker = self.valve.succeeded(now),
            // It will not be tried again, so it may be the event that is at fault.
            (_, Next::Dead { .. }) if !was_probe || outcome.is_permanent => {}
            _ => {
                self.valve.failed(outcome.turn.event_id, now);
                // It stays due, as the next probe, and keeps its retries: only the deadline can end it now.
                if self.valve.condition.opened_at.is_some() {
                    outcome.next =
                        Next::Wait(turn::Model { failures: outcome.turn.failures.max(1), ..outcome.turn.tried(now) });
                }
            }
        }
        outcome.retry_after.into_iter().for_each(|wait| self.valve.hold(now + wait, now));
        outcome.condition = Some(self.valve.condition).filter(|after| *after != before);
    }

    /// The turn was not tried after all.
    pub fn skipped(&mut self, turn: TurnId) {
        self.valve.in_flight = self.valve.in_flight.saturating_sub(1);
        self.probes.remove(&turn);
        self.forget(turn);
    }

    /// The turn has ended in the ledger, or is to be read from it again.
    pub fn forget(&mut self, turn: TurnId) {
        if let Some(reading) = &mut self.reading {
            return reading.ended.push(turn);
        }
        self.recent.add_turn(turn);
        let Some(key) = self.known.remove(&turn).flatten() else { return };
        let Some(resource) = self.resources.get_mut(&key) else { return };
        resource.turns -= 1;
        if resource.owner.take_if(|owner| *owner == turn).is_some() {
            resource.passed_over.drain(..).for_each(|(queue, from)| self.feeds[queue as usize].wake(from));
        }
        if resource.turns == 0 {
            self.recent.add_sent(key, resource.attempted);
            self.resources.remove(&key);
        }
    }

    pub fn is_idle_until(&self, time: Time) -> bool {
        let is_quiet = |feed: &Feed| feed.cursor.is_none_or(|cursor| cursor.due_at > time);
        self.known.is_empty() && self.feeds.iter().all(is_quiet) && self.reading.is_none()
    }
}

/// The feeds in turn, starting with the one after this.
fn after(feed: usize) -> impl Iterator<Item = usize> {
    (1..=FEEDS.len()).map(move |step| (feed + step) % FEEDS.len())
}
