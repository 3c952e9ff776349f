//! Group commit: takes whatever has queued up, commits once, then answers every request.

use std::{sync::Arc, time::Instant};

use sea_orm::{DatabaseTransaction, DbErr};
use tokio::sync::mpsc;

use crate::{
    gateway::{Gateway, intake::Queued},
    ledger::{self, Ledger, dialect::chain::Chain, intake, states::ReceiptStatus},
};

const BATCH_REQUESTS: usize = 512;
const BATCH_DELIVERIES: usize = 4096;
const BATCH_BYTES: usize = 4 << 20;
/// A commit with more turns leaves the lanes to read them, as each costs a look-up that senders would wait for.
const MOST_HANDED_OVER: usize = 128;

struct Writer {
    gateway: Arc<Gateway>,
    chain: Chain,
    most_handed_over: usize,
}

pub async fn write(gateway: Arc<Gateway>, ledger: Ledger, mut inbox: mpsc::Receiver<Queued>, is_worker: bool) {
    let most_handed_over = if is_worker { MOST_HANDED_OVER } else { intake::NONE_DUE };
    let mut writer = Writer { gateway, chain: Chain::new(ledger), most_handed_over };
    while let Some(first) = writer.chain.wait_for(inbox.recv()).await {
        // Requests that arrive while we wait for the database join this batch.
        let transaction = writer.chain.begin().await;
        let (mut batch, mut bytes, mut deliveries) = (Vec::new(), 0, 0);
        // A request whose sender has been told 503 will come again, so it is not stored now.
        let waiting = std::iter::once(first).chain(std::iter::from_fn(|| inbox.try_recv().ok()));
        for queued in waiting.filter(|queued| !queued.reply.is_closed()) {
            bytes += queued.arrival.body.row.whole_size();
            deliveries += queued.arrival.turns().len();
            batch.push(queued);
            if batch.len() >= BATCH_REQUESTS || bytes >= BATCH_BYTES || deliveries >= BATCH_DELIVERIES {
                break;
            }
        }
        let Err(error) = writer.commit(transaction, &mut batch).await else { continue };
        tracing::error!(%error, requests = batch.len(), "cannot store requests");
        // The database refused something in the batch. Only that request should suffer.
        if !ledger::is_outage(&error) && batch.len() > 1 {
            for queued in batch {
                let transaction = writer.chain.begin().await;
                _ = writer.commit(transaction, &mut vec![queued]).await;
            }
        }
    }
}

impl Writer {
    /// Stores and answers the batch, or leaves it as it was.
    async fn commit(
        &mut self,
        transaction: Result<DatabaseTransaction, DbErr>,
        batch: &mut Vec<Queued>,
    ) -> Result<(), DbErr> {
        let (arrivals, began): (Vec<_>, _) = (batch.iter().map(|queued| &queued.arrival).collect(), Instant::now());
        let (receipts, due) = ledger::within(ledger::STALL_TIME, async {
            let transaction = transaction?;
            let stored = intake::store(&transaction, &arrivals, self.most_handed_over).await?;
            self.chain.commit(transaction).await.map(|()| stored)
        })
        .await?;

        let Gateway { payloads, wakes, .. } = &*self.gateway;
        let accepted = || batch.iter().zip(&receipts).filter(|(_, receipt)| receipt.status == ReceiptStatus::Accepted);
        payloads.keep(accepted().filter_map(|(queued, receipt)| {
            Some((receipt.id.into(), queued.payload.clone()?, queued.arrival.turns().len()))
        }));
        match due {
            Some(due) => wakes.hand_over(due, began),
            None => wakes.announce(accepted().flat_map(|(queued, _)| queued.arrival.turns()).map(Into::into)),
        }
        for (queued, receipt) in batch.drain(..).zip(receipts) {
            _ = queued.reply.send(receipt);
        }
        Ok(())
    }
}
