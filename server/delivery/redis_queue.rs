//! The queue in Redis. Nothing here is needed to be correct, only to be prompt: Redis may vanish at any moment.

use std::{task::Poll, time::Duration};

use anyhow::{Context, bail};
use apalis::prelude::{BackendExt, TaskSink, WorkerBuilder};
use apalis_core::backend::Vacuum;
use apalis_redis::{Config, RedisStorage};
use futures_util::{StreamExt, stream};
use redis::{AsyncCommands, AsyncConnectionConfig, aio::MultiplexedConnection};
use sea_orm::ActiveEnum;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use super::{
    dispatcher::{Mailbox, Message},
    queue::{Job, take},
};
use crate::{
    gateway::wakes::Wake,
    ids::{EventId, HolderId, TargetId},
    ledger::{states::Queue, turns::Position},
    records::{records, to_bytes},
    time::Time,
};

const RESPONSE_TIME: Duration = Duration::from_secs(2);
const RECONNECT_AFTER: Duration = Duration::from_secs(1);
/// apalis-redis wedges at about 8,000 waiting jobs. Past this many, no worker is taking them anyway.
const MOST_WAITING_JOBS: usize = 500;

type Storage = RedisStorage<Job, MultiplexedConnection>;

#[derive(Clone)]
pub struct RedisQueue {
    client: redis::Client,
    config: Config,
    /// Carries wakes to whoever holds their targets. An empty message says that there is a job.
    channel: String,
    sending: Option<MultiplexedConnection>,
    failed_at: Option<Instant>,
}

impl RedisQueue {
    pub fn new(client: redis::Client, installation: i64) -> Self {
        let name = format!("hookledger:{installation:x}");
        let config = Config::default().queue(&name).batch_size(100).lock_tasks(false).emit_events(false);
        let config = config.heartbeat_interval(Duration::from_secs(5)).missed_heartbeats(3);
        Self { client, config, channel: format!("{name}:wakes"), sending: None, failed_at: None }
    }

    async fn connect(&self) -> redis::RedisResult<MultiplexedConnection> {
        let limits = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(RESPONSE_TIME))
            .set_response_timeout(Some(RESPONSE_TIME));
        self.client.get_multiplexed_async_connection_with_config(&limits).await
    }

    fn storage(&self, connection: &MultiplexedConnection) -> Storage {
        RedisStorage::new(connection.clone()).with_config(self.config.clone())
    }

    pub async fn send(&mut self, wakes: &[Wake], job: Option<Job>) {
        if self.failed_at.is_some_and(|at| at.elapsed() < RECONNECT_AFTER) {
            return;
        }
        match self.try_send(wakes, job).await {
            Ok(()) => self.failed_at = None,
            Err(error) if self.failed_at.replace(Instant::now()).is_none() => {
                tracing::warn!(%error, "cannot write to Redis (REDIS_URL); deliveries may start a few seconds late");
            }
            Err(_) => {}
        }
    }

    async fn try_send(&mut self, wakes: &[Wake], job: Option<Job>) -> anyhow::Result<()> {
        let mut connection = match self.sending.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let words = wakes
            .iter()
            .flat_map(|Wake { target, queue, from }| [target.0, *queue as i64, from.due_at.0, from.event.0]);
        let () = connection.publish(&self.channel, to_bytes(words)).await?;
        if let Some(job) = job
            && connection.zcard::<_, usize>(self.config.scheduled_jobs_set()).await? < MOST_WAITING_JOBS
        {
            self.storage(&connection).push(job).await?;
            let () = connection.publish(&self.channel, "").await?;
        }
        self.sending = Some(connection);
        Ok(())
    }

    /// The apalis worker ends whenever Redis goes away or forgets it, so it is started again each time.
    pub async fn work(self, mailbox: Mailbox) {
        let mut is_failing = false;
        loop {
            let began = Instant::now();
            let Err(error) = self.session(&mailbox).await;
            if !std::mem::replace(&mut is_failing, true) || began.elapsed() > RESPONSE_TIME * 2 {
                tracing::warn!(%error, "cannot take jobs from Redis (REDIS_URL); working from the database until it is back");
            }
            sleep(RECONNECT_AFTER).await;
        }
    }

    async fn session(&self, mailbox: &Mailbox) -> anyhow::Result<!> {
        let connection = self.connect().await?;
        let (nudge, mut nudges) = mpsc::channel(1);
        // apalis looks for jobs whenever its task wakes. The stream must stay pending, or its waker is lost.
        let nudged = stream::poll_fn(move |context| {
            while let Poll::Ready(Some(())) = nudges.poll_recv(context) {}
            Poll::<Option<()>>::Pending
        });
        // A name that is still registered is refused, so each session has its own.
        let worker = WorkerBuilder::new(HolderId::generate().to_string());
        let worker =
            worker.backend(self.storage(&connection).poll_with_stream(nudged)).data(mailbox.clone()).build(take);
        tokio::select! {
            ended = worker.run() => bail!("the worker ended: {ended:?}"),
            failed = self.listen(mailbox, nudge) => failed,
            failed = self.tidy(connection) => failed,
        }
    }

    async fn listen(&self, mailbox: &Mailbox, nudge: mpsc::Sender<()>) -> anyhow::Result<!> {
        let mut subscription = timeout(RESPONSE_TIME, self.client.get_async_pubsub()).await??;
        timeout(RESPONSE_TIME, subscription.subscribe(&self.channel)).await??;
        let mut messages = subscription.on_message();
        // A nudge that lands during a fetch is missed, so one more follows it.
        let (soon, later) = (Duration::from_millis(20), Duration::from_secs(1));
        let mut next_nudge = Instant::now();
        loop {
            let Ok(message) = tokio::time::timeout_at(next_nudge, messages.next()).await else {
                (_, next_nudge) = (nudge.try_send(()), Instant::now() + later);
                continue;
            };
            let message = message.context("the subscription closed")?;
            let bytes = message.get_payload_bytes();
            let wake = |[target, queue, due_at, event]: [i64; 4]| Wake {
                target: TargetId(target),
                queue: Queue::try_from_value(&(queue as i16)).unwrap_or(Queue::First),
                from: Position { due_at: Time(due_at), event: EventId(event) },
            };
            if bytes.is_empty() {
                (_, next_nudge) = (nudge.try_send(()), Instant::now() + soon);
            } else {
                _ = mailbox.send(Message::Woken(records(bytes).map(wake).collect()));
            }
        }
    }

    /// apalis keeps finished jobs, and its vacuum leaves their ids behind.
    async fn tidy(&self, mut connection: MultiplexedConnection) -> anyhow::Result<!> {
        loop {
            self.storage(&connection).vacuum().await?;
            let () = connection.del(&[self.config.done_jobs_set(), self.config.dead_jobs_set()]).await?;
            sleep(Duration::from_secs(10)).await;
        }
    }
}
