//! A host with many tenants: sign-up, staff, quotas, suspension, usage, and leaving.

use std::collections::BTreeMap;

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    World,
    alerts::incident,
    support::{senders::*, *},
    world, world_on,
};

on_both_stacks!(
    open_sign_up_confirms_the_address,
    staff_look_up_and_change_nothing,
    over_a_quota_events_are_stored_and_slowed,
    only_a_ceiling_refuses,
    suspension_holds_deliveries_and_loses_nothing,
    a_tenant_takes_everything_and_is_wiped,
);

pub async fn operator(w: &World) -> Visitor {
    let visitor = Visitor::new(&w.gateway.url);
    visitor.post(&w.gateway.link("/setup/").await, &[("email", "op@example.com"), ("password", PASSWORD)]).await;
    visitor
}

/// A new host key for this member of staff, to call the API with.
pub async fn host_key(w: &World, staff: &Visitor) -> Tenant {
    let mut host = w.acme.clone();
    host.key = staff.post_for_secret("/account/host-key", &[("key_password", PASSWORD)]).await;
    host
}

/// A new member of the host's staff, signed in.
pub async fn appoint(w: &World, operator: &Visitor, email: &str, role: &str) -> Visitor {
    let (link, visitor) = (
        operator.post_for_secret("/operator/staff", &[("email", email), ("role", role)]).await,
        Visitor::new(&w.gateway.url),
    );
    visitor.post(&link, &[("password", PASSWORD)]).await;
    visitor.sign_in(email, PASSWORD).await;
    visitor
}

async fn act(operator: &Visitor, tenant: &Tenant, action: &str, fields: &[(&str, &str)]) {
    let shown = operator.post(&format!("/operator/tenants/{}/{action}", tenant.id), fields).await;
    assert_eq!(shown.status, 303, "{shown:?}");
}

async fn open_sign_up_confirms_the_address(stack: Stack) {
    let (mut deployment, mail) = (Deployment::new(stack).await, MailServer::start().await);
    deployment.env.insert("HOOKLEDGER_SIGN_UP", "Open".into());
    assert!(String::from_utf8_lossy(&deployment.run(&[]).await.stderr).contains("needs HOOKLEDGER_SMTP_URL"));
    deployment
        .env
        .extend([("HOOKLEDGER_SMTP_URL", mail.url.clone()), ("HOOKLEDGER_MAIL_FROM", "hooks@example.com".into())]);
    let mut w = world_on(deployment).await;
    operator(&w).await.post("/operator/quotas", &[("sources", "1")]).await;
    let ada = Visitor::new(&w.gateway.url);
    assert_eq!(ada.post("/signup", &[("email", " Ada@Example.com")]).await.status, 303);
    let link = mail.link(0, "ada@example.com").await;
    assert_eq!((w.deployment.rows("users").await, ada.get(&format!("{link}x")).await.status), (1, 404));
    let home = ada.post(&link, &[("name", "Lovelace Ltd"), ("password", PASSWORD)]).await.location().to_owned();
    for status in [303, 409] {
        assert_eq!(ada.post(&format!("{home}/sources/new"), &[("provider", "stripe")]).await.status, status);
    }
    assert_eq!((ada.get("/operator").await.status, ada.get(&link).await.status), (404, 404));
    // An address that has an account gets the same page, and no link that makes another.
    assert_eq!(Visitor::new(&w.gateway.url).post("/signup", &[("email", "ada@example.com")]).await.status, 303);
    assert!(mail.link(1, "ada@example.com").await.ends_with("/login"));
    w.deployment.env.remove("HOOKLEDGER_SIGN_UP");
    let closed = w.deployment.start_another("web").await;
    assert_eq!(Visitor::new(&closed.url).post("/signup", &[("email", "eve@example.com")]).await.status, 404);
}

