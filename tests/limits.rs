//! The limits in `docs/limits.md`: each is tried at its edge, and just past it.

use std::path::Path;

use hookledger::{providers::Reading, request::Request, search::terms};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    support::{senders::*, *},
    world, world_on,
};

on_both_stacks!(settings_have_limits, counts_have_limits, what_is_kept_has_limits);

#[test]
fn each_limit_and_each_threat_names_a_test() {
    let files = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests")).unwrap();
    let tests: String = files.filter_map(|file| std::fs::read_to_string(file.unwrap().path()).ok()).collect();
    for page in [include_str!("../docs/limits.md"), include_str!("../docs/security.md")] {
        for row in page.lines().filter(|line| line.starts_with('|')).skip(2) {
            let names = row.trim_end_matches(" |").rsplit("| ").next().unwrap();
            assert!(names.split(", ").all(|name| tests.contains(&format!("fn {}(", name.trim_matches('`')))), "{row}");
        }
    }
}

async fn settings_have_limits(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    let pipe = w.acme.pipe(&app, json!({})).await;
    let [source, target, route] = [("sources", &pipe.source.id), ("targets", &pipe.target), ("routes", &pipe.route)]
        .map(|(list, id)| format!("PATCH /{list}/{id}"));
    let (x, day) = (|n: usize| "x".repeat(n), 86_400);
    let headers = |n: usize, size: usize| json!({"headers": (0..n).map(|n| (format!("x-{n}"), json!(x(size)))).collect::<Value>()});
    let pem = Authority::new().pem().trim().to_owned();
    type OfSize<'a> = Box<dyn Fn(usize) -> Value + 'a>;
    let cases: Vec<(String, usize, OfSize)> = vec![
        (source.clone(), 100, Box::new(|n| json!({"name": x(n)}))),
        (source.clone(), 35 * day, Box::new(|n| json!({"options": {"tolerance_seconds": n}}))),
        (source.clone(), 500, Box::new(|n| json!({"options": {"allowed_senders": vec!["127.0.0.1"; n]}}))),
        (format!("POST /sources/{}/secrets", pipe.source.id), 8192, Box::new(|n| json!({"secret": x(n)}))),
        (
            format!("POST /sources/{}/replace-url", pipe.source.id),
            30 * day,
            Box::new(|n| json!({"overlap_seconds": n})),
        ),
        (target.clone(), 2048, Box::new(|n| json!({"url": app.url.clone() + &x(n - app.url.len())}))),
        (target.clone(), 60, Box::new(|n| json!({"timeout_seconds": n}))),
        (target.clone(), 512, Box::new(|n| json!({"concurrency": n}))),
        (target.clone(), 100, Box::new(|n| json!({"retry_schedule": vec![1; n]}))),
        (target.clone(), 30 * day, Box::new(|n| json!({"retry_schedule": [n]}))),
        (target.clone(), 30 * day, Box::new(|n| json!({"report_within_seconds": n}))),
        (target.clone(), 100_000, Box::new(|n| json!({"rate_per_second": n}))),
        (target.clone(), 10, Box::new(|n| json!({"rate_per_second": 1.0 / n as f64}))),
        (target.clone(), 20, Box::new(|n| headers(n, 1))),
        (target.clone(), 4096, Box::new(|n| headers(1, n))),
        (route.clone(), 500, Box::new(|n| json!({"event_types": vec!["a.*"; n]}))),
        (route.clone(), 200, Box::new(|n| json!({"filter": vec!["a = 1"; n]}))),
        (route.clone(), 1000, Box::new(|n| json!({"filter": [format!("a = {}", x(n - 4))]}))),
        (route.clone(), 100, Box::new(|n| json!({"filter": [format!("a in {}", vec!["1"; n].join(","))]}))),
        (route.clone(), 300, Box::new(|n| json!({"hold_seconds": n}))),
        (
            route.clone(),
            35 * day,
            Box::new(|n| json!({"operation": {"key": "id", "event_types": ["a"], "window_seconds": n}})),
        ),
        ("POST /bulk-actions".into(), 10_000, Box::new(|n| json!({"action": "replay", "events": {}, "per_second": n}))),
        (
            "POST /bulk-actions".into(),
            500,
            Box::new(|n| json!({"action": "dismiss", "dead_letters": {}, "note": x(n)})),
        ),
        ("PATCH /retention".into(), 3650 * day, Box::new(|n| json!({"log_seconds": n}))),
        ("PATCH /retention".into(), 0, Box::new(|n| json!({"log_seconds": 15 - n}))),
        ("PATCH /alert-rules".into(), 6 * 3600, Box::new(|n| json!({"window_seconds": n}))),
        ("PATCH /alert-rules".into(), day, Box::new(|n| json!({"silence_seconds": n}))),
        ("PATCH /alert-rules".into(), 7 * day, Box::new(|n| json!({"oldest_unprocessed_seconds": n}))),
        ("PATCH /alert-rules".into(), 1_000_000, Box::new(|n| json!({"rejections": n}))),
        (source.clone(), 200, Box::new(|n| json!({"options": {"id_path": x(n)}}))),
        (source.clone(), 4096, Box::new(|n| json!({"options": {"reply": {"status": 200, "body": x(n)}}}))),
        (route.clone(), 255, Box::new(|n| json!({"event_types": [x(n)]}))),
        (target.clone(), 32 << 10, Box::new(|n| json!({"ca_certificate": format!("{}\n{pem}", x(n - pem.len() - 1))}))),
        (
            "POST /bulk-actions/preview".into(),
            250,
            Box::new(|n| json!({"action": "replay", "dead_letters": {"ids": vec![hookledger::ids::DeliveryId(1); n]}})),
        ),
    ];
    for (call, most, body) in cases {
        let (method, path) = call.split_once(' ').unwrap();
        let (at, past) = (
            w.acme.call(method.parse().unwrap(), path, body(most)).await,
            w.acme.call(method.parse().unwrap(), path, body(most + 1)).await,
        );
        assert!(
            at.0 < 300 && past.0 == 422,
            "{call} with {:.100}: {:?}, then {past:?}",
            body(most).to_string(),
            at.1["detail"]
        );
    }
    // With no sender to ask, a plan that is in range gets as far as its key.
    for (field, at, past) in
        [("every_seconds", 60, 59), ("every_seconds", day, day + 1), ("grace_seconds", day, day + 1)]
    {
        for (seconds, at_fault) in [(at, "key"), (past, field)] {
            let path = format!("/sources/{}/reconciliation", pipe.source.id);
            assert_eq!(
                w.acme.call(Method::PATCH, &path, json!({"key": "no", field: seconds})).await.1["field"],
                at_fault
            );
        }
    }
    let statement = |to: &str| format!("/statement?source_id={}&from=2027-01-01&to={to}", pipe.source.id);
    let queries = [
        ["/events?limit=250".into(), "/events?limit=251".into()],
        [1000, 1001].map(|n| format!("/search?q={}", x(n))),
        ["2028-02-04", "2028-02-05"].map(statement),
    ];
    for [at, past] in queries {
        assert_eq!(
            (w.acme.call(Method::GET, &at, Value::Null).await.0, w.acme.call(Method::GET, &past, Value::Null).await.0),
            (200, 422),
            "{at}"
        );
    }
}

