//! Runs every lane that this worker holds. One task owns them all and does no I/O itself, so reads, results and
//! lease changes are batched across targets.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    attempt::{self, Courier},
    keeper::Keeper,
    lane::{Lane, MOST_TAKEN, Step},
    recorder::Recorder,
    sweep::{self, Head},
};
use crate::{
    error::Error,
    gateway::{
        Gateway,
        wakes::{News, Wake, Wakes},
    },
    ids::{HolderId, TargetId, TenantId},
    ledger::{
        self,
        columns::Policy,
        committer::Committer,
        entities::turn,
        leases::Renewal,
        results::{Next, Outcome},
        states::Queue,
        turns::{self, Due, Position},
    },
    setup::Setup,
    time::Time,
};

/// A lane that has had no work for this long gives up its lease.
const LINGER: Duration = Duration::from_secs(30);
const LANES_A_READ: usize = 256;
const TURNS_A_READ: usize = 4096;
/// While this many results wait for the database, no more work is read.
const MOST_UNRECORDED: usize = 16_384;

/// Once a tenant has this many attempts in flight, each of its targets gets only a few more. So its hanging
/// targets can use up neither the process's sockets nor the share of its healthy ones.
const MOST_OF_A_TENANT: usize = 2048;
const ALWAYS_ALLOWED: usize = 8;

pub type Mailbox = mpsc::UnboundedSender<Message>;

pub enum Message {
    /// From a job: lease these targets, if nobody has.
    Offered(Vec<TargetId>),
    /// From another process.
    Woken(Vec<Wake>),
    Swept(Vec<Head>),
    Renewed(Option<Renewal>),
    Read(HolderId, Vec<LaneRead>),
    Answered(Box<Outcome>),
    /// The turn was not tried, and a sweep will bring it back.
    Skipped(HolderId, Box<turn::Model>),
    /// With the waiting turns that this made due.
    Recorded(Vec<Outcome>, Vec<turn::Model>),
}

pub struct LaneRead {
    id: TargetId,
    setup: Option<Arc<Setup>>,
    turns: Vec<Due>,
    has_more: bool,
}

struct Held {
    lane: Lane,
    tenant: TenantId,
    last_work: Instant,
    is_in_line: bool,
}

pub struct Dispatcher {
    courier: Arc<Courier>,
    mailbox: Mailbox,
    keeper: Keeper,
    recorder: Recorder,
    /// Takes wakes for targets that we don't hold.
    elsewhere: Wakes,
    lanes: HashMap<TargetId, Held>,
    /// Lanes that may have something to do now.
    touched: HashSet<TargetId>,
    timers: BTreeSet<(Time, TargetId)>,
    /// Lanes that wait to read, served in order.
    line: VecDeque<TargetId>,
    is_reading: bool,
    /// Attempts under way, by tenant.
    in_flight: HashMap<TenantId, usize>,
    unrecorded: usize,
}

impl Dispatcher {
    pub fn new(
        gateway: Arc<Gateway>,
        committer: &Committer,
        elsewhere: Wakes,
    ) -> (Self, mpsc::UnboundedReceiver<Message>) {
        let (mailbox, inbox) = mpsc::unbounded_channel();
        let keeper = Keeper::new(committer.clone(), mailbox.clone());
        let dispatcher = Self {
            recorder: Recorder::start(committer, mailbox.clone()),
            courier: Arc::new(Courier::new(gateway, committer, keeper.tenure())),
            keeper,
            mailbox,
            elsewhere,
            lanes: HashMap::new(),
            touched: HashSet::new(),
            timers: BTreeSet::new(),
            line: VecDeque::new(),
            is_reading: false,
            in_flight: HashMap::new(),
            unrecorded: 0,
        };
        (dispatcher, inbox)
    }

    pub fn mailbox(&self) -> Mailbox {
        self.mailbox.clone()
    }

