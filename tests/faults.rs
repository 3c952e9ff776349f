//! Crashes, freezes and outages.

use std::{
    assert_matches,
    time::{Duration, Instant},
};

use sea_orm::{ConnectionTrait, TransactionTrait};
use serde_json::json;

use crate::{
    World, fault_suite,
    support::{senders::*, *},
    world, world_on,
};

on_both_stacks!(
    each_kind_of_fault_loses_nothing,
    kill_9_after_the_200_loses_nothing,
    what_cannot_be_stored_gets_503,
    sigterm_finishes_what_is_in_flight,
    a_frozen_worker_is_fenced,
    separate_roles_deliver_each_event_once,
);

async fn kill_9_after_the_200_loses_nothing(stack: Stack) {
    let (mut w, app) = (world(stack).await, App::start().await);
    app.hold(true);
    let ids = w.acme.pipe(&app, json!({"timeout_seconds": 60})).await.source.send_many("evt_", 200).await;
    app.wait_for(32).await;
    w.gateway.signal("KILL");
    w.gateway.exit().await;
    app.hold(false);

    w.gateway = w.deployment.start().await;
    let restarted = Instant::now();
    assert!(app.wait_for(33).await[32].at - restarted < Duration::from_secs(20));
    w.acme.settled().await;
    assert_eq!(app.webhook_ids(), ids.into_iter().collect());
    assert_eq!(app.count(), 232, "only those in flight at the crash are repeated");
}

async fn assert_unavailable(source: &Sender, base: &str) {
    let asked = Instant::now();
    let response = source.invoice("evt_refused").send().await.unwrap();
    assert!(asked.elapsed() < Duration::from_secs(5));
    assert_eq!((response.status().as_u16(), response.headers().contains_key("retry-after")), (503, true));
    assert_eq!(status(client().get(format!("{base}/healthz"))).await, 200);
    assert_eq!(status(client().get(format!("{base}/readyz"))).await, 503);
}

async fn what_cannot_be_stored_gets_503(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    let source = w.acme.pipe(&app, json!({})).await.source;
    let lock = w.deployment.database().await.begin().await.unwrap();
    let take = if stack == Stack::Scaled { "LOCK TABLE batches" } else { "UPDATE installation SET starts = starts" };
    lock.execute_unprepared(take).await.unwrap();
    assert_unavailable(&source, &w.gateway.url).await;

    lock.rollback().await.unwrap();
    w.acme.event_when(&source.send("evt_refused").await, "completed").await;
    assert_eq!(app.count(), 1);
}

async fn behind_a_proxy() -> (World, Proxy) {
    let (mut deployment, proxy) = (Deployment::new(Stack::Scaled).await, Proxy::to(postgres_port()).await);
    let url = deployment.env["DATABASE_URL"].replace(&format!(":{}/", postgres_port()), &format!(":{}/", proxy.port));
    deployment.env.insert("DATABASE_URL", url);
    (world_on(deployment).await, proxy)
}

#[tokio::test]
async fn connections_that_never_answer_again_are_replaced() {
    let ((w, proxy), app) = (behind_a_proxy().await, App::start().await);
    let source = w.acme.pipe(&app, json!({})).await.source;
    let read = || w.acme.call(reqwest::Method::GET, "/events", json!(null));
    // Load on every pool, so that each has connections to lose.
    tokio::join!(source.send_many("evt_before_", 300), futures_util::future::join_all((0..50).map(|_| read())));
    w.acme.settled().await;

    // This one is given up on in mid-transaction.
    let lock = w.deployment.database().await.begin().await.unwrap();
    lock.execute_unprepared("LOCK TABLE bodies").await.unwrap();
    assert_eq!(status(source.invoice("evt_after")).await, 503);
    proxy.set(Link::Forgotten);
    lock.rollback().await.unwrap();
    let is_whole = async || {
        let answers = tokio::join!(status(source.invoice("evt_after")), read());
        (answers.0 == 200 && answers.1.0 == 200 && proxy.forgotten_and_open() == 0).then_some(())
    };
    // A job that was in mid-step keeps its connection for a minute.
    eventually_within(Duration::from_secs(150), "it serves again, and has closed the old connections", is_whole).await;
    w.acme.settled().await;
    assert_eq!((app.count(), app.webhook_ids().len()), (301, 301));
}

