//! The apalis queue that carries work to workers: in process on the embedded stack, in Redis on the scaled one.

use std::{collections::HashMap, time::Duration};

use apalis::prelude::{Data, TaskSink, WorkerBuilder};
use apalis_core::backend::dequeue::VecDequeBackend;
use serde::{Deserialize, Serialize};
use tokio::{sync::mpsc, time::Instant};

use super::{
    dispatcher::{Mailbox, Message},
    redis_queue::RedisQueue,
};
use crate::{
    gateway::wakes::{News, earliest_of_each},
    ids::TargetId,
};

/// A target is offered at most this often, so the queue stays short whatever the traffic.
const OFFER_GAP: Duration = Duration::from_secs(2);

/// "Work these targets' due deliveries." It holds nothing that the ledger does not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub targets: Vec<TargetId>,
}

/// The one handler, for both backends. It never fails, because retries are the ledger's business.
pub async fn take(job: Job, mailbox: Data<Mailbox>) {
    _ = mailbox.send(Message::Offered(job.targets));
}

#[derive(Clone)]
pub enum JobQueue {
    InProcess(VecDequeBackend<Job>),
    Redis(Box<RedisQueue>),
}

impl JobQueue {
    pub fn new(redis: Option<redis::Client>, installation: i64) -> Self {
        redis.map_or_else(
            || Self::InProcess(VecDequeBackend::new()),
            |client| Self::Redis(Box::new(RedisQueue::new(client, installation))),
        )
    }

    /// Passes on wakes for targets that this process does not hold: to their holder, or as a job if they may have none.
    pub async fn relay(mut self, mut inbox: mpsc::Receiver<News>) {
        let (mut batches, mut offered) = (Vec::new(), HashMap::<TargetId, Instant>::new());
        while inbox.recv_many(&mut batches, 4096).await > 0 {
            let (wakes, now) = (earliest_of_each(batches.drain(..).flat_map(News::into_wakes)), Instant::now());
            offered.retain(|_, at| now - *at < OFFER_GAP);
            let targets: Vec<_> =
                wakes.iter().map(|wake| wake.target).filter(|target| !offered.contains_key(target)).collect();
            offered.extend(targets.iter().map(|target| (*target, now)));
            let job = (!targets.is_empty()).then_some(Job { targets });
            match (&mut self, job) {
                (Self::InProcess(backend), Some(job)) => drop(backend.push(job).await),
                (Self::InProcess(_), None) => {}
                (Self::Redis(redis), job) => redis.send(&wakes, job).await,
            }
        }
    }

    /// Takes jobs until it is dropped.
    pub async fn work(self, mailbox: Mailbox) {
        match self {
            Self::InProcess(backend) => {
                if let Err(error) =
                    WorkerBuilder::new("delivery").backend(backend).data(mailbox).build(take).run().await
                {
                    tracing::error!(%error, "the in-process queue stopped; the sweep carries on");
                }
            }
            Self::Redis(redis) => redis.work(mailbox).await,
        }
    }
}
