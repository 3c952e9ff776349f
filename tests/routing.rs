//! Order, operations, filters and reports.

use data_encoding::BASE64;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    pacing::two_workers,
    support::{senders::*, *},
    world, world_on,
};

on_both_stacks!(
    stale_catches_late_arrivals_retries_and_replays,
    stale_holds_for_a_lane_that_has_long_been_at_work,
    an_ordered_route_sends_each_resource_in_order,
    current_state_is_sent_in_place_of_the_snapshot,
    one_operation_is_done_once_and_not_lost,
    processing_status_follows_the_report,
    filters_are_exact_previewed_and_explained,
    routes_do_not_disturb_each_others_rules,
);

fn about(resource: &str, created: i64) -> Value {
    json!({"id": format!("{resource}@{created}"), "type": "invoice.updated", "created": created, "data": {"object": {"id": resource, "object": "invoice"}}})
}

fn ids(app: &App) -> Vec<String> {
    app.received().iter().map(|request| text(&request.json()["id"])).collect()
}

async fn stale_catches_late_arrivals_retries_and_replays(stack: Stack) {
    let (mut w, app, other) = (world(stack).await, App::start().await, App::start().await);
    app.script(|request| {
        if request.json()["created"] == 150 && request.header("hookledger-attempt") == "1" {
            500.into()
        } else {
            200.into()
        }
    });
    let source = w.acme.pipe(&app, json!({"retry_schedule": [86400]})).await.source;
    let retried = accepted(source.event(&about("in_1", 150))).await;
    w.acme.event_when(&retried, "retrying").await;
    let (mut equal, mut elsewhere) = (about("in_1", 200), about("in_1", 50));
    (equal["id"], elsewhere["account"]) = (json!("equal"), json!("acct_2"));
    for event in [about("in_1", 200), equal, about("in_2", 50), elsewhere, about("in_1", 100)] {
        w.acme.event_when(&accepted(source.event(&event)).await, "completed").await;
    }
    w.gateway.signal("TERM");
    w.gateway.exit().await;
    w.gateway = w.deployment.start().await;
    let late_route = w.acme.connect(&source, &other.url, json!({})).await;
    for replay in [json!({}), json!({"target_id": late_route.target})] {
        w.acme.post(&format!("/events/{retried}/replay"), replay).await;
    }
    let received = app.wait_for(7).await;
    assert_eq!(
        received.iter().map(|request| request.header("hookledger-stale")).collect::<Vec<_>>(),
        ["", "", "", "", "", "true", "true"]
    );
    assert_eq!(
        ["hookledger-resource", "hookledger-resource-version"].map(|name| received[1].header(name)),
        ["invoice/in_1", "200000"]
    );
    assert_eq!(other.wait_for(1).await[0].header("hookledger-stale"), "");
}

/// Such a lane takes turns straight from ingest, so it is ingest's commit that must find what was sent.
async fn stale_holds_for_a_lane_that_has_long_been_at_work(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    app.script(|request| (if request.json()["created"] == 1 { 500 } else { 200 }).into());
    let source = w.acme.pipe(&app, json!({"retry_schedule": [2]})).await.source;
    accepted(source.event(&about("in_1", 200))).await;
    // By the end of its retry, the lane has forgotten the first event.
    w.acme.event_when(&accepted(source.event(&about("in_other", 1))).await, "dead").await;
    for (resource, created) in [("in_1", 100), ("in_1", 300), ("in_1", 250), ("in_2", 100)] {
        w.acme.event_when(&accepted(source.event(&about(resource, created))).await, "completed").await;
    }
    let received = app.wait_for(7).await;
    let marks: Vec<_> = received.iter().map(|request| request.header("hookledger-stale")).collect();
    assert_eq!(marks, ["", "", "", "true", "", "true", ""]);
}