#[tokio::test]
async fn a_connection_lost_on_its_way_back_to_the_pool_stops_no_delivery() {
    let ((mut w, proxy), app) = (behind_a_proxy().await, App::start().await);
    // Only a lane's read of its turns has this column, and each new lane begins with one.
    proxy.set(Link::AtPingAfter("AS sent_version"));
    w.acme.pipe(&app, json!({})).await.source.send_many("evt_before_", 1).await;
    eventually("the connection is lost", async || proxy.is_up().then_some(())).await;
    w.acme.pipe(&app, json!({})).await.source.send_many("evt_after_", 1).await;
    w.acme.settled().await;
    assert_eq!((app.count(), app.webhook_ids().len()), (2, 2));
    w.gateway.signal("TERM");
    assert!(w.gateway.exit().await.success());
}

#[tokio::test]
async fn a_database_outage_loses_and_repeats_nothing() {
    let ((w, proxy), app) = (behind_a_proxy().await, App::start().await);
    let source = w.acme.pipe(&app, json!({"timeout_seconds": 60})).await.source;

    for (round, link) in [Link::Cut, Link::Stalled].into_iter().enumerate() {
        // The app answers while the results cannot be recorded.
        let before = app.count();
        app.hold(true);
        source.send_many(&format!("evt_{round}_"), 50).await;
        app.wait_for(before + 32).await;
        proxy.set(link);
        app.hold(false);
        assert_unavailable(&source, &w.gateway.url).await;
        proxy.set(Link::Up);
        source.send_many("evt_after_", 1).await;
        let answers = async || (w.acme.call(reqwest::Method::GET, "/events", json!(null)).await.0 == 200).then_some(());
        eventually("the API is back", answers).await;
        w.acme.settled().await;
    }
    assert_eq!(app.count(), app.webhook_ids().len());
    assert_eq!(app.count(), w.acme.list("/events?processing_status=completed").await.len());
    assert!(app.count() >= 101);
}

async fn sigterm_finishes_what_is_in_flight(stack: Stack) {
    let (mut w, app) = (world(stack).await, App::start().await);
    app.hold(true);
    w.acme.pipe(&app, json!({"concurrency": 4})).await.source.send_many("evt_", 20).await;
    app.wait_for(4).await;
    w.gateway.signal("TERM");
    let refuses = async || tokio::net::TcpStream::connect(("127.0.0.1", w.deployment.port)).await.err();
    eventually("it stops listening", refuses).await;
    app.hold(false);
    assert!(w.gateway.exit().await.success());
    assert_eq!((app.count(), w.deployment.rows("attempts").await, w.deployment.rows("leases").await), (4, 4, 0));

    w.gateway = w.deployment.start().await;
    w.acme.settled().await;
    assert_eq!((app.count(), app.webhook_ids().len()), (20, 20));
}

async fn a_frozen_worker_is_fenced(stack: Stack) {
    let deployment = Deployment::new(stack).await;
    let _front = deployment.spawn(deployment.port, &["--roles", "ingest,web"]).ready().await;
    let (acme, app, frozen) =
        (deployment.tenant("Acme").await, App::answering(410).await, deployment.start_another("worker").await);
    app.hold(true);
    let ids = acme.pipe(&app, json!({"concurrency": 1, "timeout_seconds": 60})).await.source.send_many("evt_", 3).await;
    app.wait_for(1).await;
    // SQLite's one write lock would freeze with the process, so it is frozen while we hold that.
    let lock = deployment.database().await.begin().await.unwrap();
    lock.execute_unprepared("UPDATE installation SET starts = starts").await.unwrap();
    frozen.signal("STOP");
    lock.rollback().await.unwrap();
    app.answer(200);
    app.hold(false);

    let _successor = deployment.start_another("worker").await;
    acme.settled().await;
    frozen.signal("CONT");
    eventually("the old worker has a new identity", async || (deployment.rows("holders").await == 2).then_some(()))
        .await;
    for id in &ids {
        assert_eq!(acme.event_when(id, "completed").await["deliveries"][0]["attempts"].as_array().unwrap().len(), 1);
    }
    assert_eq!(app.count(), 4);
}

async fn separate_roles_deliver_each_event_once(stack: Stack) {
    let deployment = Deployment::new(stack).await;
    let _web = deployment.spawn(deployment.port, &["--roles", "web"]).ready().await;
    let ingest = deployment.start_another("ingest").await;
    let _workers = [deployment.start_another("worker").await, deployment.start_another("worker").await];
    let (acme, app) = (deployment.tenant("Acme").await, App::start().await);
    let source = acme.pipe(&app, json!({})).await.source;
    assert_eq!(status(source.invoice("evt_0")).await, 404);

    source.at(&ingest.url).send_many("evt_", 500).await;
    acme.settled().await;
    assert_eq!((app.count(), app.webhook_ids().len()), (500, 500));
}