async fn staff_look_up_and_change_nothing(stack: Stack) {
    let (w, app) = (world(stack).await, App::answering(410).await);
    let (operator, other) = (operator(&w).await, w.deployment.tenant("Other").await);
    // An owner has made an account under the address that is about to be appointed.
    let impostor = other.member("sam@example.com", "viewer").await;
    impostor.post("/account/two-factor", &[("two_factor_password", PASSWORD)]).await;
    w.deployment.execute("UPDATE users SET totp_step = 1 WHERE totp_sealed IS NOT NULL").await;
    let support = appoint(&w, &operator, "sam@example.com", "support").await;
    assert!(!impostor.is_signed_in().await && support.is_signed_in().await);
    // No tenant's owner can end a host key.
    let host = host_key(&w, &support).await;
    other.delete(&format!("/members/{}", other.member_id("sam@example.com").await)).await;
    assert_eq!(host.list("/host/tenants").await[0]["name"], "Other");
    support.sign_in("sam@example.com", PASSWORD).await;
    let body = json!({"id": "evt_1", "email": "ada@example.com", "name": "Lovelace"});
    let event = accepted(w.acme.pipe(&app, json!({})).await.source.event(&body)).await;
    other.stripe().await.send("evt_other").await;
    w.acme.event_when(&event, "dead").await;
    w.acme.indexed().await;
    for query in ["ADA@example.com", "evt_1", &event] {
        let found = eventually("it is counted", async || {
            Some(support.get(&format!("/operator/lookup?q={query}")).await.html)
                .filter(|page| page.contains("<h2>Acme</h2>"))
        })
        .await;
        assert!(found.contains("App answered 410 once") && !found.contains("<h2>Other</h2>"));
    }
    let page = format!("/t/{}/events/{event}", w.acme.id);
    assert!(!support.get(&page).await.html.contains("Lovelace") && operator.get(&page).await.html.contains("Lovelace"));
    for staff in [&support, &operator] {
        assert_eq!(staff.post(&format!("{page}/replay"), &[]).await.status, 403);
        for closed in ["exports/events", "exports/everything", "settings/api-keys"] {
            assert_eq!(staff.get(&format!("/t/{}/{closed}", w.acme.id)).await.status, 403, "{closed}");
        }
    }
    let told = |log: Vec<Value>, action: &str| {
        log.iter().any(|entry| entry["actor"] == "sam@example.com (host)" && entry["action"] == action)
    };
    assert!(told(w.acme.list("/audit-log").await, "host.view") && told(w.acme.list("/audit-log").await, "log.search"));
    assert!(!told(other.list("/audit-log").await, "log.search"));
    let staff_page = operator.get("/operator/staff").await;
    assert!(
        staff_page.html.contains("ada@example.com")
            && operator.get("/operator/health").await.html.contains("Processes delivering: 1")
    );
    let ids: Vec<_> =
        staff_page.html.split("/operator/staff/").skip(1).map(|rest| &rest[..rest.find('/').unwrap()]).collect();
    for (id, status) in ids.into_iter().zip([409, 303]) {
        assert_eq!(operator.post(&format!("/operator/staff/{id}/remove"), &[]).await.status, status);
    }
    assert_eq!(support.get(&page).await.status, 404);
}

async fn over_a_quota_events_are_stored_and_slowed(stack: Stack) {
    let (w, app, neighbours) = (world(stack).await, App::start().await, App::start().await);
    let (operator, source, other) =
        (operator(&w).await, w.acme.pipe(&app, json!({})).await.source, w.deployment.tenant("Other").await);
    let quotas = [("events_per_second", "1"), ("sources", "1"), ("targets", "1"), ("members", "1")];
    for n in 0..130 {
        assert_eq!(status(source.with_secret("whsec_wrong").invoice(&format!("forged{n}"))).await, 401);
    }
    act(&operator, &w.acme, "quotas", &quotas).await;
    incident(&w.acme, "signatures", true).await;
    assert_eq!(w.acme.get("/usage").await["is_slowed"], false);
    for (path, new) in [
        ("/sources", json!({"name": "B", "provider": "stripe"})),
        ("/targets", json!({"name": "B", "url": app.url})),
        ("/invitations", json!({"email": "b@example.com", "role": "viewer"})),
    ] {
        assert!(
            text(&w.acme.call(Method::POST, path, new).await.1["detail"]).starts_with("Your quota is 1 "),
            "{path}"
        );
    }

    // Enough for one minute to have over 60, wherever the minutes divide them.
    source.send_many("burst", 130).await;
    assert!(text(&incident(&w.acme, "quota", true).await["title"]).contains("quota of 1 a second"));
    w.acme.settled().await;
    source.send_many("slowed", 40).await;
    other.pipe(&neighbours, json!({})).await.source.send_many("free", 40).await;
    let slowed = app.wait_for(134).await;
    assert!(slowed[133].at - slowed[131].at >= std::time::Duration::from_millis(1500));
    assert_eq!(neighbours.wait_for(40).await.len(), 40);

    act(&operator, &w.acme, "quotas", &[]).await;
    incident(&w.acme, "quota", false).await;
    w.acme.settled().await;
    assert_eq!((app.count(), app.webhook_ids().len()), (170, 170));
    let sum = |usage: &Value, name: &str| {
        usage["months"].as_array().unwrap().iter().map(|month| month[name].as_i64().unwrap()).sum::<i64>()
    };
    let usage = eventually("all is counted", async || {
        Some(w.acme.get("/usage").await).filter(|usage| sum(usage, "attempts") == 170)
    })
    .await;
    let bytes = app.received().iter().map(|request| request.body.len() as i64).sum::<i64>();
    assert_eq!((sum(&usage, "events"), sum(&usage, "bytes"), &usage["stored_bytes"]), (170, bytes, &json!(bytes)));
    let month = &usage["months"][0];
    let line = format!("{},Acme,'{},{},{},", w.acme.id, text(&month["month"]), month["events"], month["bytes"]);
    assert!(operator.get("/operator/usage?name=ACM").await.html.contains(&line));
    assert!(String::from_utf8(w.deployment.run(&["usage"]).await.stdout).unwrap().contains(&line));
}

