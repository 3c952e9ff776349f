//! From a turn in the ledger to an attempt at a target.
//!
//! The ledger schedules and the queue carries. A job names targets that have work; the worker that takes it
//! leases them and runs a lane for each, until they fall quiet. A sweep re-offers whatever is due and unheld.

mod attempt;
mod current_state;
mod dispatcher;
pub mod forward;
mod keeper;
pub mod lane;
mod queue;
mod recent;
mod recorder;
mod redis_queue;
pub mod reports;
pub mod retry;
mod sweep;
mod valve;

use std::{sync::Arc, time::Duration};

use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{dispatcher::Dispatcher, queue::JobQueue};
use crate::{
    gateway::{
        Gateway,
        wakes::{News, Wakes},
    },
    ledger::{committer::Committer, turns},
    repeat::every,
    threads,
};

/// Well within the minute after which a pool closes an idle connection.
const KEEP_CONNECTED_EVERY: Duration = Duration::from_secs(20);

/// Passes this process's wakes on and, if it is a worker, delivers.
pub fn start(
    gateway: &Arc<Gateway>,
    committer: &Committer,
    wakes: mpsc::Receiver<News>,
    is_worker: bool,
    tasks: &TaskTracker,
    stop: &CancellationToken,
) -> std::io::Result<()> {
    let queue = JobQueue::new(gateway.redis.clone(), gateway.installation);
    if is_worker {
        gateway.payloads.start();
        let (elsewhere, unheld) = Wakes::new();
        let (dispatcher, inbox) = Dispatcher::new(gateway.clone(), committer, elsewhere.clone());
        tokio::spawn(queue.clone().relay(unheld));
        tokio::spawn(stop.clone().run_until_cancelled_owned(queue.work(dispatcher.mailbox())));
        tasks.spawn(sweep::run(gateway.clone(), dispatcher.mailbox(), stop.clone()));
        let attempts = threads::runtime("attempts", threads::half_of_the_cores())?;
        let connect = |ledger| async move { turns::keep_connected(&ledger).await };
        attempts.spawn(every(
            KEEP_CONNECTED_EVERY,
            "connecting the lanes",
            (gateway.ledger.clone(), stop.clone()),
            connect,
        ));
        tasks.spawn_on(dispatcher.run(inbox, wakes, stop.clone()), &attempts);
    } else if matches!(queue, JobQueue::Redis(_)) {
        tokio::spawn(queue.relay(wakes));
    }
    Ok(())
}
