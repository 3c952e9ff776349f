//! Group commit: takes whatever has queued up, commits once, then answers every request.

use std::sync::Arc;

use sea_orm::DbErr;
use tokio::sync::mpsc;

use crate::{
    gateway::{Gateway, intake::Queued},
    ledger::{self, Ledger, intake, states::ReceiptStatus},
};

const BATCH_REQUESTS: usize = 512;
const BATCH_DELIVERIES: usize = 4096;
const BATCH_BYTES: usize = 4 << 20;

pub async fn write(gateway: Arc<Gateway>, ledger: Ledger, mut inbox: mpsc::Receiver<Queued>) {
    while let Some(first) = inbox.recv().await {
        // Requests that arrive while we wait for the database join this batch.
        let transaction = ledger.begin().await;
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
        let Err(error) = commit(&gateway, transaction, &mut batch).await else { continue };
        tracing::error!(%error, requests = batch.len(), "cannot store requests");
        // The database refused something in the batch. Only that request should suffer.
        if !ledger::is_outage(&error) && batch.len() > 1 {
            for queued in batch {
                _ = commit(&gateway, ledger.begin().await, &mut vec![queued]).await;
            }
        }
    }
}

/// Stores and answers the batch, or leaves it as it was.
async fn commit(
    gateway: &Gateway,
    transaction: Result<sea_orm::DatabaseTransaction, DbErr>,
    batch: &mut Vec<Queued>,
) -> Result<(), DbErr> {
    let arrivals: Vec<_> = batch.iter().map(|queued| &queued.arrival).collect();
    let receipts = ledger::within(ledger::STALL_TIME, async {
        let transaction = transaction?;
        let receipts = intake::store(&transaction, &arrivals).await?;
        transaction.commit().await.map(|()| receipts)
    })
    .await?;

    let accepted = || batch.iter().zip(&receipts).filter(|(_, receipt)| receipt.status == ReceiptStatus::Accepted);
    gateway.payloads.keep(accepted().filter_map(|(queued, receipt)| {
        Some((receipt.id.into(), queued.payload.clone()?, queued.arrival.turns().len()))
    }));
    gateway.wakes.announce(accepted().flat_map(|(queued, _)| queued.arrival.turns()).map(Into::into));
    for (queued, receipt) in batch.drain(..).zip(receipts) {
        _ = queued.reply.send(receipt);
    }
    Ok(())
}
