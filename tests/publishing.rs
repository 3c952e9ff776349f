//! A tenant's own webhooks, and the page that its consumers get.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    support::{senders::*, *},
    world,
};

on_both_stacks!(a_published_event_takes_the_same_way, a_link_opens_one_target_and_nothing_else);

async fn own_source(tenant: &Tenant) -> Sender {
    let source = tenant.post("/sources", json!({"name": "Shop", "provider": "published"})).await;
    assert!(source["url"].is_null() && source["is_verified"] == true);
    Sender::new(&json!({"id": source["id"], "url": format!("/sources/{}/events", text(&source["id"]))}), "")
}

async fn a_published_event_takes_the_same_way(stack: Stack) {
    let (w, app) = (world(stack).await, App::answering(500).await);
    let (source, developer) = (own_source(&w.acme).await, w.acme.as_role("developer").await);
    let pipe = w.acme.connect(&source, &app.url, json!({"retry_schedule": vec![1; 30]})).await;
    let publish = async |key: &str, body: &str| {
        let request =
            developer.request(Method::POST, &source.url).header("idempotency-key", key).header("x-private", "1");
        let response = request.body(body.to_owned()).send().await.unwrap();
        (response.status().as_u16(), response.json::<Value>().await.unwrap())
    };
    let body = r#"{"order":  18446744073709551617, "name": "\u00e9"}"#;
    let event = format!(r#"{{"type": " order.paid ", "body": {body}}}"#);
    let answers = futures_util::future::join_all((0..20).map(|_| publish("order-1", &event))).await;
    let id = text(&answers[0].1["id"]);
    assert!(answers.iter().all(|(status, answer)| *status == 202 && answer["id"] == id), "{answers:?}");
    assert_eq!(answers.iter().filter(|(_, answer)| answer["is_duplicate"] == false).count(), 1);

    app.wait_for(1).await;
    let rotated = w.acme.post(&format!("/targets/{}/rotate-secret", pipe.target), json!({})).await;
    app.answer(200);
    assert!(text(&w.acme.event_when(&id, "completed").await["summary"]).starts_with("Published"));
    let got = app.received().pop().unwrap();
    assert!(got.body == body && got.is_signed_with(&pipe.secret) && got.is_signed_with(&text(&rotated["secret"])));
    let headers = [
        "webhook-id",
        "content-type",
        "hookledger-event-type",
        "authorization",
        "x-private",
        "hookledger-idempotency-key",
    ];
    assert_eq!(headers.map(|name| got.header(name)), [&*id, "application/json", "order.paid", "", "", ""]);
    assert_eq!(w.acme.found("order-1", "").await, [id]);

    let xml = publish("xml", r#"{"type": "a", "content_type": "text/xml", "body": "<a b=\"1\"/>"}"#).await.1;
    w.acme.event_when(&text(&xml["id"]), "completed").await;
    let got = app.received().pop().unwrap();
    assert_eq!((got.header("content-type"), &got.body[..]), ("text/xml", &b"<a b=\"1\"/>"[..]));

    for (key, body, field) in [
        ("order-1", r#"{"type": "order.paid", "body": 2}"#, "idempotency_key"),
        ("a", r#"{"type": "a", "body": 1, "idempotency_key": "b"}"#, "idempotency_key"),
        ("a", r#"{"type": "a"}"#, "body"),
        ("a", r#"{"type": "a\nb", "body": 1}"#, "type"),
        ("a", r#"{"type": "a", "body": {}, "content_type": "text/plain"}"#, "body"),
        ("a", r#"{"type": "a", "body": 1, "payload": 1}"#, "payload"),
    ] {
        let (status, problem) = publish(key, body).await;
        assert_eq!((status, &problem["field"]), (422, &json!(field)), "{body}");
    }
    let padded = |size: usize| r#"{"type": "large", "body": 1}"#.to_owned() + &" ".repeat(size - 28);
    _ = developer.request(Method::POST, &source.url).body(padded((32 << 20) + 1)).send().await;
    let refused = async || w.acme.get(&format!("/sources/{}", source.id)).await["counts"]["refused"].take();
    eventually("the refusal is counted", async || (refused().await == 1).then_some(())).await;
    let largest = async || Some(publish("large", &padded(32 << 20)).await.0).filter(|status| *status != 503);
    assert_eq!(eventually("the answer is not 503", largest).await, 202);
    let elsewhere = format!("/sources/{}/events", w.acme.stripe().await.id);
    assert_eq!(w.acme.call(Method::POST, &elsewhere, json!({"type": "a", "body": 1})).await.0, 409);
    assert_eq!(w.acme.call(Method::POST, &format!("/sources/{}/replace-url", source.id), json!({})).await.0, 409);
    w.acme.delete(&format!("/api-keys/{}", text(&w.acme.list("/api-keys").await[0]["id"]))).await;
    assert_eq!(publish("a", &event).await.0, 401);
}

async fn a_link_opens_one_target_and_nothing_else(stack: Stack) {
    let (w, app, rival) = (world(stack).await, App::answering(410).await, App::start().await);
    let (source, stripe) = (own_source(&w.acme).await, w.acme.stripe().await);
    let (ours, theirs) = (
        w.acme.connect(&source, &app.url, json!({})).await,
        w.acme.connect(&source, &rival.url, json!({"name": "Rival"})).await,
    );
    w.acme.patch(&format!("/routes/{}", ours.route), json!({"event_types": ["*shared"]})).await;
    w.acme.post("/routes", json!({"source_id": stripe.id, "target_id": ours.target})).await;
    let publish = async |kind: &str| {
        text(&w.acme.post(&source.url, json!({"type": kind, "body": {"note": "<img src=x>"}})).await["id"])
    };
    let (shared, private, inbound) =
        (publish("<img src=x>shared").await, publish("private").await, stripe.send("evt_1").await);
    w.acme.settled().await;

    let links = format!("/targets/{}/links", ours.target);
    let (link, visitor) = (w.acme.post(&links, json!({"name": "Globex"})).await, Visitor::new(&w.gateway.url));
    let url = text(&link["url"]);
    for path in [url.clone(), format!("{url}/events/{shared}")] {
        let html = visitor.get(&path).await.html;
        assert!(html.contains(&shared) && html.contains("Dead") && html.contains("&#60;img src=x"), "{html}");
        for hidden in [&*private, &inbound, "Rival", &theirs.target, &rival.url, &ours.secret, "<img"] {
            assert!(!html.contains(hidden), "{hidden}");
        }
    }
    for event in [&private, &inbound] {
        assert_eq!(visitor.get(&format!("{url}/events/{event}")).await.status, 404);
        assert_eq!(visitor.post(&format!("{url}/events/{event}/replay"), &[]).await.status, 404);
    }
    assert_eq!(visitor.post_for_secret(&format!("{url}/reveal-secret"), &[]).await, ours.secret);
    let secret = visitor.post_for_secret(&format!("{url}/rotate-secret"), &[("overlap_seconds", "3600")]).await;
    app.answer(200);
    visitor.post(&format!("{url}/events/{shared}/replay"), &[]).await;
    w.acme.event_when(&shared, "completed").await;
    let replayed = app.received().pop().unwrap();
    assert!(replayed.is_signed_with(&secret) && replayed.is_signed_with(&ours.secret) && rival.count() == 2);
    assert!(text(&w.acme.list("/audit-log").await[0]["actor"]).starts_with("Globex (lnk_"));

    for _ in 0..9 {
        w.acme.post(&links, json!({"name": "More"})).await;
    }
    assert_eq!(w.acme.call(Method::POST, &links, json!({"name": "More"})).await.0, 409);
    w.acme.delete(&format!("{links}/{}", text(&link["id"]))).await;
    assert_eq!(
        (visitor.get(&url).await.status, visitor.post(&format!("{url}/reveal-secret"), &[]).await.status),
        (404, 404)
    );
}