async fn an_ordered_route_sends_each_resource_in_order(stack: Stack) {
    let (w, second, app) = two_workers(stack).await;
    app.script(|request| if request.json()["id"] == "stuck@2" { 500.into() } else { 200.into() });
    let pipe = w.acme.pipe(&app, json!({"retry_schedule": [86400], "paused": true})).await;
    assert_eq!(
        w.acme.patch(&format!("/routes/{}", pipe.route), json!({"ordering": "per_resource"})).await["hold_seconds"],
        2
    );
    // A rejected request makes the second process look at the set-up again.
    status(pipe.source.at(&second.url).post()).await;
    let (senders, mut events) = ([pipe.source.clone(), pipe.source.at(&second.url)], Vec::new());
    for created in [4, 2, 5, 1, 3] {
        for resource in ["stuck", "free"] {
            events.push(accepted(senders[created % 2].event(&about(resource, created as i64))).await);
        }
    }
    w.acme.patch(&format!("/targets/{}", pipe.target), json!({"paused": false})).await;
    w.acme.event_when(&events[5], "completed").await;
    w.acme.event_when(&events[2], "retrying").await;
    let order = |resource: &str| {
        ids(&app).iter().filter_map(|id| id.strip_prefix(resource).map(String::from)).collect::<String>()
    };
    assert_eq!((order("free@"), order("stuck@")), ("12345".into(), "12".into()));
    assert_eq!(w.acme.get(&format!("/events/{}", events[0])).await["deliveries"][0]["wait"]["reason"], "predecessor");

    w.acme.post(&format!("/events/{}/replay", events[2]), json!({})).await;
    w.acme.settled().await;
    assert_eq!((order("stuck@"), w.acme.list("/dead-letters").await.len()), ("122345".into(), 1));
    let sent = std::time::Instant::now();
    accepted(pipe.source.event(&about("free", 6))).await;
    assert!((app.wait_for(12).await[11].at - sent).as_millis() >= 1990);
    assert!(app.received().iter().all(|request| request.header("hookledger-stale").is_empty()));
}

