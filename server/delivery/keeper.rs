//! Keeps this worker's leases: takes them, renews them, and knows when it may no longer rely on them.

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::RwLock;
use tokio::time::Instant;

use super::dispatcher::{Mailbox, Message};
use crate::{
    ids::{HolderId, TargetId},
    ledger::{
        self,
        committer::Committer,
        leases::{self, RENEW_EVERY, Renewal},
    },
};

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// We stop sending this long before another worker could take over.
const MARGIN: Duration = Duration::from_secs(2);

/// Who we are, and until when we may start attempts. Each attempt checks it at the last moment.
#[derive(Clone)]
pub struct Tenure(Arc<RwLock<(HolderId, Instant)>>);

impl Tenure {
    pub fn allows(&self, holder: HolderId) -> bool {
        let (current, until) = *self.0.read();
        holder == current && Instant::now() < until
    }
}

pub struct Keeper {
    committer: Committer,
    mailbox: Mailbox,
    tenure: Tenure,
    to_take: HashSet<TargetId>,
    to_release: HashSet<TargetId>,
    /// The renewal under way: when it began, and what it releases. One at a time, so that a release and a take
    /// of the same target cannot cross.
    under_way: Option<(Instant, Vec<TargetId>)>,
    next_renewal: Instant,
    is_stopping: bool,
}

impl Keeper {
    pub fn new(committer: Committer, mailbox: Mailbox) -> Self {
        let (now, (to_take, to_release)) = (Instant::now(), Default::default());
        let tenure = Tenure(Arc::new(RwLock::new((HolderId::generate(), now))));
        Self { committer, mailbox, tenure, to_take, to_release, under_way: None, next_renewal: now, is_stopping: false }
    }

    pub fn tenure(&self) -> Tenure {
        self.tenure.clone()
    }

    pub fn holder(&self) -> HolderId {
        self.tenure.0.read().0
    }

    pub fn may_send(&self) -> bool {
        self.tenure.allows(self.holder())
    }

    pub fn is_busy(&self) -> bool {
        self.under_way.is_some()
    }

    pub fn want(&mut self, targets: impl Iterator<Item = TargetId>) {
        self.to_take.extend(targets.filter(|_| !self.is_stopping));
    }

    pub fn release(&mut self, targets: impl Iterator<Item = TargetId>) {
        self.to_release.extend(targets);
    }

    /// Leases are still renewed, so that attempts in flight can be recorded.
    pub fn stop_sending(&mut self) {
        self.is_stopping = true;
        self.tenure.0.write().1 = Instant::now();
    }

    pub fn renew_if_due(&mut self) {
        if self.is_busy() || (self.to_take.is_empty() && Instant::now() < self.next_renewal) {
            return;
        }
        let (release, take): (Vec<_>, Vec<_>) = (self.to_release.drain().collect(), self.to_take.drain().collect());
        self.under_way = Some((Instant::now(), release.clone()));
        let (mailbox, holder) = (self.mailbox.clone(), self.holder());
        self.committer.spawn(|ledger| async move {
            let renewal = ledger::within(RENEW_EVERY * 2, leases::renew(&ledger, holder, &release, &take)).await;
            _ = mailbox.send(Message::Renewed(
                renewal.inspect_err(|error| tracing::warn!(%error, "cannot renew leases")).ok(),
            ));
        });
    }

    pub fn renewed(&mut self, renewal: Option<&Renewal>) {
        let Some((began, released)) = self.under_way.take() else { return };
        let Some(renewal) = renewal else {
            // What was to be taken is not kept: the sweep offers it again.
            self.to_release.extend(released);
            self.next_renewal = Instant::now() + RETRY_AFTER;
            return;
        };
        let until = if self.is_stopping { began } else { began + leases::TERM - MARGIN };
        *self.tenure.0.write() = (renewal.holder, until);
        self.next_renewal = began + RENEW_EVERY;
        renewal.won.iter().for_each(|(target, _)| _ = self.to_release.remove(target));
    }

    pub async fn resign(self) {
        let holder = self.holder();
        let resign = |ledger| async move { leases::resign(&ledger, holder).await };
        self.committer.last_write("hand leases back; they will lapse", resign).await;
    }
}