async fn only_a_ceiling_refuses(stack: Stack) {
    let w = world(stack).await;
    let (operator, source) = (operator(&w).await, w.acme.stripe().await);
    act(&operator, &w.acme, "quotas", &[("ceiling_per_second", "1")]).await;
    for _ in 0..20 {
        assert_eq!(status(source.with_secret("whsec_wrong").invoice("forged")).await, 401);
    }
    let answers = futures_util::future::join_all((0..20).map(|n| status(source.invoice(&format!("evt_{n}"))))).await;
    let stored = answers.iter().filter(|status| **status == 200).count();
    assert!(answers.contains(&503) && stored >= 1 && w.acme.list("/events").await.len() == stored, "{answers:?}");

    let large = |id: &str| source.event(&json!({"id": id, "padding": "x".repeat(1_100_000)}));
    act(&operator, &w.acme, "quotas", &[("storage_megabytes", "1"), ("ceiling_megabytes", "2")]).await;
    accepted(large("first")).await;
    assert!(text(&incident(&w.acme, "quota", true).await["title"]).contains("over its quota of 1 MB"));
    accepted(large("second")).await;
    eventually("it is full", async || (status(source.invoice("evt_0")).await == 503).then_some(())).await;
    w.acme.patch("/retention", json!({"bodies_seconds": 15})).await;
    incident(&w.acme, "quota", false).await;
    source.send("evt_after").await;
}

async fn suspension_holds_deliveries_and_loses_nothing(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    let (operator, source) = (operator(&w).await, w.acme.pipe(&app, json!({})).await.source);
    let listener = w.acme.post("/listeners", json!({"source_id": source.id, "url": "http://localhost:3000/"})).await;
    let unheard = format!("/listeners/{}/events", text(&listener["id"]));
    act(&operator, &w.acme, "suspend", &[("reason", "Unpaid since May")]).await;
    let events = source.send_many("evt_", 50).await;
    assert_eq!(w.acme.call(Method::GET, &unheard, Value::Null).await.0, 409);
    assert!(text(&incident(&w.acme, "suspension", true).await["title"]).ends_with("Unpaid since May"));
    let held = w.acme.post(&format!("/events/{}/replay", events[0]), json!({})).await;
    w.acme.indexed().await;
    let waiting = w.acme.get(&format!("/events/{}", events[0])).await;
    assert_eq!((app.count(), &waiting["deliveries"][0]["wait"]["reason"]), (0, &json!("suspended")), "{held}");
    act(&operator, &w.acme, "resume", &[]).await;
    w.acme.settled().await;
    assert_eq!(
        (app.count(), app.webhook_ids(), w.deployment.rows("attempts").await),
        (50, events.into_iter().collect(), 50)
    );
    assert_eq!(w.acme.get(&unheard).await["data"].as_array().unwrap().len(), 50);
    incident(&w.acme, "suspension", false).await;
}

/// The rows of every table that is a tenant's.
async fn census(deployment: &Deployment) -> BTreeMap<&'static str, i64> {
    let schema = include_str!("../migration/m0001_ledger.sql")
        .split("CREATE TABLE ")
        .skip(1)
        .map(|rest| &rest[..rest.find(' ').unwrap()]);
    let shared =
        "batches unindexed holders uptimes search_runs search_pages audit_entries rollups watches leases sent_versions";
    let mut counts = BTreeMap::new();
    for table in schema.filter(|table| !shared.split(' ').any(|other| other == *table)) {
        counts.insert(table, deployment.rows(table).await);
    }
    counts
}

