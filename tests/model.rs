//! A seeded model of the scheduler: a real lane, over a ledger and a target that exist only here.
//! Commits land out of order, reads return stale rows, ingest hands over turns late, results are recorded late, the
//! worker crashes, and the clock jumps both ways.

use std::{
    collections::HashMap,
    sync::LazyLock,
    time::{Duration, Instant},
};

use hookledger::{
    delivery::{
        lane::{Lane, Step},
        retry,
    },
    egress::Failure,
    ids::*,
    ledger::{
        columns::Policy,
        conditions::Condition,
        entities::{attempt, turn},
        results::{Next, Outcome},
        states::{Cause, Queue},
        turns::{Due, Position},
    },
    time::Time,
};

use crate::properties::turn;

const READ: usize = 4;

#[derive(Default)]
struct Model {
    now: Time,
    instants: u64,
    policy: Policy,
    lane: Lane,
    // The ledger.
    turns: Vec<turn::Model>,
    sent_versions: HashMap<i64, i64>,
    condition: Condition,
    ended: HashMap<EventId, Next>,
    // Between the two.
    reading: Option<Vec<Due>>,
    handed: Vec<(Due, Instant)>,
    in_flight: Vec<turn::Model>,
    unrecorded: Vec<Outcome>,
    // What the target has seen from this holder.
    sends: Vec<(Time, turn::Model)>,
    is_down: bool,
}

impl Model {
    fn first_in_order(&self, key: Option<i64>) -> Option<&turn::Model> {
        self.turns
            .iter()
            .filter(|turn| turn.is_ordered && turn.resource_key == key)
            .min_by_key(|turn| (turn.version, turn.delivery_id))
    }

    /// Each is later than the last, whatever the clock does.
    fn instant(&mut self) -> Instant {
        static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
        self.instants += 1;
        *FIRST + Duration::from_millis(self.instants)
    }

    fn due(&self, turn: &turn::Model) -> Due {
        Due {
            sent_version: turn.resource_key.and_then(|key| self.sent_versions.get(&key).copied()),
            first_in_order: self.first_in_order(turn.resource_key).filter(|_| turn.is_ordered).map(|first| first.id),
            report: None,
            turn: turn.clone(),
        }
    }

    fn read(&mut self) {
        let Some((queue, from)) = self.lane.begin_read(self.now) else { return };
        self.turns.sort_by_key(turn::Model::position);
        let found = self
            .turns
            .iter()
            .filter(|turn| turn.queue == queue && turn.position() >= from && turn.due_at.0 <= self.now.0 + 2000);
        self.reading = Some(found.take(READ).map(|turn| self.due(turn)).collect());
    }

    fn take_steps(&mut self) {
        while let Some(step) = self.lane.next_step(self.now) {
            match step {
                Step::End(turn, next) => self.unrecorded.push(Outcome::new(HolderId(1), turn, next, self.now)),
                Step::Send { turn, is_stale } => {
                    self.check(&turn, is_stale);
                    self.sends.push((self.now, turn.clone()));
                    self.in_flight.push(turn);
                }
            }
        }
    }

    fn check(&self, turn: &turn::Model, is_stale: bool) {
        assert!(
            self.turns.iter().any(|stored| stored.id == turn.id)
                && self.sends.iter().all(|(_, sent)| sent.id != turn.id),
            "sent twice"
        );
        assert!(!self.policy.paused && self.in_flight.len() < self.policy.concurrency as usize, "over its concurrency");
        if let Some(rate) = self.policy.rate_per_second {
            let in_last_second =
                self.sends.iter().filter(|(at, _)| (self.now.0 - 999..=self.now.0).contains(&at.0)).count();
            assert!(in_last_second as f64 <= rate * 1.1, "over its rate");
        }
        let is_related = |other: &&turn::Model| other.resource_key == turn.resource_key;
        let newest = self.sends.iter().map(|(_, sent)| sent).filter(is_related).map(|sent| sent.version).max();
        let newest = newest.max(turn.resource_key.and_then(|key| self.sent_versions.get(&key).copied()));
        assert_eq!(is_stale, newest > Some(turn.version), "wrongly marked");
        if turn.is_ordered {
            assert!(!self.in_flight.iter().any(|other| is_related(&other)), "two at once for one resource");
            // One that has been tried is certainly known. A fresh arrival may still be on its way to the lane.
            let is_ahead = |other: &turn::Model| {
                other.version < turn.version && other.round_started_at <= turn.round_started_at && other.id < turn.id
            };
            assert!(!self.turns.iter().filter(is_related).any(is_ahead), "out of order");
        }
    }

    fn answer(&mut self, at: usize, status: u16) {
        let turn = self.in_flight.swap_remove(at);
        let failure = (status != 200).then(|| Failure { cause: Cause::http(status), message: "no".into() });
        let retry_after = (status == 429).then_some(Duration::from_secs(3));
        let next = failure
            .as_ref()
            .map_or(Next::Completed, |failure| retry::after(&turn, failure, retry_after, &self.policy, 0.5, self.now));
        let (event_id, target_id, error) = (turn.event_id, turn.target_id, failure.map(|failure| failure.message));
        let attempt = attempt::Model {
            event_id,
            target_id,
            number: 1,
            is_replay: false,
            started_at: self.now,
            duration_ms: 0,
            status_code: None,
            error,
            reply: None,
        };
        let mut outcome = Outcome {
            attempt: Some(attempt),
            retry_after,
            is_permanent: status == 410,
            ..Outcome::new(HolderId(1), turn, next, self.now)
        };
        self.lane.answered(&mut outcome);
        self.unrecorded.push(outcome);
    }

