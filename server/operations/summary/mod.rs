//! "Did we get it?", answered in words that can be pasted to a customer. They hold nothing from a body.

mod proof;
mod searches;

pub use self::searches::{of_matches, of_miss};
use super::events::{Delivery, EventDetail};
use crate::{
    ledger::{
        entities::receipt,
        states::{DeliveryStatus, ReceiptStatus},
    },
    setup::Setup,
    text::{count, number},
    time::Time,
};

/// More targets than this are summed up rather than named.
const MOST_NAMED: usize = 3;

fn clock(time: Time, same_day_as: Option<Time>) -> String {
    let is_same_day = same_day_as.is_some_and(|other| other.floor(crate::time::DAY) == time.floor(crate::time::DAY));
    time.timestamp().strftime(if is_same_day { "%H:%M UTC" } else { "%-d %b %Y %H:%M UTC" }).to_string()
}

fn times(n: usize) -> String {
    match n {
        1 => "once".into(),
        2 => "twice".into(),
        3..=5 => format!("{} times", ["three", "four", "five"][n - 3]),
        _ => format!("{} times", number(n as i64)),
    }
}

pub fn of_event(detail: &EventDetail, setup: &Setup) -> String {
    let EventDetail { event, deliveries, duplicates, .. } = detail;
    let (source, received) = (setup.source_name(event.source_id), clock(event.received_at, None));
    let mut sentences = vec![match event.is_test {
        true => format!("A test event, made {received} for {source}."),
        false if event.is_published => format!("Published {received} to {source}."),
        false if event.is_recovered => format!("It never arrived from {source}, and was recovered {received}."),
        false if setup.is_verified(event.source_id) => format!("Received {received} from {source}, signature valid."),
        false => format!("Received {received} at {source}, unverified."),
    }];
    if !duplicates.is_empty() {
        let more = if duplicates.len() == super::events::MOST_DUPLICATES { " or more" } else { "" };
        sentences.push(format!("It came again {}{more}, which changed nothing.", times(duplicates.len())));
    }
    if deliveries.is_empty() {
        sentences.push("No route wanted it, so it was not sent on.".into());
        sentences.extend(event.ignored_because.clone());
    }
    let mut by_urgency: Vec<_> = deliveries.iter().collect();
    by_urgency.sort_by_key(|delivery| {
        (delivery.status != DeliveryStatus::Dead, delivery.status == DeliveryStatus::Completed)
    });
    sentences
        .extend(by_urgency.iter().take(MOST_NAMED).map(|delivery| of_delivery(delivery, setup, event.received_at)));
    if let Some(rest) = by_urgency.get(MOST_NAMED..).filter(|rest| !rest.is_empty()) {
        let completed = rest.iter().filter(|delivery| delivery.status == DeliveryStatus::Completed).count();
        sentences.push(format!("Of {}, {completed} answered with success.", count(rest.len() as i64, "other target")));
    }
    sentences.join(" ")
}

fn of_delivery(delivery: &Delivery, setup: &Setup, received_at: Time) -> String {
    let (target, at) = (setup.target_name(delivery.target_id), |time| clock(time, Some(received_at)));
    let story = match delivery.attempts.last() {
        _ if let Some(first) = delivery.same_operation_as => {
            return format!("{target} had the same operation already, from {first}.");
        }
        None => format!("{target} has not been tried."),
        Some(last) => {
            let alike = delivery
                .attempts
                .iter()
                .rev()
                .take_while(|each| (each.status_code, &each.error) == (last.status_code, &last.error));
            match (last.status_code, &last.error) {
                (Some(code), None) => format!("{target} answered {code} at {}.", at(last.started_at)),
                (Some(code), _) => format!("{target} answered {code} {}.", times(alike.count())),
                (None, error) => {
                    format!("{target} was tried {}: {}.", times(alike.count()), error.as_deref().unwrap_or_default())
                }
            }
        }
    };
    let sequel = match (delivery.status, delivery.wait) {
        (DeliveryStatus::Dead, _) if delivery.attempts.last().is_none_or(|last| last.error.is_none()) => {
            "It did not have its effect, and waits for someone to replay it.".into()
        }
        (DeliveryStatus::Dead, _) => "It will not be tried again until someone replays it.".into(),
        (DeliveryStatus::Dismissed, _) => "It was dismissed, and will not be sent.".into(),
        (_, Some(wait)) => {
            format!("{}{}.", wait.in_words(), wait.until.map_or_default(|until| format!(" {}", at(until))))
        }
        (_, None) => return story,
    };
    format!("{story} {sequel}")
}

pub fn of_receipt(receipt: &receipt::Model, setup: &Setup) -> String {
    let (source, received) = (setup.source_name(receipt.source_id), clock(receipt.received_at, None));
    match &receipt.reason {
        Some(reason) => {
            format!(
                "A request reached {source} on {received}, and was rejected, so it is unverified. {reason} Nothing was sent on."
            )
        }
        None if receipt.event_id.is_none() => {
            format!("The sender of {source} checked the URL on {received}, and Hookledger answered it.")
        }
        None if receipt.status == ReceiptStatus::Duplicate => {
            format!("An event came again to {source} on {received}, which changed nothing.")
        }
        None => format!("Received {received} from {source}."),
    }
}