async fn current_state_is_sent_in_place_of_the_snapshot(stack: Stack) {
    let (mut deployment, authority, api, app) =
        (Deployment::new(stack).await, Authority::new(), App::start().await, App::start().await);
    deployment.impersonate(&authority, &api, &["api.stripe.com", "acme.myshopify.com"]).await;
    let w = world_on(deployment).await;
    api.script(|request| {
        match (request.uri.as_str(), request.header("authorization"), request.header("x-shopify-access-token")) {
            ("/v1/invoices/in_1", "Bearer rk_test_1", _) => {
                Answer { body: br#"{"id":"in_1","status":"void","n":1.10}"#.into(), ..200.into() }
            }
            ("/v1/invoices/in_gone", ..) => 404.into(),
            ("/admin/api/2026-01/orders/820982911946154508.json", _, "shpat_1") => {
                Answer { body: br#"{"order":{"id":820982911946154508,"now":true}}"#.into(), ..200.into() }
            }
            ("/admin/oauth/access_token", ..)
                if request.json()
                    == json!({"grant_type": "client_credentials", "client_id": "app", "client_secret": "shh"}) =>
            {
                Answer {
                    body: br#"{"access_token":"shpat_1","scope":"read_orders","expires_in":86399}"#.into(),
                    ..200.into()
                }
            }
            _ => 401.into(),
        }
    });
    let stripe = w.acme.pipe(&app, json!({})).await;
    let route = format!("/routes/{}", stripe.route);
    assert_eq!(w.acme.call(Method::PATCH, &route, json!({"current_state": {"key": "sk_live_1"}})).await.0, 422);
    assert!(
        !w.acme.patch(&route, json!({"current_state": {"key": "rk_test_1"}})).await.to_string().contains("rk_test_1")
    );
    let mut connected = about("in_1", 1);
    (connected["account"], connected["api_version"]) = (json!("acct_1"), json!("2025-09-30.clover"));
    for event in [connected, about("in_gone", 1), about("../account", 1)] {
        w.acme.event_when(&accepted(stripe.source.event(&event)).await, "completed").await;
    }
    let failed = w.acme.event_when(&accepted(stripe.source.event(&about("in_denied", 1))).await, "retrying").await;
    assert_eq!(
        failed["deliveries"][0]["attempts"][0]["error"],
        "the current state could not be fetched: it answered 401 Unauthorized"
    );
    let (got, asked) = (app.received(), &api.received()[0]);
    assert_eq!(
        got.iter().map(|request| request.header("hookledger-current-state")).collect::<Vec<_>>(),
        ["true", "", ""]
    );
    assert!(
        String::from_utf8_lossy(&got[0].body).contains(r#""data":{"object":{"id":"in_1","status":"void","n":1.10}}"#)
    );
    assert_eq!(
        got[0].header("stripe-signature"),
        stripe_signature(&stripe.source.secret, got[0].header("webhook-timestamp").parse().unwrap(), &got[0].body)
    );
    assert_eq!((asked.header("stripe-account"), asked.header("stripe-version")), ("acct_1", "2025-09-30.clover"));

    let (shopify, body) = (
        w.acme.connect(&w.acme.source("shopify", "s").await, &app.url, json!({})).await,
        r#"{"id":820982911946154508}"#,
    );
    w.acme
        .owner()
        .await
        .post(
            &format!("/t/{}/routes/{}/current-state", w.acme.id, shopify.route),
            &[("shop", "https://Acme.myshopify.com/"), ("current_state", "shpat_1")],
        )
        .await;
    let sign = |body: &[u8]| BASE64.encode(&hmac_sha256(b"s", &[body]));
    let current = r#"{"id":820982911946154508,"now":true}"#;
    for (n, (shop, expected)) in
        [("acme", current), ("evil", body), ("acme", current), ("acme", current)].into_iter().enumerate()
    {
        if n == 2 {
            let app_key = json!({"current_state": {"key": "app:shh", "shop": "acme"}});
            w.acme.patch(&format!("/routes/{}", shopify.route), app_key).await;
        }
        let request = shopify
            .source
            .post()
            .header("x-shopify-hmac-sha256", sign(body.as_bytes()))
            .header("x-shopify-topic", "orders/updated");
        let request = request
            .header("x-shopify-shop-domain", format!("{shop}.myshopify.com"))
            .header("x-shopify-api-version", "2026-01");
        w.acme.event_when(&accepted(request.body(body)).await, "completed").await;
        let got = app.received().pop().unwrap();
        assert!(got.body == expected && got.header("x-shopify-hmac-sha256") == sign(&got.body), "{got:?}");
    }
    assert_eq!(api.received().iter().filter(|request| request.uri.contains("oauth")).count(), 1);
}

async fn one_operation_is_done_once_and_not_lost(stack: Stack) {
    let (w, _second, app) = two_workers(stack).await;
    app.script(|request| if request.json()["id"] == "doomed-a" { 500.into() } else { 200.into() });
    let pipe = w.acme.pipe(&app, json!({"retry_schedule": [86400]})).await;
    let event = |invoice: &str, copy: &str, kind: &str| json!({"id": format!("{invoice}-{copy}"), "type": kind, "data": {"object": {"id": invoice}}});
    let send = async |event: Value| accepted(pipe.source.event(&event)).await;
    let (first, second) =
        (send(event("old", "a", "invoice.paid")).await, send(event("old", "b", "invoice.payment_succeeded")).await);
    w.acme.settled().await;
    let rules = json!({"source_id": pipe.source.id, "operation": {"key": "data.object.id", "event_types": ["invoice.paid", "invoice.payment_succeeded"]}});
    let trial = w.acme.post("/routes/preview", rules.clone()).await;
    assert_eq!(
        (&trial["merged"], text(&trial["events"][0]["event_id"]), text(&trial["events"][0]["same_operation_as"])),
        (&json!(1), second, first)
    );
    w.acme.patch(&format!("/routes/{}", pipe.route), rules).await;
    // Waits for both workers to know the rule.
    eventually("the rule is in force", async || {
        let id = send(event(&fastrand::u64(..).to_string(), "a", "invoice.paid")).await;
        w.acme.event_when(&id, "completed").await;
        (!app.received().pop()?.header("hookledger-operation-key").is_empty()).then_some(())
    })
    .await;

    let (before, mut of_account) = (app.count(), event("in_1", "other-account", "invoice.paid"));
    of_account["account"] = json!("acct_2");
    let copies = (0..10)
        .map(|n| event("in_1", &n.to_string(), "invoice.paid"))
        .chain([of_account, event("in_1", "unlisted", "invoice.voided")]);
    let sent = futures_util::future::join_all(copies.map(send)).await;
    w.acme.settled().await;
    assert_eq!(app.count() - before, 3);
    let doer = app
        .received()
        .split_off(before)
        .into_iter()
        .find(|request| sent[..10].iter().any(|id| id == request.header("webhook-id")))
        .unwrap();
    assert_eq!(doer.header("hookledger-operation-key"), "in_1");
    for id in sent[..10].iter().filter(|id| *id != doer.header("webhook-id")) {
        let delivery = &w.acme.event_when(id, "completed").await["deliveries"][0];
        assert_eq!(
            (&delivery["status"], text(&delivery["same_operation_as"])),
            (&json!("merged"), doer.header("webhook-id").into())
        );
    }

    let doomed = send(event("doomed", "a", "invoice.paid")).await;
    w.acme.event_when(&doomed, "retrying").await;
    let followers =
        [send(event("doomed", "b", "invoice.paid")).await, send(event("doomed", "c", "invoice.paid")).await];
    let waits = async || {
        (w.acme.get(&format!("/events/{}", followers[1])).await["deliveries"][0]["wait"]["reason"] == "same_operation")
            .then_some(())
    };
    eventually("they wait for the first", waits).await;
    for _ in 0..2 {
        w.acme.post(&format!("/events/{doomed}/replay"), json!({})).await;
        w.acme.settled().await;
    }
    assert_eq!(
        ids(&app).iter().filter(|id| id.starts_with("doomed")).map(|id| id == "doomed-a").collect::<Vec<_>>(),
        [true, true, false]
    );
    assert_eq!(w.acme.event_when(&doomed, "completed").await["deliveries"][0]["status"], "merged");
}

async fn processing_status_follows_the_report(stack: Stack) {
    let (w, _second, app) = two_workers(stack).await;
    app.answer(202);
    let pipe = w.acme.pipe(&app, json!({"report_within_seconds": 3600})).await;
    let report = async |n: usize, body: Value| {
        let request = app.wait_for(n + 1).await.remove(n);
        status(
            client()
                .post(request.header("hookledger-report-url"))
                .bearer_auth(request.header("hookledger-report-token"))
                .json(&body),
        )
        .await
    };
    let awaiting = async |id: &str| {
        let is_awaiting = async || {
            (w.acme.get(&format!("/events/{id}")).await["deliveries"][0]["status"] == "awaiting").then_some(())
        };
        eventually("it awaits a report", is_awaiting).await;
    };
    let (applied, failed) = (json!({"outcome": "applied"}), json!({"outcome": "failed", "message": "no such order"}));

    // Before the 202 has even been given.
    app.hold(true);
    let early = pipe.source.send("early").await;
    assert_eq!(report(0, applied.clone()).await, 204);
    app.hold(false);
    w.acme.event_when(&early, "completed").await;
    assert_eq!((report(0, applied.clone()).await, report(0, failed.clone()).await), (204, 409));

    let id = pipe.source.send("fails").await;
    awaiting(&id).await;
    w.acme.event_when(&id, "pending").await;
    report(1, failed).await;
    assert_eq!(
        w.acme.event_when(&id, "dead").await["deliveries"][0]["reason"],
        "Your app reported that it failed: no such order"
    );
    w.acme.post(&format!("/events/{id}/replay"), json!({})).await;
    awaiting(&id).await;
    assert_eq!((report(1, applied.clone()).await, report(2, applied.clone()).await), (409, 204));
    w.acme.event_when(&id, "completed").await;
    let token = app.received()[0].header("hookledger-report-token").to_owned();
    assert_eq!(status(client().get(format!("{}/api/v1/events", w.gateway.url)).bearer_auth(token)).await, 401);

    let silent = w.acme.pipe(&app, json!({"report_within_seconds": 1})).await.source.send("silent").await;
    w.acme.event_when(&silent, "dead").await;
    assert_eq!(w.acme.list("/dead-letters").await[0]["cause"], "no_report");
    report(3, applied).await;
    w.acme.event_when(&silent, "completed").await;
}

async fn filters_are_exact_previewed_and_explained(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    let (source, owner) = (w.acme.stripe().await, w.acme.owner().await);
    let body =
        r#"{"shop":9007199254740993,"total":"42.10","debt":-5,"code":"007","lines":[{"sku":"a"},{"sku":"b c"}]}"#;
    let with_query = Sender { url: format!("{}?mode=live", source.url), ..source.clone() };
    let stored = accepted(with_query.signed(body).header("x-region", "eu")).await;
    assert_eq!(w.acme.event_when(&stored, "ignored").await["ignored_because"], "Its source had no route.");
    let passing = "shop = 9007199254740993; shop>9007199254740992; total == 42.1; total < 100; debt < -4.5; lines.*.sku = \"b c\"; header:X-Region in uk, eu; \
        query:mode starts_with li; code contains 07; nothing missing; $.shop EXISTS; lines.*.sku != z";
    let failing = "shop = 9007199254740992; shop <= 9007199254740992; code = 7; lines.*.sku != a; nothing = 1; nothing > 0; header:x-region = EU; lines.0.sku = b c";
    for (conditions, sent) in [(passing, 1), (failing, 0)] {
        for condition in conditions.split(';') {
            assert_eq!(
                w.acme.post("/routes/preview", json!({"source_id": source.id, "filter": [condition]})).await["sent"],
                sent,
                "{condition}"
            );
        }
    }
    for filter in [
        json!(["total"]),
        json!(["total ~ 1"]),
        json!(["total > many"]),
        json!(["url: = 1"]),
        json!(vec!["a = 1"; 201]),
    ] {
        assert_eq!(
            w.acme.call(Method::POST, "/routes/preview", json!({"source_id": source.id, "filter": filter})).await.1["field"],
            "filter"
        );
    }

    let (target, page) = (
        text(&w.acme.post("/targets", json!({"name": "App", "url": app.url})).await["id"]),
        format!("/t/{}/routes/new", w.acme.id),
    );
    let form =
        [("source_id", &*source.id), ("target_id", &target), ("filter", "total >= 40\r\n\r\n"), ("preview", "1")];
    assert!(
        owner.post(&page, &form).await.html.contains("would send 1, merge 0 and ignore 0")
            && w.acme.list("/routes").await.is_empty()
    );
    assert_eq!(owner.post(&page, &form[..3]).await.status, 303);
    let small = accepted(source.signed(r#"{"total":39.99}"#)).await;
    assert_eq!(
        w.acme.event_when(&small, "ignored").await["ignored_because"],
        "It did not pass the filter `total >= 40`."
    );
    w.acme.post("/bulk-actions", json!({"action": "replay", "events": {}})).await;
    w.acme.event_when(&stored, "completed").await;
    assert_eq!((app.count(), w.acme.list("/events?processing_status=ignored").await.len()), (1, 1));
}

async fn routes_do_not_disturb_each_others_rules(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    let (source, mut pipes) = (w.acme.stripe().await, Vec::new());
    let filters =
        ["items missing", "none exists", "items.0.id exists", "items.*.sku = x", "items.0 exists", "none missing"];
    for (n, filter) in filters.into_iter().enumerate() {
        pipes.push(w.acme.connect(&source, &format!("{}?{n}", app.url), json!({})).await);
        w.acme.patch(&format!("/routes/{}", pipes[n].route), json!({"filter": [filter]})).await;
    }
    let event = accepted(source.event(&json!({"id": "evt_1", "items": [{"id": 1, "sku": "x"}], "none": null}))).await;
    let deliveries = w.acme.event_when(&event, "completed").await["deliveries"].take();
    let went_to: Vec<_> = deliveries.as_array().unwrap().iter().map(|delivery| text(&delivery["target_id"])).collect();
    assert_eq!(went_to, pipes[2..].iter().map(|pipe| pipe.target.clone()).collect::<Vec<_>>());
    assert!(text(&w.acme.get(&format!("/events/{event}/curl")).await["text"]).contains(&format!("{}?2", app.url)));

    // A window that is not whole hours survives the form.
    let (route, owner) = (format!("/routes/{}", pipes[0].route), w.acme.owner().await);
    w.acme.patch(&route, json!({"operation": {"key": "id", "event_types": ["a"], "window_seconds": 300}})).await;
    let page = format!("/t/{}{route}", w.acme.id);
    let shown = owner.get(&page).await.between("name=\"operation_hours\"", ">");
    let hours = shown.split("value=\"").nth(1).unwrap().split('"').next().unwrap();
    let form = [("operation", "id"), ("operation_types", "b"), ("operation_hours", hours)];
    owner.post(&format!("{page}/change"), &form).await;
    assert_eq!(
        w.acme.get(&route).await["operation"],
        json!({"key": "id", "event_types": ["b"], "window_seconds": 300})
    );
}
