//! What a sender is told, and what the log then holds.

use std::collections::HashSet;

use data_encoding::{BASE64, HEXLOWER};
use futures_util::future::join_all;
use sea_orm::ConnectionTrait;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    support::{senders::*, *},
    world,
};

on_both_stacks!(
    a_hundred_concurrent_copies_make_one_delivery,
    events_in_reversed_order_are_both_kept,
    the_key_is_source_account_and_id,
    a_bad_signature_creates_nothing_and_claims_no_key,
    a_source_without_a_secret_rejects_and_keeps,
    any_live_secret_verifies_until_it_is_retired,
    a_change_holds_at_once_in_another_process,
    each_first_provider_is_received,
    any_verified_bytes_are_delivered_untouched,
    unknown_urls_and_oversized_bodies_create_nothing,
    everything_that_arrived_is_accounted_for,
    one_bad_row_does_not_fail_its_neighbours,
);

async fn a_hundred_concurrent_copies_make_one_delivery(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    let pipe = w.acme.pipe(&app, json!({})).await;
    let second = w.deployment.start_another("ingest").await;
    let senders = [pipe.source.clone(), pipe.source.at(&second.url)];

    let ids: HashSet<_> = join_all((0..100).map(|n| senders[n % 2].send("evt_1"))).await.into_iter().collect();
    assert_eq!(ids.len(), 1);
    let event = w.acme.event_when(ids.iter().next().unwrap(), "completed").await;
    assert_eq!((event["deliveries"].as_array().unwrap().len(), app.count()), (1, 1));
    let duplicates = w.acme.list("/receipts?receipt_status=duplicate").await;
    assert_eq!(duplicates.len(), 99);
    assert!(duplicates.iter().all(|receipt| receipt["event_id"] == event["id"]));
    assert_eq!(w.acme.list("/receipts?receipt_status=accepted").await.len(), 1);
}

async fn events_in_reversed_order_are_both_kept(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    let pipe = w.acme.pipe(&app, json!({})).await;
    for (id, created, status) in [("evt_2", 200, "canceled"), ("evt_1", 100, "active")] {
        let event = json!({"id": id, "type": "subscription.updated", "created": created, "data": {"object": {"id": "sub_1", "status": status}}});
        w.acme.event_when(&accepted(pipe.source.event(&event)).await, "completed").await;
    }
    let statuses: Vec<_> =
        app.received().iter().map(|request| text(&request.json()["data"]["object"]["status"])).collect();
    assert_eq!(statuses, ["canceled", "active"]);
}

async fn the_key_is_source_account_and_id(stack: Stack) {
    let w = world(stack).await;
    let (first, second) = (w.acme.stripe().await, w.acme.stripe().await);
    let requests = [
        first.event(&json!({"id": "evt_1"})),
        second.event(&json!({"id": "evt_1"})),
        first.event(&json!({"id": "evt_1", "account": "acct_a"})),
        first.event(&json!({"id": "evt_1", "account": "acct_b"})),
        first.event(&json!({"id": "EVT_1"})),
        first.event(&json!({"id": 9_007_199_254_740_992_u64})),
        first.event(&json!({"id": 9_007_199_254_740_993_u64})),
        first.event(&json!({"no": "id"})),
        first.event(&json!({"no": "id"})),
    ];
    let ids = join_all(requests.map(accepted)).await;
    assert_eq!(ids.iter().collect::<HashSet<_>>().len(), 9);
    assert_eq!(accepted(first.event(&json!({"id": "evt_1", "account": "acct_a", "changed": true}))).await, ids[2]);
}

async fn a_bad_signature_creates_nothing_and_claims_no_key(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    let source = w.acme.pipe(&app, json!({})).await.source;
    let body = stripe_event("evt_1", "invoice.paid").to_string();
    let with = |signature: String| source.post().header("stripe-signature", signature).body(body.clone());
    let cases = [
        (source.with_secret("whsec_wrong").signed(body.clone()), "No secret of this source matches"),
        (source.signed(body.clone()).body(body.replace("paid", "void")), "No secret of this source matches"),
        (source.post().body(body.clone()), "no stripe-signature header"),
        (with("nonsense".into()), "malformed"),
        (with(stripe_signature(&source.secret, now() - 3600, body.as_bytes())), "old; the limit is 5 minutes"),
    ];
    for (request, reason) in cases {
        assert_eq!(status(request).await, 401);
        let receipt = &w.acme.list("/receipts").await[0];
        assert_eq!((&receipt["receipt_status"], &receipt["event_id"]), (&json!("rejected"), &json!(null)));
        assert!(text(&receipt["reason"]).contains(reason), "{receipt}");
    }
    for table in ["events", "deliveries", "turns", "dedupe_keys"] {
        assert_eq!(w.deployment.rows(table).await, 0, "{table}");
    }
    w.acme.event_when(&source.send("evt_1").await, "completed").await;
    assert_eq!(app.count(), 1);
}

