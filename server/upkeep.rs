//! Jobs that a process repeats. Those that concern the whole installation are left to the worker that has the duty.

use std::{fmt::Display, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::time::{Instant, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    alerts::{self, notices},
    error::Error,
    gateway::Gateway,
    ledger::{
        self, checkpoints,
        committer::Committer,
        dialect::index,
        duty::Duty,
        hurries,
        leases::RENEW_EVERY,
        remembered_calls, rollups,
        uptime::{self, Uptime},
        wipe,
    },
    operations::{bulk, listeners},
    reconcile::{backfill, runs},
    repeat::every,
    retention,
    search::indexer,
    settings::Part,
    time::Time,
};

const SECOND: Duration = Duration::from_secs(1);
/// A tenant's set-up leaves memory once it has gone unused for between one and two of these.
const IDLE_TIME: Duration = Duration::from_secs(300);
/// No step of a job takes this long unless its connection has stalled.
const STEP_TIME: Duration = Duration::from_secs(60);
const STALLED: &str = "it did not finish in time";

struct Jobs<'a> {
    gateway: &'a Arc<Gateway>,
    committer: &'a Committer,
    tasks: &'a TaskTracker,
    stop: &'a CancellationToken,
    duty: Arc<Duty>,
}

pub fn start(
    gateway: &Arc<Gateway>,
    committer: &Committer,
    roles: &[Part],
    tasks: &TaskTracker,
    stop: &CancellationToken,
) {
    let jobs = Jobs { gateway, committer, tasks, stop, duty: Arc::default() };
    jobs.repeat(SECOND, "following set-up", |gateway| async move { gateway.directory.catch_up(Instant::now()).await });
    jobs.repeat(SECOND, "reading the master key's file", |gateway| async move { gateway.follow_key_file().await });
    jobs.repeat(SECOND, "forgetting recent keys", |gateway| async move {
        gateway.recent_keys.lock().clear();
        anyhow::Ok(())
    });
    jobs.repeat(IDLE_TIME, "forgetting idle tenants", |gateway| async move {
        gateway.directory.forget_idle();
        anyhow::Ok(())
    });
    jobs.repeat(SECOND / 2, "checkpointing", |gateway| async move { checkpoints::step(&gateway.ledger).await });
    jobs.repeat(SECOND, "counting", |gateway| async move {
        gateway.intake.store_refusals(&gateway.ledger).await?;
        while rollups::fold(&gateway.ledger).await? {}
        gateway.throttle.forget_idle();
        anyhow::Ok(())
    });
    if roles.contains(&Part::Ingest) {
        jobs.note_uptime();
    }
    if !roles.contains(&Part::Worker) {
        return;
    }
    jobs.repeat(SECOND, "hurrying retries", |gateway| async move { hurries::advance(&gateway.ledger).await });
    jobs.repeat(Duration::from_millis(5), "a bulk action", |gateway| async move {
        let next = bulk::advance_all(&gateway).await;
        let pause = next.as_ref().ok().copied().flatten().map_or(SECOND, |next| next.since(Time::now()).min(SECOND));
        _ = timeout(pause, gateway.bulk_work.notified()).await;
        next.map(drop).inspect_err(Error::log)
    });
    jobs.keep_duty();
    jobs.on_duty(SECOND / 4, "indexing", |gateway| async move { Ok(indexer::step(&gateway.ledger).await?) });
    jobs.on_duty(SECOND * 5, "sweeping the index", |gateway| async move { Ok(index::sweep(&gateway.ledger).await?) });
    jobs.on_duty(SECOND, "purging", |gateway| async move { retention::step(&gateway).await });
    jobs.on_duty(
        SECOND * 2,
        "wiping a deleted tenant",
        |gateway| async move { Ok(wipe::step(&gateway.ledger).await?) },
    );
    jobs.on_duty(SECOND * 10, "ending listeners", |gateway| async move { listeners::tidy(&gateway).await });
    jobs.on_duty(SECOND * 60, "forgetting calls", |gateway| async move {
        Ok(remembered_calls::forget_old(&gateway.ledger).await?)
    });
    jobs.on_duty(SECOND, "checking alerts", |gateway| async move { alerts::check_due(&gateway).await });
    jobs.on_duty(SECOND / 2, "reconciling", |gateway| async move { runs::advance_all(&gateway).await });
    jobs.on_duty(SECOND, "backfilling", |gateway| async move { backfill::fetch_due(&gateway).await.map(|()| false) });
    let sends = tasks.clone();
    jobs.on_duty(SECOND, "sending notices", move |gateway| {
        let sends = sends.clone();
        async move { notices::send_due(&gateway, &sends).await.map(|()| false) }
    });
}

impl Jobs<'_> {
    fn repeat<E, F>(&self, pause: Duration, name: &'static str, job: impl Fn(Arc<Gateway>) -> F + Send + 'static)
    where
        E: Display + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        let limited = move |gateway| {
            timeout(STEP_TIME, job(gateway)).map(|done| match done {
                Ok(done) => done.map_err(|error| error.to_string()),
                Err(_) => Err(STALLED.into()),
            })
        };
        self.tasks.spawn(every(pause, name, (self.gateway.clone(), self.stop.clone()), limited));
    }

    /// Repeats a step while we have the duty, with no pause for as long as it says that there is more.
    fn on_duty<F>(&self, pause: Duration, name: &'static str, step: impl Fn(Arc<Gateway>) -> F + Clone + Send + 'static)
    where
        F: Future<Output = Result<bool, Error>> + Send + 'static,
    {
        let (duty, stop) = (self.duty.clone(), self.stop.clone());
        self.tasks.spawn(every(
            pause,
            name,
            (self.gateway.clone(), self.stop.clone()),
            move |gateway: Arc<Gateway>| {
                let (duty, stop, step) = (duty.clone(), stop.clone(), step.clone());
                async move {
                    while duty.is_ours() && !stop.is_cancelled() {
                        let stalled = |_| Err(Error::Unavailable(STALLED));
                        let stepped = timeout(STEP_TIME, step(gateway.clone()));
                        if !stepped.await.unwrap_or_else(stalled).inspect_err(Error::log)? {
                            break;
                        }
                    }
                    Ok::<_, Error>(())
                }
            },
        ));
    }

    fn keep_duty(&self) {
        let (duty, stop, committer) = (self.duty.clone(), self.stop.clone(), self.committer.clone());
        self.committer.spawn(|ledger| {
            self.tasks.track_future(async move {
                let renew = |()| ledger::within(RENEW_EVERY, duty.renew(&ledger));
                every(RENEW_EVERY, "taking the duty", ((), stop), renew).await;
                committer.last_write("give up the duty", |ledger| async move { duty.resign(&ledger).await }).await;
            })
        });
    }

    fn note_uptime(&self) {
        let (uptime, stop, committer) = (Uptime::default(), self.stop.clone(), self.committer.clone());
        self.committer.spawn(|ledger| {
            self.tasks.track_future(async move {
                every(uptime::BEAT, "noting uptime", ((), stop), |()| uptime.beat(&ledger)).await;
                committer.last_write("note the stop", |ledger| async move { uptime.beat(&ledger).await }).await;
            })
        });
    }
}