async fn counts_have_limits(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    let pipe = w.acme.pipe(&app, json!({"paused": true})).await;
    // Copies of the first row, with ids from 1, stand in for all but the last that there is room for.
    let fill = async |table: &str, copies: usize, columns: &str| {
        let numbers = format!("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {copies})");
        w.deployment.execute(&format!("{numbers} INSERT INTO {table} SELECT {columns} FROM n, (SELECT * FROM {table} ORDER BY id DESC LIMIT 1) AS t")).await;
        w.acme.patch("/tenant", json!({"name": "Acme"})).await;
    };
    let takes = async |more: usize, path: &str, body: &dyn Fn(usize) -> Value| {
        for n in 0..more {
            w.acme.post(path, body(n)).await;
        }
        let (status, problem) = w.acme.call(Method::POST, path, body(more)).await;
        assert!([409, 422].contains(&status), "{path}: {status} {problem}");
    };
    fill("sources", 998, "i, tenant_id, name, provider, options, 0, 0, created_at, NULL").await;
    takes(1, "/sources", &|_| json!({"name": "A", "provider": "stripe"})).await;
    fill("targets", 1998, "i, tenant_id, name, url, policy, NULL, created_at, NULL").await;
    takes(1, "/targets", &|_| json!({"name": "A", "url": app.url})).await;
    fill("routes", 9998, "i, tenant_id, 1 + i % 100, 1 + i / 100, rules, NULL, created_at, NULL").await;
    let target = |n: usize| hookledger::ids::TargetId(n as i64 + 1);
    takes(1, "/routes", &|n| json!({"source_id": pipe.source.id, "target_id": target(n)})).await;
    w.deployment.execute("DELETE FROM routes WHERE id < 10000").await;
    for (table, path) in [("invitations", "/invitations"), ("api_keys", "/api-keys")] {
        let hash = if stack == Stack::Scaled { "int8send(CAST(i AS BIGINT))" } else { "CAST(i AS BLOB)" };
        match table {
            "invitations" => {
                fill(table, 998, &format!("i, tenant_id, i || email, role, {hash}, created_at, expires_at")).await
            }
            _ => fill(table, 98, &format!("i, tenant_id, name, role, {hash}, last_four, created_at, NULL")).await,
        }
        let (field, role) = (if table == "invitations" { "email" } else { "name" }, "viewer");
        takes(1, path, &|n| json!({field: format!("{n}@example.com"), "role": role})).await;
    }
    takes(19, "/channels", &|_| json!({"kind": "slack", "address": app.url})).await;
    takes(9, &format!("/sources/{}/secrets", pipe.source.id), &|n| json!({"secret": format!("whsec_{n}")})).await;
    takes(9, &format!("/sources/{}/replace-url", pipe.source.id), &|_| json!({})).await;
    takes(9, &format!("/targets/{}/rotate-secret", pipe.target), &|_| json!({})).await;
    pipe.source.send_many("evt_", 200).await;
    takes(
        20,
        "/bulk-actions",
        &|_| json!({"action": "replay", "events": {"source_id": pipe.source.id}, "per_second": 1}),
    )
    .await;
}