async fn a_source_without_a_secret_rejects_and_keeps(stack: Stack) {
    let w = world(stack).await;
    let source = Sender::new(&w.acme.post("/sources", json!({"name": "New", "provider": "stripe"})).await, "");
    assert_eq!(status(source.invoice("evt_1")).await, 401);
    assert_eq!(w.acme.list("/receipts").await[0]["reason"], "The source has no secret yet.");
    assert_eq!(w.deployment.rows("bodies").await, 1);
}

async fn any_live_secret_verifies_until_it_is_retired(stack: Stack) {
    let w = world(stack).await;
    let old = w.acme.stripe().await;
    let (new, secrets) = (old.with_secret("whsec_new"), format!("/sources/{}/secrets", old.id));
    w.acme.post(&secrets, json!({"secret": " whsec_new\r\n"})).await;
    assert_eq!((status(old.invoice("a")).await, status(new.invoice("b")).await), (200, 200));
    w.acme.delete(&format!("{secrets}/{}", text(&w.acme.list(&secrets).await[1]["id"]))).await;
    assert_eq!((status(old.invoice("c")).await, status(new.invoice("d")).await), (401, 200));
}

async fn a_change_holds_at_once_in_another_process(stack: Stack) {
    let w = world(stack).await;
    let other = w.deployment.start_another("ingest").await;
    let source = w.acme.stripe().await.at(&other.url);
    source.send("evt_1").await;
    w.acme.post(&format!("/sources/{}/secrets", source.id), json!({"secret": "whsec_new"})).await;
    source.with_secret("whsec_new").send("evt_2").await;
    w.acme.delete(&format!("/sources/{}", source.id)).await;
    eventually("the URL is gone", async || (status(source.invoice("evt_3")).await == 404).then_some(())).await;
}