    pub async fn run(
        mut self,
        mut inbox: mpsc::UnboundedReceiver<Message>,
        mut news: mpsc::Receiver<News>,
        stop: CancellationToken,
    ) {
        let (mut messages, mut is_stopping) = (Vec::new(), false);
        let mut ticks = tokio::time::interval(Duration::from_millis(500));
        while !is_stopping || !self.in_flight.is_empty() || self.unrecorded > 0 || self.keeper.is_busy() {
            let next_timer = self.timers.first().map(|(at, _)| at.since(Time::now()));
            tokio::select! {
                _ = inbox.recv_many(&mut messages, 1024) => messages.drain(..).for_each(|message| self.handle(message)),
                Some(news) = news.recv() => {
                    let wakes = match news {
                        News::Turns(turns, began) if self.unrecorded < MOST_UNRECORDED => self.take(turns, began),
                        news => news.into_wakes(),
                    };
                    let unheld = self.wake(wakes);
                    self.elsewhere.announce(unheld);
                }
                () = sleep(next_timer.unwrap_or_default()), if next_timer.is_some() => {}
                _ = ticks.tick() => self.tick(),
                () = stop.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    self.keeper.stop_sending();
                }
            }
            self.advance();
        }
        self.keeper.resign().await;
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Offered(targets) => {
                self.keeper.want(targets.into_iter().filter(|target| !self.lanes.contains_key(target)))
            }
            Message::Woken(wakes) => drop(self.wake(wakes)),
            Message::Swept(heads) => self.follow_sweep(heads),
            Message::Renewed(renewal) => self.follow_leases(renewal),
            Message::Read(holder, reads) => {
                self.is_reading = false;
                for LaneRead { id, setup, turns, has_more } in reads {
                    let Some(lane) = self.lane(holder, id) else { continue };
                    setup.inspect(|setup| follow(lane, setup, id));
                    lane.end_read(turns, has_more, Time::now());
                }
            }
            Message::Answered(mut outcome) => {
                self.landed(outcome.turn.tenant_id);
                if let Some(lane) = self.lane(outcome.holder, outcome.turn.target_id) {
                    lane.answered(&mut outcome);
                }
                self.unrecorded += 1;
                self.recorder.record(*outcome);
            }
            Message::Skipped(holder, turn) => {
                self.landed(turn.tenant_id);
                self.lane(holder, turn.target_id).into_iter().for_each(|lane| lane.skipped(turn.id));
            }
            Message::Recorded(outcomes, released) => {
                self.unrecorded -= outcomes.len();
                let mut wakes: Vec<_> = released.iter().map(Wake::from).collect();
                for Outcome { holder, turn, next, .. } in outcomes {
                    self.lane(holder, turn.target_id).into_iter().for_each(|lane| lane.forget(turn.id));
                    match next {
                        Next::Wait(next) => wakes.push(Wake::from(&next)),
                        Next::Dead { cause, .. } => {
                            tracing::warn!(tenant = %turn.tenant_id, event = %turn.event_id, target_id = %turn.target_id, %cause, "dead letter");
                        }
                        _ => {}
                    }
                }
                self.wake(wakes);
            }
        }
    }

    fn landed(&mut self, tenant: TenantId) {
        if let Some(count) = self.in_flight.remove(&tenant).filter(|count| *count > 1) {
            self.in_flight.insert(tenant, count - 1);
        }
    }

    /// The lane, unless the news about it is from before our leases lapsed.
    fn lane(&mut self, holder: HolderId, target: TargetId) -> Option<&mut Lane> {
        let held = self.lanes.get_mut(&target).filter(|_| holder == self.keeper.holder())?;
        self.touched.insert(target);
        Some(&mut held.lane)
    }

    /// Returns the wakes for targets that we don't hold.
    fn wake(&mut self, mut wakes: Vec<Wake>) -> Vec<Wake> {
        let (holder, now) = (self.keeper.holder(), Time::now());
        wakes.retain(|wake| self.lane(holder, wake.target).map(|lane| lane.wake(wake.queue, wake.from, now)).is_none());
        wakes
    }

    /// Returns wakes for the turns that no lane was there to take.
    fn take(&mut self, mut turns: Vec<Due>, began: std::time::Instant) -> Vec<Wake> {
        let (holder, mut wakes) = (self.keeper.holder(), Vec::new());
        turns.sort_by_key(|due| (due.turn.target_id, due.turn.position()));
        for turns in turns.chunk_by(|a, b| a.turn.target_id == b.turn.target_id) {
            let first = &turns[0].turn;
            match (self.courier.gateway.directory.loaded(first.tenant_id), self.lane(holder, first.target_id)) {
                (Some(setup), Some(lane)) => {
                    follow(lane, &setup, first.target_id);
                    lane.take(turns.to_vec(), began, Time::now());
                }
                _ => wakes.push(first.into()),
            }
        }
        wakes
    }

    fn follow_sweep(&mut self, heads: Vec<Head>) {
        let ours = |head: &Head| head.holder.is_none_or(|holder| holder == self.keeper.holder());
        let unheld = self.wake(heads.into_iter().filter(ours).map(|head| head.wake).collect());
        // The queue has had its chance with these, so Redis being down or full does not stop delivery.
        let overdue = unheld.iter().filter(|wake| wake.from.due_at + sweep::PATIENCE < Time::now());
        self.keeper.want(overdue.map(|wake| wake.target));
        self.elsewhere.announce(unheld);
    }

    fn follow_leases(&mut self, renewal: Option<Renewal>) {
        let (holder, could_send) = (self.keeper.holder(), self.keeper.may_send());
        self.keeper.renewed(renewal.as_ref());
        if self.keeper.holder() != holder {
            self.lanes.clear();
        }
        if !could_send {
            self.touched.extend(self.lanes.keys());
        }
        let Some(Renewal { won, conditions, .. }) = renewal else { return };
        let conditions: HashMap<_, _> =
            conditions.into_iter().map(|found| (found.target_id, found.condition)).collect();
        for (target, tenant) in won {
            let lane = Lane::new(conditions.get(&target).copied().unwrap_or_default());
            self.lanes.entry(target).or_insert(Held { lane, tenant, last_work: Instant::now(), is_in_line: false });
            self.touched.insert(target);
        }
    }

    /// Brings each lane up to date with the time and its target's settings, and lets idle ones go.
    fn tick(&mut self) {
        let (mut unloaded, now) = (HashSet::new(), Time::now());
        for (target, held) in &mut self.lanes {
            match self.courier.gateway.directory.loaded(held.tenant) {
                Some(setup) => follow(&mut held.lane, &setup, *target),
                None => drop(unloaded.insert(held.tenant)),
            }
            held.lane.tick(now, Instant::now().into_std());
            self.touched.insert(*target);
        }
        for (tenant, gateway) in unloaded.into_iter().zip(std::iter::repeat(self.courier.gateway.clone())) {
            tokio::spawn(async move { gateway.directory.setup(tenant).await });
        }
        // A lane that only waits for a distant retry is let go too: the sweep will find that retry.
        let is_quiet = |held: &Held| held.last_work.elapsed() > LINGER && held.lane.is_idle_until(Time::now() + LINGER);
        self.keeper.release(self.lanes.extract_if(|_, held| is_quiet(held)).map(|(target, _)| target));
    }

    fn advance(&mut self) {
        self.keeper.renew_if_due();
        let now = Time::now();
        while let Some((_, target)) =
            self.timers.first().filter(|(at, _)| *at <= now).copied().and_then(|timer| self.timers.take(&timer))
        {
            self.touched.insert(target);
        }
        if !self.keeper.may_send() {
            return self.touched.clear();
        }
        for target in self.touched.drain() {
            let Some(held) = self.lanes.get_mut(&target) else { continue };
            let (holder, mut of_tenant) =
                (self.keeper.holder(), self.in_flight.get(&held.tenant).copied().unwrap_or(0));
            while (of_tenant < MOST_OF_A_TENANT || held.lane.in_flight() < ALWAYS_ALLOWED)
                && let Some(step) = held.lane.next_step(now)
            {
                held.last_work = Instant::now();
                match step {
                    Step::Send { turn, is_stale } => {
                        of_tenant += 1;
                        self.in_flight.insert(held.tenant, of_tenant);
                        tokio::spawn(attempt::run(self.courier.clone(), holder, turn, is_stale, self.mailbox.clone()));
                    }
                    Step::End(turn, next) => {
                        self.unrecorded += 1;
                        self.recorder.record(Outcome::new(holder, turn, next, now));
                    }
                }
            }
            self.timers.extend(
                held.lane
                    .next_send(now)
                    .filter(|at| (now + Duration::from_millis(1)..=now + sweep::HORIZON).contains(at))
                    .map(|at| (at, target)),
            );
            match held.lane.next_read() {
                Some(at) if at > now + sweep::HORIZON => {}
                Some(at) if at > now => drop(self.timers.insert((at, target))),
                Some(_) if !std::mem::replace(&mut held.is_in_line, true) => self.line.push_back(target),
                _ => {}
            }
        }
        if !self.is_reading && !self.line.is_empty() && self.unrecorded < MOST_UNRECORDED {
            self.begin_read();
        }
    }

    fn begin_read(&mut self) {
        let next = self.line.drain(..self.line.len().min(LANES_A_READ)).filter_map(|target| {
            let held = self.lanes.get_mut(&target).filter(|held| held.is_in_line)?;
            held.is_in_line = false;
            let (queue, from) = held.lane.begin_read(Time::now())?;
            Some((held.tenant, (target, queue, from)))
        });
        let lanes: Vec<_> = next.collect();
        let (courier, mailbox, holder) = (self.courier.clone(), self.mailbox.clone(), self.keeper.holder());
        self.is_reading = true;
        tokio::spawn(async move { _ = mailbox.send(Message::Read(holder, read(&courier.gateway, lanes).await)) });
    }
}