async fn a_tenant_takes_everything_and_is_wiped(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    app.script(|request| match text(&request.json()["id"]).as_str() {
        "dead" => 410.into(),
        "retrying" => 500.into(),
        _ => Answer { body: b"Thanks".into(), ..200.into() },
    });
    let (staying, member) =
        (w.acme.pipe(&app, json!({})).await.source, w.acme.member("both@example.com", "viewer").await);
    w.acme.event_when(&staying.send("evt_stays").await, "completed").await;
    w.acme.indexed().await;
    let before = census(&w.deployment).await;

    let leaving = w.deployment.tenant("Leaving").await;
    let (owner, pipe) = (leaving.owner().await, leaving.pipe(&app, json!({"retry_schedule": [3600]})).await);
    member.post(&leaving.invite("both@example.com", "viewer").await, &[]).await;
    leaving.member("removed@example.com", "viewer").await;
    leaving.delete(&format!("/members/{}", leaving.member_id("removed@example.com").await)).await;
    let deleted = leaving.pipe(&app, json!({})).await;
    leaving.delete(&format!("/sources/{}", deleted.source.id)).await;
    leaving.delete(&format!("/targets/{}", deleted.target)).await;
    let mut events = pipe.source.send_many("evt_", 600).await;
    let large: String = (0..40_000).map(|_| fastrand::alphanumeric()).collect();
    let large = json!({"id": "large", "noise": large}).to_string();
    events.extend([
        pipe.source.send("dead").await,
        pipe.source.send("retrying").await,
        accepted(pipe.source.signed(large.clone())).await,
    ]);
    status(pipe.source.with_secret("whsec_wrong").invoice("forged").bearer_auth("hunter2")).await;
    incident(&leaving, "dead_letters", true).await;
    eventually("all are tried", async || (w.deployment.rows("attempts").await == 604).then_some(())).await;
    let export = leaving.request(Method::GET, "/exports/everything").send().await.unwrap().text().await.unwrap();
    let lines: Vec<Value> = export.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let count = |list: &str| lines.iter().filter(|line| line["list"] == list).count();
    assert_eq!(
        ["events", "receipts", "requests", "deliveries", "attempts", "sources", "members", "end"].map(count),
        [603, 604, 604, 603, 603, 1, 2, 1]
    );
    assert_eq!(lines.iter().filter(|line| line["item"]["remote_address"] == "127.0.0.1").count(), 604);
    assert_eq!(["deleted-sources", "deleted-targets", "deleted-routes"].map(count), [1; 3]);
    assert!(export.contains(&data_encoding::BASE64.encode(large.as_bytes())) && export.contains("Thanks"));
    assert!(
        [&pipe.secret, &pipe.source.secret, &leaving.key, "hunter2", "evt_stays"]
            .iter()
            .all(|secret| !export.contains(secret))
    );

    assert_eq!(leaving.call(Method::DELETE, "/tenant", json!({"name": "Acme"})).await.0, 422);
    // Changes that race the deletion must leave nothing behind either.
    let racing =
        (0..8).map(|n| leaving.call(Method::POST, "/sources", json!({"name": format!("S{n}"), "provider": "stripe"})));
    let deleting = leaving.call(Method::DELETE, "/tenant", json!({"name": " leaving "}));
    assert_eq!(tokio::join!(biased; deleting, futures_util::future::join_all(racing)).0.0, 204);
    assert_eq!(
        (status(pipe.source.invoice("late")).await, leaving.call(Method::GET, "/tenant", Value::Null).await.0),
        (404, 401)
    );
    assert!(!owner.is_signed_in().await && member.is_signed_in().await);
    eventually("it is wiped", async || (w.deployment.rows("tenants").await == 1).then_some(())).await;
    w.acme.indexed().await;
    assert_eq!(census(&w.deployment).await, before);
    for table in ["audit_entries", "rollups", "watches"] {
        assert_eq!(
            w.deployment
                .rows(&format!("{table} WHERE tenant_id <> 0 AND tenant_id NOT IN (SELECT id FROM tenants)"))
                .await,
            0,
            "{table}"
        );
    }
    let left = "SELECT CAST(sum(total) AS BIGINT) FROM rollups WHERE tenant_id = 0 AND metric IN (6, 7)";
    eventually("its backlog is not counted", async || (w.deployment.number(left).await == 0).then_some(())).await;
    assert_eq!(w.acme.found("in_evt_stays", "").await.len(), 1);
}