async fn each_first_provider_is_received(stack: Stack) {
    let (w, body, time) = (world(stack).await, r#"{"type":"user.created"}"#, now().to_string());
    let mac = hmac_sha256(b"shared secret", &[body.as_bytes()]);
    let whsec = format!("whsec_{}", BASE64.encode(b"twenty-four bytes of key"));
    let cases = [
        (
            "github",
            "shared secret",
            "push",
            [
                ("x-hub-signature-256", format!("sha256={}", HEXLOWER.encode(&mac))),
                ("x-github-delivery", "id-1".into()),
                ("x-github-event", "push".into()),
            ],
        ),
        (
            "shopify",
            "shared secret",
            "orders/paid",
            [
                ("x-shopify-hmac-sha256", BASE64.encode(&mac)),
                ("x-shopify-webhook-id", "id-1".into()),
                ("x-shopify-topic", "orders/paid".into()),
            ],
        ),
        (
            "standard-webhooks",
            &whsec,
            "user.created",
            [
                ("webhook-signature", standard_signature(&whsec, "id-1", &time, body.as_bytes())),
                ("webhook-id", "id-1".into()),
                ("webhook-timestamp", time.clone()),
            ],
        ),
    ];
    for (provider, secret, kind, headers) in cases {
        let request = w.acme.source(provider, secret).await.post().body(body);
        let id =
            accepted(headers.into_iter().fold(request, |request, (name, value)| request.header(name, value))).await;
        let event = w.acme.event_when(&id, "ignored").await;
        assert_eq!((&event["provider_event_id"], &event["type"]), (&json!("id-1"), &json!(kind)), "{provider}");
    }
}

async fn any_verified_bytes_are_delivered_untouched(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    let source = w.acme.pipe(&app, json!({})).await.source;
    let mut random = fastrand::Rng::with_seed(1);
    let bodies: [(&str, Vec<u8>); 9] = [
        ("application/json", b"".into()),
        ("text/plain; charset=iso-8859-1", b"caf\xe9\r\n".into()),
        ("application/json", br#"{"id":"a\u0000b\ud800","type":"x\u0000\r\nevil: 1 \u00e9"}"#.into()),
        ("application/json", format!(r#"{{"id":"{}"}}"#, "long".repeat(2000)).into()),
        (
            "application/json",
            format!(r#"{{"data":{}{},"id":"deep"}}"#, "[".repeat(100_000), "]".repeat(100_000)).into(),
        ),
        ("application/x-www-form-urlencoded", b"a=1&a=2&b=%ff".into()),
        (
            "multipart/form-data; boundary=x",
            b"--x\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n1\r\n--x--\r\n".into(),
        ),
        ("application/xml", b"<?xml version=\"1.0\"?><order id=\"1\"/>".into()),
        ("application/octet-stream", std::iter::repeat_with(|| random.u8(..)).take(25_000_000).collect()),
    ];
    for (content_type, body) in bodies {
        let id = accepted_when_able(source.signed(body.clone()).header("content-type", content_type)).await;
        w.acme.event_when(&id, "completed").await;
        let received = app.received().pop().unwrap();
        assert!(received.body == body, "{content_type}");
        assert_eq!((received.header("content-type"), received.header("evil")), (content_type, ""));
        assert_eq!(received.header("content-length"), body.len().to_string());
        let stored = w.acme.request(reqwest::Method::GET, &format!("/events/{id}/body")).send().await.unwrap();
        assert!(stored.bytes().await.unwrap() == body, "{content_type}");
    }
}

async fn unknown_urls_and_oversized_bodies_create_nothing(stack: Stack) {
    let w = world(stack).await;
    let (source, other) = (w.acme.stripe().await, w.deployment.tenant("Other").await);
    for url in
        [format!("{}x", source.url), source.url.replace(&w.acme.id, &other.id), format!("{}/in/no/such", w.gateway.url)]
    {
        assert_eq!(status(client().post(url).body("{}")).await, 404);
    }

    let path = source.url.strip_prefix(&w.gateway.url).unwrap();
    let too_large = (32 << 20) + 1;
    let chunked = format!("transfer-encoding: chunked\r\n\r\n{too_large:x}\r\n{}", "a".repeat(too_large));
    for rest in [format!("content-length: {too_large}\r\n\r\n"), chunked] {
        let mut socket = tokio::net::TcpStream::connect(("127.0.0.1", w.deployment.port)).await.unwrap();
        socket.write_all(format!("POST {path} HTTP/1.1\r\nhost: x\r\n{rest}").as_bytes()).await.unwrap();
        let mut answer = [0; 12];
        socket.read_exact(&mut answer).await.unwrap();
        assert_eq!(&answer, b"HTTP/1.1 413");
    }
    assert_eq!(w.deployment.rows("receipts").await, 0);
    let counted =
        async || (w.acme.get(&format!("/sources/{}", source.id)).await["counts"]["refused"] == 2).then_some(());
    eventually("the refusals are counted", counted).await;
    accepted_when_able(source.signed(vec![b'a'; 32 << 20])).await;
}

async fn everything_that_arrived_is_accounted_for(stack: Stack) {
    let w = world(stack).await;
    let source = w.acme.stripe().await;
    let nearly_full = "UPDATE sources SET kept_requests = 9998";
    w.deployment.database().await.execute_unprepared(nearly_full).await.unwrap();
    let unknown_type = accepted(source.event(&stripe_event("evt_1", "never.seen.before"))).await;
    for id in ["evt_1", "evt_1", "evt_2"] {
        source.send(id).await;
    }
    for _ in 0..5 {
        assert_eq!(status(source.with_secret("whsec_wrong").invoice("evt_3")).await, 401);
    }

    let expected = json!({"received": 9, "accepted": 2, "duplicate": 2, "rejected": 5, "handshake": 0, "rejected_not_kept": 3, "refused": 0});
    let path = format!("/sources/{}", source.id);
    eventually("the counts add up", async || (w.acme.get(&path).await["counts"] == expected).then_some(())).await;
    w.acme.delete(&path).await;
    assert_eq!(w.acme.list(&format!("/receipts?source_id={}", source.id)).await.len(), 6);
    assert_eq!(w.acme.event_when(&unknown_type, "ignored").await["type"], "never.seen.before");
}

async fn one_bad_row_does_not_fail_its_neighbours(stack: Stack) {
    let w = world(stack).await;
    let source = w.acme.stripe().await;
    let refuse = match stack {
        Stack::Embedded => {
            "CREATE TRIGGER refuse BEFORE INSERT ON events WHEN new.provider_event_id = 'evt_25' BEGIN SELECT RAISE(ABORT, 'no'); END"
        }
        Stack::Scaled => "ALTER TABLE events ADD CHECK (provider_event_id <> 'evt_25')",
    };
    w.deployment.database().await.execute_unprepared(refuse).await.unwrap();
    let statuses = join_all((0..50).map(|n| status(source.invoice(&format!("evt_{n}"))))).await;
    assert_eq!(statuses, (0..50).map(|n| if n == 25 { 503 } else { 200 }).collect::<Vec<_>>());
    assert_eq!((w.deployment.rows("events").await, w.deployment.rows("dedupe_keys").await), (49, 49));
}