async fn what_is_kept_has_limits(stack: Stack) {
    let w = world(stack).await;
    let (source, long) = (w.acme.stripe().await, |n: usize, end: &str| "x".repeat(n) + end);
    let event = |end: &str| json!({"id": long(16 << 10, end), "type": long(300, ""), "account": long(300, ""), "data": {"object": {"id": long(300, "")}}});
    let (first, second) = (accepted(source.event(&event("a"))).await, accepted(source.event(&event("b"))).await);
    let kept = w.acme.get(&format!("/events/{first}")).await;
    assert!(
        first != second
            && ["provider_event_id", "type", "account", "resource"].map(|field| text(&kept[field]).len())
                == [16 << 10, 255, 255, 255]
    );

    let values: Vec<_> = (0..500_000).map(|n| format!("v{n}")).collect();
    let many =
        accepted_when_able(source.event(&json!({"edge": long(255, "a"), "past": long(256, "b"), "values": values})))
            .await;
    status(source.with_secret("whsec_wrong").event(&json!(["early", " ".repeat(256 << 10), "late"]))).await;
    w.acme.indexed().await;
    for (query, is_found) in
        [(long(255, "a"), true), (long(256, "b"), false), ("v199990".into(), true), ("v499999".into(), false)]
    {
        assert_eq!(w.acme.found(&query, "").await.contains(&many), is_found, "{query}");
    }
    assert_eq!((w.acme.list("/receipts?q=early").await.len(), w.acme.list("/receipts?q=late").await.len()), (1, 0));

    w.acme.connect(&source, &App::start().await.url, json!({"paused": true})).await;
    for (size, expected) in [(1 << 20, 200), ((1 << 20) + 1, 409)] {
        let event = accepted(source.event(&json!(long(size - 2, "")))).await;
        assert_eq!(w.acme.call(Method::GET, &format!("/events/{event}/curl"), Value::Null).await.0, expected);
    }
    let masked = w.acme.as_role("viewer").await.request(Method::GET, &format!("/events/{many}/body"));
    let masked = masked.send().await.unwrap().text().await.unwrap();
    assert!((1 << 20..=4 << 20).contains(&masked.len()) && !masked.trim_end().ends_with('}'));
}