    fn record(&mut self) {
        for Outcome { turn, next, attempt, condition, .. } in std::mem::take(&mut self.unrecorded) {
            self.turns.retain(|stored| stored.id != turn.id);
            self.condition = condition.unwrap_or(self.condition);
            if let Some(key) = turn.resource_key.filter(|_| attempt.is_some()) {
                self.sent_versions
                    .entry(key)
                    .and_modify(|version| *version = turn.version.max(*version))
                    .or_insert(turn.version);
            }
            match next {
                Next::Wait(next) => self.turns.push(next),
                end => assert!(self.ended.insert(turn.event_id, end).is_none(), "ended twice"),
            }
            let first = self.first_in_order(turn.resource_key).map(|first| first.id);
            self.turns
                .iter_mut()
                .filter(|turn| Some(turn.id) == first && turn.due_at == Time::NEVER)
                .for_each(|turn| turn.due_at = self.now);
            self.lane.forget(turn.id);
        }
    }

    fn sweep(&mut self) {
        self.lane.follow(&self.policy, self.now);
        let instant = self.instant();
        self.lane.tick(self.now, instant);
        for queue in [Queue::First, Queue::Again] {
            let first = self.turns.iter().filter(|turn| turn.queue == queue).map(|turn| turn.due_at).min();
            first
                .into_iter()
                .for_each(|due_at| self.lane.wake(queue, Position { due_at, ..Position::START }, self.now));
        }
    }

    fn step(&mut self, random: &mut fastrand::Rng) {
        match random.u8(..8) {
            0 | 1 if self.reading.is_none() => self.read(),
            0 | 1 => self
                .reading
                .take()
                .into_iter()
                .for_each(|found| self.lane.end_read(found.clone(), found.len() == READ, self.now)),
            2 | 3 if !self.in_flight.is_empty() => {
                let status = if self.is_down {
                    500
                } else {
                    random.choice([200, 200, 200, 200, 200, 200, 500, 410, 429]).unwrap()
                };
                self.answer(random.usize(..self.in_flight.len()), status);
            }
            4 => self.record(),
            6 if !self.handed.is_empty() && random.u8(..4) == 0 => {
                let (due, began) = self.handed.remove(0);
                self.lane.take(vec![due], began, self.now);
            }
            5 => self.sweep(),
            _ => self.now.0 += random.i64(0..200),
        }
        self.take_steps();
    }
}

#[test]
fn order_and_limits_hold_and_everything_settles() {
    let (mut breakers_opened, mut deadlines_passed) = (0, 0);
    for seed in 0..150 {
        let (mut random, is_ordered) = (fastrand::Rng::with_seed(seed), seed % 2 == 0);
        let policy = Policy {
            concurrency: random.u32(1..6),
            rate_per_second: random.bool().then_some(10.0),
            retry_schedule: vec![1, 5, 10, 20],
            ..Policy::default()
        };
        let (mut model, mut arrived) =
            (Model { now: Time(1_000_000), policy, lane: Lane::new(Condition::default()), ..Model::default() }, 0);
        for _ in 0..4000 {
            match random.u16(..2000) {
                0..40 => {
                    arrived += 1;
                    let (resource_key, version, due_at) =
                        (Some(random.i64(0..12)), random.i64(1..30), Time(model.now.0 + random.i64(-50..500)));
                    let arrival = turn::Model {
                        id: TurnId::generate(),
                        resource_key,
                        version,
                        is_ordered,
                        round_started_at: model.now,
                        ..turn(arrived, due_at)
                    };
                    if is_ordered || random.bool() {
                        model.lane.wake(Queue::First, arrival.position(), model.now);
                    }
                    let handed = (Due { first_in_order: None, ..model.due(&arrival) }, model.instant());
                    model.handed.push(handed);
                    model.turns.push(arrival);
                }
                40 => {
                    model = Model {
                        lane: Lane::new(model.condition),
                        reading: None,
                        in_flight: Vec::new(),
                        unrecorded: Vec::new(),
                        sends: Vec::new(),
                        ..model
                    }
                }
                41 => {
                    model.now.0 += random.choice([-5000, 60_000, 80 * 3_600_000]).unwrap();
                    model.sends.iter_mut().for_each(|(at, _)| *at = Time(0));
                }
                42..45 => model.is_down = !model.is_down,
                45 => {
                    model.policy.paused = !model.policy.paused;
                    model.sweep();
                }
                _ => model.step(&mut random),
            }
            breakers_opened += usize::from(model.condition.opened_at.is_some());
        }
        (model.is_down, model.policy.paused) = (false, false);
        model.sweep();
        for _ in 0..200_000 {
            if model.turns.is_empty() {
                break;
            }
            model.step(&mut random);
        }
        assert_eq!((model.turns.len(), model.ended.len() as i64), (0, arrived), "seed {seed}");
        deadlines_passed +=
            model.ended.values().filter(|end| matches!(end, Next::Dead { cause: Cause::DEADLINE, .. })).count();
    }
    assert!(breakers_opened > 0 && deadlines_passed > 0, "the model never got that far");
}

#[test]
fn a_handed_turn_is_stale_if_a_newer_one_was_recorded_during_its_commit() {
    let mut model = Model { now: Time(1_000_000), ..Model::default() };
    model.sweep();
    let handed = [2, 1].map(|version| {
        let turn = turn::Model { id: TurnId::generate(), resource_key: Some(7), version, ..turn(version, model.now) };
        model.turns.push(turn.clone());
        (model.due(&turn), model.instant())
    });
    // `check` judges the mark on each.
    for (due, began) in handed {
        model.lane.take(vec![due], began, model.now);
        model.take_steps();
        model.answer(0, 200);
        model.record();
    }
    assert_eq!(model.ended.len(), 2);
}
