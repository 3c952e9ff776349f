//! Which event does each business operation. A unique constraint decides, just before the first attempt.

use std::{collections::HashMap, time::Duration};

use sea_orm::DbErr;

use super::{
    Ledger,
    dialect::{Rows, sql},
    states::DeliveryStatus,
};
use crate::{
    ids::{EventId, TargetId},
    time::Time,
};

#[derive(Clone, Copy)]
pub struct Claim {
    /// A hash of the route, the account and the operation's key.
    pub key: [i64; 2],
    pub event: EventId,
    pub target: TargetId,
    pub window: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Ours,
    DoneBy(EventId),
    /// Another event has it, and has neither succeeded nor died.
    Undecided,
}

/// Gives each claim its verdict, in order. An operation passes to the next event if its own has died, or is
/// itself waiting behind another.
pub async fn claim(ledger: Ledger, claims: Vec<Claim>) -> Result<Vec<Verdict>, DbErr> {
    let transaction = ledger.begin().await?;
    let mut sorted = claims.clone();
    sorted.sort_by_key(|claim| (claim.key, claim.event));
    let rows = |claims: &[Claim]| {
        Rows::new(
            ["high", "low", "event", "target"],
            claims
                .iter()
                .map(|claim| [claim.key[0].into(), claim.key[1].into(), claim.event.into(), claim.target.into()]),
        )
    };
    let insert =
        sql!("INSERT INTO operation_keys SELECT high, low, event FROM @rows WHERE true ON CONFLICT DO NOTHING");
    if insert.with(rows(&sorted)).run(&transaction).await? == claims.len() as u64 {
        return transaction.commit().await.map(|()| vec![Verdict::Ours; claims.len()]);
    }

    let owners = sql!(
        "SELECT r.high, r.low, d.event_id, d.status, (SELECT due_at FROM turns WHERE id = d.turn_id) FROM @rows
         CROSS JOIN operation_keys o CROSS JOIN deliveries d
         WHERE o.high = r.high AND o.low = r.low AND d.event_id = o.event_id AND d.target_id = r.target"
    );
    let owners: Vec<(i64, i64, EventId, DeliveryStatus, Option<Time>)> =
        owners.with(rows(&sorted)).tuples(&transaction).await?;
    let has_let_go = |status, due_at| {
        matches!(status, DeliveryStatus::Dead | DeliveryStatus::Dismissed) || due_at == Some(Time::NEVER)
    };
    let owners = owners.into_iter().filter(|(.., status, due_at)| !has_let_go(*status, *due_at));
    let mut owners: HashMap<_, _> =
        owners.map(|(high, low, event, status, _)| ([high, low], (event, status.is_waiting()))).collect();
    let (mut verdicts, mut taken) = (HashMap::new(), HashMap::new());
    for claim in sorted {
        let is_within = |(owner, _): &&(EventId, bool)| {
            owner.made_at().since(claim.event.made_at()).max(claim.event.made_at().since(owner.made_at()))
                < claim.window
        };
        let verdict = match owners.get(&claim.key).filter(is_within).copied() {
            Some((owner, _)) if owner == claim.event => Verdict::Ours,
            Some((owner, false)) => Verdict::DoneBy(owner),
            Some((_, true)) => Verdict::Undecided,
            // The replay of an old event must not take the operation from a newer window.
            None if owners.get(&claim.key).is_some_and(|(owner, _)| *owner > claim.event) => Verdict::Ours,
            None => {
                owners.insert(claim.key, (claim.event, true));
                taken.insert(claim.key, claim);
                Verdict::Ours
            }
        };
        verdicts.insert((claim.key, claim.event), verdict);
    }
    let take = sql!(
        "UPDATE operation_keys SET event_id = r.event FROM @rows WHERE operation_keys.high = r.high AND operation_keys.low = r.low"
    );
    take.with(rows(&taken.into_values().collect::<Vec<_>>())).run(&transaction).await?;
    transaction.commit().await?;
    Ok(claims
        .iter()
        .map(|claim| verdicts.get(&(claim.key, claim.event)).copied().unwrap_or(Verdict::Undecided))
        .collect())
}