#[test]
fn reading_has_limits() {
    let holds = |condition: &str, request: &Request| {
        let condition: hookledger::setup::filter::Condition = condition.parse().unwrap();
        condition.holds(&Reading::new(request, &condition.place.body_paths().collect()))
    };
    let numbers = Request { body: json!({"n": Vec::from_iter(1..=50_001)}).to_string().into(), ..Request::default() };
    assert_eq!((holds("n.* = 50000", &numbers), holds("n.* = 50001", &numbers)), (true, false));

    let part = |n| format!("--b\r\ncontent-disposition: form-data; name=\"p{n}\"\r\n\r\n1\r\n");
    let body = ((1..=10_001).map(part).collect::<String>() + "--b--").into();
    let headers = [("content-type", "multipart/form-data; boundary=b")].into_iter().collect();
    let parts = Request { headers, body, ..Request::default() };
    assert_eq!((holds("p10000 exists", &parts), holds("p10001 exists", &parts)), (true, false));

    // Each value's path, however deep it lies.
    let deepest = |body: String| {
        let (request, mut longest) = (Request { body: body.into(), ..Request::default() }, None);
        terms::in_request(&request, &mut |found| {
            longest = longest.max((found.text == "a b").then_some(found.path.len()))
        });
        longest
    };
    let embedded = |levels| (0..levels).fold(json!({"k": "a b"}), |inner, _| json!([inner.to_string()])).to_string();
    assert_eq!([embedded(3), embedded(4), "[".repeat(100_000) + r#""a b""#].map(deepest), [Some(4), None, Some(128)]);
}

#[test]
fn verifying_has_limits() {
    let vector = |name: &str| vectors().into_iter().find(|vector| vector.name == format!("{name}/valid")).unwrap();
    let (adyen, twilio, public) = (vector("adyen"), vector("twilio"), vector("standard-webhooks-v2a"));
    for past in [0, 1] {
        let mut items: Value = serde_json::from_slice(&adyen.request().body).unwrap();
        items["notificationItems"] = vec![items["notificationItems"][0].take(); 100 + past].into();
        let items = Request { body: items.to_string().into(), ..adyen.request() };

        let mut fields = Request { body: vec!["a=1"; 10_000 + past].join("&").into(), ..twilio.request() };
        let secrets = [twilio.provider().secret(&twilio.secret.as_str().into())];
        twilio.provider().sign(&mut fields, &secrets, 0, None, hookledger::time::Time::now());

        let (mut signatures, wrong) = (public.request(), format!("v2a,{}== ", "A".repeat(86)).repeat(3 + past));
        let all = [wrong.as_bytes(), signatures.headers.get("webhook-signature").unwrap()].concat();
        signatures.headers.set("webhook-signature", &all);
        for (vector, request) in [(&adyen, items), (&twilio, fields), (&public, signatures)] {
            assert_eq!(vector.verdict(&request, vector.now).is_ok(), past == 0, "{}", vector.name);
        }
    }
}

#[test]
fn a_batch_has_250_types() {
    let batch: Vec<_> = (0..300).map(|n| json!({"event": format!("type{n}")})).collect();
    let (sendgrid, request) = (
        hookledger::providers::find("sendgrid").unwrap(),
        Request { body: json!(batch).to_string().into(), ..Default::default() },
    );
    assert_eq!(sendgrid.facts(&sendgrid.read(&request)).other_types.unwrap().lines().count(), 250);
}

#[tokio::test]
async fn requests_have_limits() {
    let w = world(Stack::Embedded).await;
    let raw = async |head: String| {
        let (mut socket, mut status) =
            (tokio::net::TcpStream::connect(("127.0.0.1", w.deployment.port)).await.unwrap(), [0; 12]);
        _ = socket.write_all(format!("GET /healthz HTTP/1.1\r\nhost: a\r\n{head}").as_bytes()).await;
        socket
            .read_exact(&mut status)
            .await
            .map_or("reset".into(), |_| String::from_utf8_lossy(&status[9..]).into_owned())
    };
    let (headers, large) = (|n: usize| "a: b\r\n".repeat(n) + "\r\n", |size: usize| format!("a: {}", "b".repeat(size)));
    assert_eq!(
        [
            raw(headers(95)).await,
            raw(headers(96)).await,
            raw(large(127 << 10) + "\r\n\r\n").await,
            raw(String::new()).await
        ],
        ["200", "431", "200", "408"]
    );
    assert!(["431", "reset"].contains(&raw(large(129 << 10)).await.as_str()));

    let (owner, stranger, padded) = (w.acme.owner().await, Visitor::new(&w.gateway.url), |text: &str, size: usize| {
        text.to_owned() + &" ".repeat(size - text.len())
    });
    for (method, path, body, most) in
        [(Method::PATCH, "/tenant", r#"{"name": "Acme"}"#, 256 << 10), (Method::POST, "/lookups", "evt_1", 8 << 20)]
    {
        for (size, expected) in [(most, 200), (most + 1, 413)] {
            assert_eq!(status(w.acme.request(method.clone(), path).body(padded(body, size))).await, expected, "{path}");
        }
    }
    let app = App::answering(202).await;
    w.acme.pipe(&app, json!({"report_within_seconds": 600})).await.source.send("evt_1").await;
    let got = app.wait_for(1).await.remove(0);
    for (size, expected) in [(16 << 10, 204), ((16 << 10) + 1, 413)] {
        let report =
            client().post(got.header("hookledger-report-url")).bearer_auth(got.header("hookledger-report-token"));
        assert_eq!(status(report.body(padded(r#"{"outcome": "applied"}"#, size))).await, expected);
    }
    for (visitor, most) in [(&owner, 256 << 10), (&stranger, 16 << 10)] {
        for (size, expected) in [(most - 100, 303), (most, 413)] {
            assert_eq!(visitor.post("/forgot", &[("email", &padded("a@example.com", size))]).await.status, expected);
        }
    }
    for (ids, expected) in [(10_000, 200), (10_001, 422)] {
        assert_eq!(
            status(
                w.acme.request(Method::POST, "/lookups").body((0..ids).map(|n| format!("e{n}\n")).collect::<String>())
            )
            .await,
            expected
        );
    }
}

#[tokio::test]
async fn attempts_in_flight_have_a_limit() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let (w, hanging, healthy) = (world(Stack::Embedded).await, App::start().await, App::start().await);
    let source = w.acme.stripe().await;
    hanging.hold(true);
    for _ in 0..5 {
        w.acme.connect(&source, &hanging.url, json!({"concurrency": 512, "timeout_seconds": 60})).await;
    }
    source.send_many("evt_", 512).await;
    eventually("the share is used up", async || (hanging.count() >= 2048).then_some(())).await;
    w.acme.pipe(&healthy, json!({})).await.source.send_many("evt_", 100).await;
    healthy.wait_for(100).await;
    assert!(hanging.count() <= 2048 + 5 * 8, "{}", hanging.count());
}

#[tokio::test]
async fn a_fetched_resource_has_a_limit() {
    let (mut deployment, api, app) = (Deployment::new(Stack::Embedded).await, App::start().await, App::start().await);
    deployment.impersonate(&Authority::new(), &api, &["api.stripe.com"]).await;
    let w = world_on(deployment).await;
    let pipe = w.acme.pipe(&app, json!({})).await;
    w.acme.patch(&format!("/routes/{}", pipe.route), json!({"current_state": {"key": "rk_test_1"}})).await;
    for (size, status) in [(4 << 20, "completed"), ((4 << 20) + 1, "retrying")] {
        api.answer(Answer { body: format!("{{}}{}", " ".repeat(size - 2)).into(), ..200.into() });
        w.acme.event_when(&pipe.source.send(status).await, status).await;
    }
}

#[tokio::test]
async fn passwords_and_tries_have_limits() {
    let (w, app) = (world(Stack::Embedded).await, App::start().await);
    for (length, expected) in [(9, 422), (10, 303), (1024, 303), (1025, 422)] {
        let invitation = w.acme.invite(&format!("{length}@example.com"), "viewer").await;
        assert_eq!(
            Visitor::new(&w.gateway.url).post(&invitation, &[("password", &"x".repeat(length))]).await.status,
            expected
        );
    }
    let visitor = Visitor::new(&w.gateway.url);
    let csrf = visitor.csrf().await;
    let guess = async |n| {
        visitor
            .send(
                visitor
                    .form("/login", &[("csrf", &csrf), ("email", &format!("{n}@example.org")), ("password", PASSWORD)]),
            )
            .await
            .status
    };
    let answers = futures_util::future::join_all((0..90).map(guess)).await;
    assert!(answers.contains(&503) && answers.iter().filter(|status| **status == 422).count() >= 32, "{answers:?}");
    let more = futures_util::future::join_all((90..250).map(guess)).await;
    assert!(!answers.contains(&429) && more.contains(&429), "{more:?}");

    let test = format!(
        "/channels/{}/test",
        text(&w.acme.post("/channels", json!({"kind": "slack", "address": app.url})).await["id"])
    );
    for n in 0..11 {
        assert_eq!(w.acme.call(Method::POST, &test, Value::Null).await.0, if n < 10 { 204 } else { 429 });
    }
}