#[tokio::test]
async fn redis_restarted_empty_under_load_loses_nothing() {
    let mut deployment = Deployment::new(Stack::Scaled).await;
    let _front = deployment.spawn(deployment.port, &["--roles", "ingest,web"]).ready().await;
    let _worker = deployment.start_another("worker").await;
    let (acme, app) = (deployment.tenant("Acme").await, App::start().await);
    let [busy, while_down, after] =
        [acme.pipe(&app, json!({})).await, acme.pipe(&app, json!({})).await, acme.pipe(&app, json!({})).await];

    let outage = async {
        app.wait_for(200).await;
        let port = deployment.redis.take().unwrap().port;
        acme.event_when(&while_down.source.send("evt_1").await, "completed").await;
        Redis::start(port).await
    };
    let (_, redis) = tokio::join!(busy.source.send_many("evt_", 3000), outage);
    let is_back =
        async || (!redis.ask::<Vec<String>>(&["KEYS", "hookledger:*:workers"]).await.is_empty()).then_some(());
    eventually("the worker registers again", is_back).await;
    after.source.send("evt_1").await;
    acme.settled().await;
    assert_eq!((app.count(), app.webhook_ids().len()), (3002, 3002));
}

#[tokio::test]
async fn jobs_pass_through_redis_and_are_cleared() {
    let (w, app) = (world(Stack::Scaled).await, App::start().await);
    let (redis, source) = (w.deployment.redis.as_ref().unwrap(), w.acme.pipe(&app, json!({})).await.source);
    let has_keys = async |pattern| !redis.ask::<Vec<String>>(&["KEYS", pattern]).await.is_empty();
    eventually("the worker registers", async || has_keys("*:workers").await.then_some(())).await;
    source.send_many("evt_", 100).await;
    eventually("a job is done", async || has_keys("*:done").await.then_some(())).await;
    eventually("it is cleared", async || (!has_keys("*:done").await && !has_keys("*:data").await).then_some(())).await;
    assert_eq!(app.count(), 100);
}

/// The fault suite's short run. `tests/fault-suite` is the long one.
async fn each_kind_of_fault_loses_nothing(stack: Stack) {
    let faults = if stack == Stack::Scaled { 13 } else { 4 };
    let report = fault_suite::run(fault_suite::Plan { stack, seed: 7, events: 2000, faults, per_second: 60.0 }).await;
    assert!(report.violations.is_empty() && report.faults.len() == faults, "{report:#?}");
    assert!(report.events >= 2000 && report.dead_letters < report.events / 100, "{report:#?}");
}

#[test]
fn the_checker_catches_each_broken_promise() {
    use fault_suite::checker::*;
    let start = Instant::now();
    let at = |seconds| start + Duration::from_secs(seconds);
    let sound = || Observed {
        sent: vec![Sent { id: "a".into(), first_at: at(10), acknowledged_as: vec!["ev_a".into()] }],
        seen: [(
            "a".into(),
            Seen { first_at: at(11), webhook_ids: vec!["ev_a".into()], successes: vec![at(11), at(25)] },
        )]
        .into(),
        logged: vec![Logged { id: "ev_a".into(), senders_id: "a".into(), is_completed: true }],
        dead: Default::default(),
        episodes: vec![Episode { name: "Kill".into(), began: at(12), ended: at(13), may_repeat: true }],
    };
    let another = |senders_id: &str| Logged { id: "ev_a".into(), senders_id: senders_id.into(), is_completed: true };
    type Break<'a> = &'a dyn Fn(&mut Observed);
    let breaks: [(&str, Break); 7] = [
        ("not in the log", &|run| run.logged.clear()),
        ("neither delivered", &|run| run.seen.clear()),
        ("exists twice", &|run| run.logged.push(another("a"))),
        ("forged", &|run| run.logged.push(another("b"))),
        ("two ids", &|run| run.sent[0].acknowledged_as.push("ev_b".into())),
        ("no fault to hide it", &|run| run.episodes[0].may_repeat = false),
        ("did not resume", &|run| run.seen.get_mut("a").unwrap().first_at = at(44)),
    ];
    assert!(check(&sound()).violations.is_empty());
    for (words, break_it) in breaks {
        let mut run = sound();
        break_it(&mut run);
        let found: Vec<_> = check(&run).violations.into_keys().collect();
        assert_matches!(found[..], [only] if only.contains(words), "{words}");
    }
}