/// Nothing holds back a deleted target's deliveries, since they are only written off.
fn follow(lane: &mut Lane, setup: &Setup, target: TargetId) {
    match setup.targets.get(&target) {
        Some(target) if target.row.archived_at.is_none() => lane.follow(&target.policy, Time::now()),
        Some(_) => lane.follow(&Policy { concurrency: 256, retried_at: Time::NEVER, ..Policy::default() }, Time::now()),
        None => {}
    }
}

/// A read that fails finds nothing, and the next sweep wakes its lanes again.
async fn read(gateway: &Gateway, lanes: Vec<(TenantId, (TargetId, Queue, Position))>) -> Vec<LaneRead> {
    let limit = (TURNS_A_READ / lanes.len().max(1)).min(MOST_TAKEN);
    let from: Vec<_> = lanes.iter().map(|(_, from)| *from).collect();
    let found = ledger::within(
        Duration::from_secs(5),
        turns::read(&gateway.ledger, &from, Time::now() + sweep::HORIZON, limit),
    );
    let mut by_target = HashMap::<TargetId, Vec<Due>>::new();
    for due in found.await.inspect_err(|error| tracing::warn!(%error, "cannot read the schedule")).unwrap_or_default() {
        by_target.entry(due.turn.target_id).or_default().push(due);
    }
    let mut reads = Vec::new();
    for (tenant, (id, ..)) in lanes {
        let mut turns = by_target.remove(&id).unwrap_or_default();
        turns.sort_by_key(|due| due.turn.position());
        let mut setup = gateway.directory.setup(tenant).await.inspect_err(Error::log).ok().flatten();
        if !setup.as_ref().is_some_and(|setup| setup.targets.contains_key(&id)) {
            setup = gateway.directory.rechecked(tenant).await.ok().flatten();
        }
        reads.push(LaneRead { id, setup, has_more: turns.len() == limit, turns });
    }
    reads
}
