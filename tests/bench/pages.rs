//! Times the console's pages with a million events in the tenant, at rest and while ingest runs flat out. Then
//! replays them all: `tests/benchmark pages`.

use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::{
    pipe_to_sink, pump,
    search::{p95, time_until},
    support::{senders::*, *},
};

pub async fn run(stack: Stack, sink: u16) {
    let deployment = Deployment::new(stack).await;
    let gateway = deployment.start().await;
    let (acme, failing) = (deployment.tenant("Acme").await, App::answering(410).await);

    // The rare things are the oldest, so a filter that scans would have to pass everything else.
    let (rare, unrouted) = (acme.pipe(&failing, json!({})).await, acme.stripe().await);
    let event = accepted(rare.source.event(&stripe_event("evt_rare", "rare.type"))).await;
    let members: Vec<_> = (0..500_000).map(|n| json!({"line": n, "text": "a line of a large invoice"})).collect();
    let large = accepted(unrouted.event(&json!({"id": "evt_large", "lines": members}))).await;
    tokio::join!(rare.source.send_many("evt_dead_", 20_000), unrouted.send_many("evt_ignored_", 20_000));
    rare.source.send("evt_rare").await;
    status(rare.source.with_secret("whsec_wrong").invoice("evt_rejected")).await;
    acme.settled().await;
    let mut busy = Vec::new();
    for _ in 0..4 {
        busy.push(pipe_to_sink(&acme, sink).await);
    }
    let urls: Vec<_> = busy.iter().map(|pipe| pipe.source.url.clone()).collect();
    pump(&urls, sink, "--events 960000").await;
    acme.settled().await;

    let (owner, source, now) =
        (acme.owner().await, &busy[0].source.id, jiff::Timestamp::now() - std::time::Duration::from_secs(30));
    let pages = [
        String::new(),
        "?period=month".into(),
        "/log".into(),
        "/log?receipt_status=duplicate".into(),
        "/log?receipt_status=rejected".into(),
        "/log?processing_status=completed".into(),
        "/log?processing_status=dead".into(),
        "/log?processing_status=retrying".into(),
        "/log?type=rare.type".into(),
        "/log?type=invoice.paid&processing_status=ignored".into(),
        format!("/log?source_id={source}&type=rare.type"),
        format!("/log?source_id={}&type=invoice.paid", rare.source.id),
        format!("/log?until={now}"),
        "/search?q=evt_rare".into(),
        format!("/events/{event}"),
        format!("/events/{large}"),
        "/sources".into(),
        format!("/sources/{source}"),
        "/targets".into(),
        format!("/targets/{}", rare.target),
        format!("/routes/{}", busy[0].route),
        "/dead-letters".into(),
        format!("/dead-letters?target_id={}&cause=http_410", rare.target),
        "/bulk-actions/new?action=replay&of=dead_letters".into(),
        "/bulk-actions/new?action=replay&of=events&scope=all".into(),
        "/settings/audit-log".into(),
        "/alerts".into(),
        format!("/sources/{source}/reconciliation"),
    ];
    let time = async |page: &String| {
        let path = format!("/t/{}{page}", acme.id);
        p95(async || assert_eq!(owner.get(&path).await.status, 200, "{page}")).await
    };
    let time_all = async || stream::iter(&pages).then(time).collect::<Vec<_>>().await;
    let at_rest = time_all().await;
    let under_load = tokio::select! {
        times = time_all() => times,
        report = pump(&urls, sink, "--events 5000000") => panic!("the load ended first: {report}"),
    };
    println!("\n| Page, {stack:?} | p95 ms | Beside ingest |\n|---|---|---|");
    for (page, (at_rest, under_load)) in pages.iter().zip(at_rest.iter().zip(under_load)) {
        println!("| `{page}` | {at_rest:.1} | {under_load:.1} |");
    }

    let app = axum::Router::new().fallback(async |_: bytes::Bytes| ());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    for pipe in &busy {
        acme.patch(
            &format!("/targets/{}", pipe.target),
            json!({"url": format!("http://{}/", listener.local_addr().unwrap())}),
        )
        .await;
    }
    tokio::spawn(async { axum::serve(listener, app).await });
    let all = json!({"action": "replay", "events": {"processing_status": "completed"}, "include_completed": true, "per_second": 10_000});
    let action = format!("/bulk-actions/{}", text(&acme.post("/bulk-actions", all).await["id"]));
    let is_done = async || {
        acme.get(&action).await["status"] == "finished"
            && acme.get("/events?limit=1&processing_status=pending").await["data"] == json!([])
    };
    let took = time_until(is_done).await;
    println!(
        "Replaying {} events took {took:.0?}. Peak MB: {}",
        acme.get(&action).await["done"],
        gateway.peak_megabytes()
    );
}
