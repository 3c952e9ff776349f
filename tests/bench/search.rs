//! Times search, and all else that reads or purges the whole log, with 3 million events: `tests/benchmark search`.
//! `EVENTS` sets another number.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    pipe_to_sink, pump, rate,
    support::{senders::*, *},
};

const BURST: usize = 300_000;

/// As `eventually` does, but for as long as it takes.
pub async fn time_until(is_done: impl AsyncFn() -> bool) -> Duration {
    let began = Instant::now();
    while !is_done().await {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    began.elapsed()
}

async fn time_to_index(tenant: &Tenant) -> Duration {
    let now = jiff::Timestamp::now();
    time_until(async || tenant.indexed_until().await > now).await
}

async fn send(url: String, sink: u16, arguments: String) -> Value {
    pump(&[url], sink, &format!("--unique 8 {arguments}")).await
}

/// In events a second.
async fn burst(source: &Sender, sink: u16) -> f64 {
    rate(&send(source.url.clone(), sink, format!("--events {BURST}")).await)
}

async fn burst_when_empty(stack: Stack, sink: u16) -> f64 {
    let deployment = Deployment::new(stack).await;
    let (gateway, acme) = (deployment.start().await, deployment.tenant("Acme").await);
    let rate = burst(&pipe_to_sink(&acme, sink).await.source, sink).await;
    drop(gateway);
    deployment.remove().await;
    rate
}

pub async fn run(stack: Stack, sink: u16) {
    let events: usize = std::env::var("EVENTS").map_or(3_000_000, |events| events.parse().unwrap());
    let deployment = Deployment::new(stack).await;
    let (gateway, failing) = (deployment.start().await, App::answering(410).await);
    let acme = deployment.tenant("Acme").await;
    let rare = acme.pipe(&failing, json!({})).await.source;
    accepted(rare.event(&json!({"id": "evt_old", "type": "rare.type", "object": "event", "email": "ada@example.com"})))
        .await;
    let busy = pipe_to_sink(&acme, sink).await.source;
    let load = |arguments: String| tokio::spawn(send(busy.url.clone(), sink, arguments));
    println!("\n{stack:?}");
    // Dead letters are strewn through the log, for a filter that is rare beside a term that is common.
    for part in 0..events.div_ceil(BURST) {
        let flat_out = burst(&busy, sink).await;
        println!(
            "{BURST} events at {flat_out} a second were indexed {:.1?} after the last",
            time_to_index(&acme).await
        );
        rare.send_many(&format!("evt_dead_{part}_"), 100).await;
    }
    // A machine's speed drifts while the log fills, so each of these is set beside an empty log of the same minute.
    for _ in 0..3 {
        let (empty, full) = (burst_when_empty(stack, sink).await, burst(&busy, sink).await);
        println!("{full} a second, beside {empty} when empty: {:.0}%", 100.0 * full / empty);
        time_to_index(&acme).await;
    }
    let (steady, mut lags) = (load("--events 20000 --rate 1000".into()), Vec::new());
    while !steady.is_finished() {
        let id = format!("evt_probe_{}", lags.len());
        rare.send(&id).await;
        lags.push(time_until(async || !acme.found(&format!("in_{id}"), "").await.is_empty()).await);
    }
    println!(
        "At 1,000 a second, the slowest of {} was found in {:.2?}: {}",
        lags.len(),
        lags.iter().max().unwrap(),
        steady.await.unwrap()["delivered"]
    );
    let size = match stack {
        Stack::Embedded => "SELECT sum(pgsize) FROM dbstat WHERE name LIKE 'search_entries%'",
        Stack::Scaled => "SELECT pg_total_relation_size('search_entries') + pg_total_relation_size('search_pages')",
    };
    println!("The index takes {} bytes an event", deployment.number(size).await / deployment.rows("events").await);

    let (owner, latest) =
        (acme.owner().await, acme.get(&format!("/events?source_id={}", busy.id)).await["data"][0].take());
    let body = acme.get(&format!("/events/{}/body", text(&latest["id"]))).await["data"]["object"].take();
    let searches = [
        ("one old event", "ada@example.com".to_owned()),
        ("one new event", text(&body["ref_3"])),
        ("nothing", "cus_nobody".into()),
        ("one in 2,500", text(&body["customer_1"])),
        ("every event", "event".into()),
        ("every event, a rare status", "event&processing_status=dead".into()),
        ("every event, a rare type", "event&type=rare.type".into()),
        ("every event, a common source", format!("event&source_id={}&processing_status=completed", busy.id)),
        ("one in 2,500, a rare source", format!("{}&source_id={}", text(&body["customer_1"]), rare.id)),
        ("most events, a source with none", format!("1798761600&source_id={}", rare.id)),
    ];
    println!("| Matches | API p95 ms | Console p95 ms |\n|---|---|---|");
    for (name, query) in searches {
        let api = p95(async || drop(acme.get(&format!("/events?q={query}")).await)).await;
        let console =
            p95(async || assert_eq!(owner.get(&format!("/t/{}/search?q={query}", acme.id)).await.status, 200)).await;
        println!("| {name} | {api:.1} | {console:.1} |");
    }
    let today = jiff::Timestamp::now().strftime("%F");
    let statement = format!("/statement?source_id={}&from={today}&to={today}", busy.id);
    println!(
        "An event's page: {:.1} ms",
        p95(async || drop(owner.get(&format!("/t/{}/events/{}", acme.id, text(&latest["id"]))).await)).await
    );
    println!("A statement: {:.2?}", time_until(async || acme.get(&statement).await.is_object()).await);
    let missing: Vec<_> = (0..10_000).map(|n| format!("evt_none_{n}")).collect();
    let strewn: Vec<_> =
        (0..events.div_ceil(BURST) * 100).map(|n| format!("in_evt_dead_{}_{}", n / 100, n % 100)).collect();
    let mut common = BTreeSet::new();
    for event in acme.get(&format!("/events?source_id={}", busy.id)).await["data"].as_array().unwrap() {
        let body = acme.get(&format!("/events/{}/body", text(&event["id"]))).await;
        let members = body["data"]["object"].as_object().unwrap().iter();
        common.extend(members.filter(|(key, _)| key.starts_with("customer")).map(|(_, value)| text(value)));
    }
    let lists =
        [("unknown", missing, "missing"), ("rare", strewn, "received"), ("common", Vec::from_iter(common), "received")];
    for (kind, ids, outcome) in lists {
        let (began, request) = (Instant::now(), acme.request(Method::POST, "/lookups").body(ids.join("\n")));
        assert_eq!(request.send().await.unwrap().json::<Value>().await.unwrap()[outcome], ids.len());
        println!("A list of {} {kind} ids: {:.2?}", ids.len(), began.elapsed());
    }
    let export = async || {
        let mut response =
            acme.request(Method::GET, "/exports/events").timeout(Duration::from_secs(3600)).send().await.unwrap();
        while response.chunk().await.unwrap().is_some() {}
        true
    };
    println!("Exporting every event: {:.1?}", time_until(export).await);
    let erasure =
        format!("/bulk-actions/{}", text(&acme.post("/erasures", json!({"q": body["customer_1"]})).await["id"]));
    let took = time_until(async || acme.get(&erasure).await["status"] == "finished").await;
    println!("Erasing {} events: {took:.1?}", acme.get(&erasure).await["done"]);

    let kept = async || acme.get(&statement).await["purged"].as_f64().unwrap();
    acme.patch("/retention", json!({"log_seconds": 15})).await;
    for (name, arguments) in [("1,000 a second", "--events 20000 --rate 1000"), ("flat out", "--events 100000")] {
        let (before, began) = (kept().await, Instant::now());
        let report = load(arguments.into()).await.unwrap();
        println!(
            "Beside ingest {name}, {:.0} a second were purged: {}",
            (kept().await - before) / began.elapsed().as_secs_f64(),
            report["delivered"]
        );
    }
    println!("Peak MB: {}", gateway.peak_megabytes());
}

/// In milliseconds.
pub async fn p95(work: impl AsyncFn()) -> f64 {
    let mut times = Vec::new();
    for _ in 0..40 {
        let began = Instant::now();
        work().await;
        times.push(began.elapsed());
    }
    times.sort();
    times[37].as_secs_f64() * 1000.0
}
