//! Stores outcomes in batches. It tries until they are stored: nothing is sent again because recording failed.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep, timeout},
};

use super::dispatcher::{Mailbox, Message};
use crate::ledger::{
    self, Ledger,
    committer::Committer,
    results::{self, Outcome},
};

const BATCH: usize = 2048;
/// Nobody waits for this commit, so it is worth gathering more into it and leaving the disk to ingest. It gathers
/// for twice as long as the last one took, within these bounds. Longer would make a commit that holds up the others.
const SHORTEST_GATHER: Duration = Duration::from_millis(10);
const LONGEST_GATHER: Duration = Duration::from_millis(100);
/// On an ordered route, the next event does wait for it.
const ORDERED_GATHER: Duration = Duration::from_millis(2);
const RETRY_AFTER: Duration = Duration::from_millis(250);

pub struct Recorder {
    outcomes: mpsc::UnboundedSender<Outcome>,
    /// Cuts the gathering short.
    ordered: Arc<Notify>,
}

impl Recorder {
    pub fn start(committer: &Committer, mailbox: Mailbox) -> Self {
        let ((outcomes, inbox), ordered) = (mpsc::unbounded_channel(), Arc::<Notify>::default());
        committer.spawn(|ledger| run(ledger, inbox, ordered.clone(), mailbox));
        Self { outcomes, ordered }
    }

    pub fn record(&self, outcome: Outcome) {
        let is_ordered = outcome.turn.is_ordered;
        _ = self.outcomes.send(outcome);
        if is_ordered {
            self.ordered.notify_one();
        }
    }
}

async fn run(ledger: Ledger, mut inbox: mpsc::UnboundedReceiver<Outcome>, ordered: Arc<Notify>, mailbox: Mailbox) {
    let (mut batch, mut gather) = (Vec::new(), SHORTEST_GATHER);
    while !batch.is_empty() || inbox.recv_many(&mut batch, BATCH).await > 0 {
        if batch.len() < BATCH && timeout(gather, ordered.notified()).await.is_ok() {
            sleep(ORDERED_GATHER).await;
        }
        batch.extend(std::iter::from_fn(|| inbox.try_recv().ok()).take(BATCH.saturating_sub(batch.len())));
        let began = Instant::now();
        batch = store(&ledger, &mailbox, batch).await;
        gather = (began.elapsed() * 2).clamp(SHORTEST_GATHER, LONGEST_GATHER);
        if !batch.is_empty() {
            sleep(RETRY_AFTER).await;
        }
    }
}

/// Returns what could not be stored. A batch that the database refuses is halved, to find the one at fault.
async fn store(ledger: &Ledger, mailbox: &Mailbox, batch: Vec<Outcome>) -> Vec<Outcome> {
    let (mut parts, mut left) = (vec![batch], Vec::new());
    while let Some(mut part) = parts.pop() {
        match ledger::within(Duration::from_secs(15), results::store(ledger, &part)).await {
            Ok(released) => drop(mailbox.send(Message::Recorded(part, released))),
            Err(error) if part.len() > 1 && !ledger::is_outage(&error) => {
                parts.extend([part.split_off(part.len() / 2), part])
            }
            Err(error) => {
                tracing::error!(%error, attempts = part.len(), "cannot record attempts; trying again");
                left.append(&mut part);
            }
        }
    }
    left
}
