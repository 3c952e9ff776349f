//! Every route of the API and the console, tried by every kind of caller.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    World, hosting,
    support::{senders::*, *},
    world,
};

on_both_stacks!(
    every_route_admits_exactly_the_roles_that_it_should,
    markup_stays_text_on_every_page,
    masked_roles_see_no_personal_data
);

const ROLES: [&str; 4] = ["viewer", "support", "developer", "owner"];
const MARKUP: &str = "<img src=x onerror=alert(1)>\"'";

/// For each route, the least that it takes. `A` stands for `/api/v1` and `T` for `/t/{tenant}`.
const TABLE: [(&str, &str); 8] = [
    ("staff", "GET /operator, GET /operator/lookup, POST /account/host-key, GET A/host/tenants, GET A/host/search"),
    (
        "operator",
        "GET /operator/usage, GET /operator/quotas, POST /operator/quotas, GET /operator/health, GET /operator/staff,
         POST /operator/staff, POST /operator/staff/{id}/remove, GET /operator/tenants/{id}, POST /operator/tenants/{id}/quotas,
         POST /operator/tenants/{id}/suspend, POST /operator/tenants/{id}/resume, POST /operator/tenants/{id}/delete,
         POST A/host/tenants, GET A/host/tenants/{id}, DELETE A/host/tenants/{id}, PUT A/host/tenants/{id}/quotas,
         POST A/host/tenants/{id}/suspend, POST A/host/tenants/{id}/resume, POST A/host/tenants/{id}/allowed-addresses,
         GET A/host/quotas, PUT A/host/quotas, GET A/host/health, GET A/host/staff, POST A/host/staff,
         DELETE A/host/staff/{id}, GET A/host/audit-log",
    ),
    (
        "anyone",
        "GET /login, POST /login, GET /login/code, POST /login/code, POST /logout, GET /forgot, POST /forgot, GET /reset/{token},
        POST /reset/{token}, GET /setup/{token}, POST /setup/{token}, GET /invitations/{token}, POST /invitations/{token},
        GET /enter/{token}, POST A/reports, GET /signup, POST /signup, GET /signup/{token}, POST /signup/{token},
         GET /reference, GET /consumer/{token}, POST /consumer/{token}/reveal-secret, POST /consumer/{token}/rotate-secret,
         GET /consumer/{token}/events/{id}, POST /consumer/{token}/events/{id}/replay",
    ),
    (
        "user",
        "GET /, GET /account, POST /account/password, POST /account/two-factor, POST /account/two-factor/enable,
        POST /account/two-factor/disable, POST /account/tenants",
    ),
    (
        "viewer",
        "GET A/providers, GET A/sources/{id}/types,
         GET A/sources, GET A/sources/{id}, GET A/sources/{id}/secrets, GET A/targets, GET A/targets/{id}, GET A/routes,
        GET A/routes/{id}, GET A/routes/{id}/review, GET A/overview, GET A/receipts, GET A/receipts/{id},
        GET A/receipts/{id}/headers, GET A/receipts/{id}/body, GET A/events, GET A/events/{id}, GET A/events/{id}/body, GET A/events/{id}/related,
        GET A/dead-letters, GET A/dead-letters/groups, GET A/dead-letters/{id}, GET A/bulk-actions, GET A/bulk-actions/{id},
        GET A/tenant, GET A/targets/{id}/backlog, GET A/sources/{id}/rejections,
         GET A/usage, GET T/settings/usage, GET A/search, POST A/lookups, GET A/statement, GET A/dismissals, GET A/exports/{list}, GET A/reconciliations,
         GET A/missing-events, GET A/incidents, GET A/alert-rules, GET A/retention, GET A/events/{id}/receipt,
         GET A/sources/{id}/reconciliation, GET T/lookup, POST T/lookup, GET T/statement, GET T/exports/{list},
         GET T/sources/{id}/reconciliation, GET T/alerts, GET T/alerts/rules,
        GET T, GET T/search, GET T/log, GET T/receipts/{id}, GET T/receipts/{id}/body, GET T/events/{id}, GET T/sources,
        GET T/sources/{id}, GET T/targets, GET T/targets/{id}, GET T/routes/{id}, GET T/dead-letters, GET T/bulk-actions/{id}",
    ),
    ("support", "POST A/dead-letters/{id}/dismiss, POST A/events/{id}/replay, POST T/events/{id}/dismiss, POST T/events/{id}/replay"),
    (
        "developer",
        "POST A/sources/{id}/events, GET A/sources/{id}/test, GET A/events/{id}/curl, GET A/targets/{id}/links,
         POST A/targets/{id}/links, DELETE A/targets/{id}/links/{link}, POST T/targets/{id}/links,
         POST T/targets/{id}/links/{link}/revoke, GET A/listeners, POST A/listeners, GET A/listeners/{id},
         GET A/listeners/{id}/events, POST A/listeners/{id}/taken, DELETE A/listeners/{id},
         POST A/sources, PATCH A/sources/{id}, POST A/sources/{id}/replace-url, POST A/sources/{id}/test,
        POST A/sources/{id}/secrets, DELETE A/sources/{id}/secrets/{secret}, POST A/targets, PATCH A/targets/{id},
        POST A/targets/{id}/reveal-secret, POST A/targets/{id}/rotate-secret, POST A/routes, PATCH A/routes/{id},
        POST A/sources/{id}/reverify, POST A/sources/{id}/take-secret, GET T/sources/{id}/advanced, POST T/sources/{id}/advanced,
        POST T/sources/{id}/rejections, POST T/sources/{id}/take-secret,
        POST A/targets/{id}/retry-now, POST A/routes/preview,
         PATCH A/sources/{id}/reconciliation, DELETE A/sources/{id}/reconciliation, POST A/sources/{id}/reconcile,
         POST A/sources/{id}/backfill, POST A/sources/{id}/dismiss-missing, POST A/incidents/test, PATCH A/alert-rules,
         GET A/channels, POST A/channels, POST A/channels/{id}/test, DELETE A/channels/{id},
         POST T/sources/{id}/reconciliation, POST T/sources/{id}/reconciliation/run,
         POST T/sources/{id}/reconciliation/backfill, POST T/sources/{id}/reconciliation/dismiss,
         POST T/sources/{id}/reconciliation/delete, POST T/alerts/test, POST T/alerts/rules, GET T/alerts/channels,
         POST T/alerts/channels, POST T/alerts/channels/{id}/test, POST T/alerts/channels/{id}/delete, POST T/targets/{id}/access, POST T/targets/{id}/use-url,
        POST T/targets/{id}/retry-now, POST T/routes/{id}/current-state,
        POST A/bulk-actions, POST A/bulk-actions/preview, POST A/bulk-actions/{id}/cancel, GET A/allowed-addresses,
        DELETE A/allowed-addresses/{id}, GET A/audit-log, DELETE A/routes/{id}, DELETE A/targets/{id}, DELETE A/sources/{id},
        GET T/events/{id}/curl, GET T/sources/new, POST T/sources/new, POST T/sources/{id}/change, POST T/sources/{id}/secrets,
        POST T/sources/{id}/secrets/{secret}/retire, POST T/sources/{id}/replace-url, POST T/sources/{id}/connect,
        POST T/sources/{id}/test, POST T/sources/{id}/delete, GET T/targets/new, POST T/targets/new, POST T/targets/{id}/change,
        POST T/targets/{id}/pause, POST T/targets/{id}/reveal-secret, POST T/targets/{id}/rotate-secret,
        POST T/targets/{id}/delete, GET T/routes/new, POST T/routes/new, POST T/routes/{id}/change, POST T/routes/{id}/delete,
        GET T/bulk-actions/new, POST T/bulk-actions/new, POST T/bulk-actions/{id}/cancel, GET T/settings,
        POST T/settings/addresses/{id}/revoke, GET T/settings/audit-log",
    ),
    (
        "owner",
        "DELETE A/tenant, POST T/settings/delete, PATCH A/retention, POST A/erasures, POST T/search/erase, POST T/settings/retention,
         PATCH A/tenant, GET A/members, PATCH A/members/{id}, DELETE A/members/{id}, POST A/members/{id}/reset-password,
        GET A/invitations, POST A/invitations, DELETE A/invitations/{id}, GET A/api-keys, POST A/api-keys, DELETE A/api-keys/{id},
        POST T/settings/rename, GET T/settings/members, POST T/settings/members/{id}/role,
        POST T/settings/members/{id}/reset-password, POST T/settings/members/{id}/remove, POST T/settings/invitations,
        POST T/settings/invitations/{id}/withdraw, GET T/settings/api-keys, POST T/settings/api-keys,
        POST T/settings/api-keys/{id}/revoke",
    ),
];

fn table() -> impl Iterator<Item = (&'static str, Method, String)> {
    TABLE.into_iter().flat_map(|(least, routes)| {
        routes.split(',').map(move |route| {
            let (method, path) = route.trim().split_once(' ').unwrap();
            (least, method.parse().unwrap(), path.replace('A', "/api/v1").replace('T', "/t/{tenant}"))
        })
    })
}

#[test]
fn the_table_has_every_route() {
    let listed: BTreeSet<_> = table().map(|(_, method, path)| (method.to_string(), path)).collect();
    let differences: Vec<_> =
        listed.symmetric_difference(&hookledger::routes().into_iter().collect()).cloned().collect();
    assert_eq!(differences, []);
}

/// One of everything, with markup wherever text can go.
struct Things {
    ids: Vec<(&'static str, String)>,
    secret: String,
    app_url: String,
}

impl Things {
    async fn make(w: &World, app: &App) -> Self {
        let acme = &w.acme;
        app.answer(Answer { body: MARKUP.into(), headers: vec![("location", MARKUP.into())], ..302.into() });
        let pipe = acme.pipe(app, json!({"name": MARKUP, "retry_schedule": []})).await;
        acme.patch(&format!("/sources/{}", pipe.source.id), json!({"name": MARKUP})).await;
        acme.patch(&format!("/routes/{}", pipe.route), json!({"event_types": [MARKUP, format!("{MARKUP}x")]})).await;
        let body = json!({"id": MARKUP, "type": MARKUP, "account": MARKUP, MARKUP: MARKUP, "data": {"object": {"id": MARKUP}}});
        let event = accepted(pipe.source.event(&body).header("x-note", MARKUP)).await;
        status(pipe.source.with_secret("whsec_wrong").event(&body)).await;
        acme.event_when(&event, "dead").await;
        let bulk = json!({"action": "dismiss", "dead_letters": {"cause": "timeout"}, "note": MARKUP});
        let email = format!("{}@example.com", fastrand::u32(..));
        acme.member(&email, "viewer").await;
        let allow = format!(
            "INSERT INTO allowances SELECT {0}, id, '127.0.0.1:{0}', 0 FROM tenants WHERE name NOT IN ('Other', 'My team')",
            free_port()
        );
        sea_orm::ConnectionTrait::execute_unprepared(&w.deployment.database().await, &allow).await.unwrap();

        let id = |made: Value| text(&made["id"]);
        let newest = async |path: &str| id(acme.list(path).await.remove(0));
        for limited in ["/channels", "/listeners"] {
            for old in acme.list(limited).await {
                acme.delete(&format!("{limited}/{}", id(old))).await;
            }
        }
        let listener = id(acme.post("/listeners", json!({"source_id": pipe.source.id, "url": app.url})).await);
        let channel =
            id(acme.post("/channels", json!({"kind": "slack", "address": format!("{}/slack", app.url)})).await);
        let ids = vec![
            ("receipts", newest("/receipts?receipt_status=rejected").await),
            ("dead-letters", newest("/dead-letters").await),
            ("addresses", newest("/allowed-addresses").await),
            ("bulk-actions", id(acme.post("/bulk-actions", bulk).await)),
            ("members", acme.member_id(&email).await),
            (
                "invitations",
                id(acme.post("/invitations", json!({"email": format!("i{email}"), "role": "viewer"})).await),
            ),
            ("api-keys", id(acme.post("/api-keys", json!({"name": MARKUP, "role": "viewer"})).await)),
            ("channels", channel),
            ("listeners", listener),
            ("links", id(acme.post(&format!("/targets/{}/links", pipe.target), json!({"name": MARKUP})).await)),
            ("tenants", acme.id.clone()),
            ("staff", acme.member_id(&email).await),
            ("sources", pipe.source.id.clone()),
            ("targets", pipe.target),
            ("routes", pipe.route),
            ("events", event),
        ];
        Self { ids, secret: newest(&format!("/sources/{}/secrets", pipe.source.id)).await, app_url: app.url.clone() }
    }

    fn id(&self, kind: &str) -> &str {
        &self.ids.iter().find(|(each, _)| kind.ends_with(each)).unwrap().1
    }

    fn path(&self, pattern: &str, tenant: &str) -> String {
        let id = pattern.split_once("/{id}").map_or("", |(before, _)| self.id(before));
        let query = match pattern.rsplit('/').next().unwrap() {
            "new" if pattern.contains("bulk-actions") => "?action=replay&of=dead_letters".into(),
            "statement" => format!("?source_id={}&from=2027-01-01&to=2027-12-31", self.id("sources")),
            "search" if pattern.contains("host") => "?q=a".into(),
            "events" if pattern.contains("listeners") => "?at_once=true".into(),
            "reconciliations" | "missing-events" => format!("?source_id={}", self.id("sources")),
            _ => String::new(),
        };
        pattern
            .replace("{tenant}", tenant)
            .replace("{id}", id)
            .replace("{secret}", &self.secret)
            .replace("{link}", self.id("links"))
            .replace("{token}", "x")
            .replace("{list}", "events")
            + &query
    }

    /// Input that is good enough to get as far as the checks of role and tenant.
    fn input(&self, method: &Method, pattern: &str) -> Value {
        match (method.as_str(), pattern.rsplit('/').next().unwrap()) {
            ("DELETE", _) if pattern.contains("host/tenants") => json!({"name": "Not its name"}),
            ("DELETE", "tenant") => json!({"name": "Not its name"}),
            ("GET" | "DELETE", _) => json!({}),
            (_, "tenants") => json!({"name": "A", "owner": "a@example.com"}),
            (_, "suspend") => json!({"reason": "A"}),
            (_, "staff") => json!({"email": "a@example.com", "role": "support"}),
            (_, "allowed-addresses") => json!({"url": self.app_url, "address": "127.0.0.1"}),
            (_, "listeners") => json!({"source_id": self.id("sources"), "url": self.app_url}),
            (_, "taken") => json!({"event_ids": []}),
            (_, "links") if pattern.starts_with("/t/") => json!({"consumer": "A"}),
            (_, "links") => json!({"name": "A"}),
            (_, "sources") => json!({"name": "A", "provider": "stripe"}),
            (_, "secrets") => json!({"secret": "whsec_more"}),
            (_, "test") if pattern.contains("sources") => json!({"target_ids": [self.id("targets")]}),
            (_, "connect") => json!({"url": self.app_url}),
            (_, "routes") => json!({"source_id": self.id("sources"), "target_id": self.id("targets")}),
            _ if pattern.ends_with("routes/preview") => json!({"source_id": self.id("sources")}),
            (_, "bulk-actions" | "preview") => json!({"action": "replay", "dead_letters": {"cause": "dns"}}),
            (_, "channels") => json!({"kind": "slack", "address": self.app_url}),
            (_, "erasures" | "erase") => json!({"q": "nobody@example.com"}),
            (_, "tenant") => json!({"name": "Acme"}),
            (_, "invitations") => json!({"email": "new@example.com", "role": "viewer"}),
            (_, "api-keys") => json!({"name": "A", "role": "viewer"}),
            (_, "dismiss") if pattern.starts_with("/t/") => {
                json!({"delivery_id": self.id("dead-letters"), "note": "A"})
            }
            (_, "dismiss") => json!({"note": "A"}),
            (_, "role") => json!({"role": "viewer"}),
            ("PATCH", _) if pattern.contains("members") => json!({"role": "viewer"}),
            _ => json!({}),
        }
    }
}

/// The same person, with a key and with a browser.
struct Caller {
    key: Tenant,
    browser: Visitor,
}

impl Caller {
    async fn try_route(&self, things: &Things, method: &Method, pattern: &str, tenant: &str) -> u16 {
        let (path, input) = (things.path(pattern, tenant), things.input(method, pattern));
        if let Some(path) = path.strip_prefix("/api/v1") {
            return self.key.call(method.clone(), path, input).await.0;
        }
        let fields: Vec<_> = input
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str().or(value[0].as_str()).unwrap()))
            .collect();
        let shown =
            if method == Method::GET { self.browser.get(&path).await } else { self.browser.post(&path, &fields).await };
        if shown.location().starts_with("/login") { 401 } else { shown.status }
    }
}

async fn every_route_admits_exactly_the_roles_that_it_should(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    let (mut members, other) = (Vec::new(), w.deployment.tenant("Other").await);
    for role in ROLES {
        members.push(Caller {
            key: w.acme.as_role(role).await,
            browser: w.acme.member(&format!("{role}@example.com"), role).await,
        });
    }
    let stranger = Caller { browser: other.owner().await, key: other.clone() };
    let mut nobody = Caller { key: other.clone(), browser: Visitor::new(&w.gateway.url) };
    nobody.key.key = String::new();

    let operator = Caller { key: other.clone(), browser: hosting::operator(&w).await };
    let browser = hosting::appoint(&w, &operator.browser, "staff@example.com", "support").await;
    let support = Caller { key: hosting::host_key(&w, &browser).await, browser };
    let mut things = Things::make(&w, &app).await;

    for (least, method, pattern) in table() {
        let route = format!("{method} {pattern}");
        let status = nobody.try_route(&things, &method, &pattern, &w.acme.id).await;
        if least == "anyone" {
            assert!(status < 500 && status != 403, "{route}: {status}");
            continue;
        }
        assert_eq!(status, 401, "{route} by nobody");
        if ["staff", "operator"].contains(&least) {
            let refusal = if pattern.starts_with("/api") { 401 } else { 404 };
            assert_eq!(members[3].try_route(&things, &method, &pattern, "").await, refusal, "{route} by an owner");
            let status = support.try_route(&things, &method, &pattern, "").await;
            assert!(
                if least == "staff" { [200, 422].contains(&status) } else { status == 403 },
                "{route} by support staff: {status}"
            );
        } else if pattern.starts_with("/t/") && (least != "viewer" || pattern.ends_with("{list}")) {
            assert_eq!(operator.try_route(&things, &method, &pattern, &w.acme.id).await, 403, "{route} by an operator");
        }
        let Some(least) = ROLES.iter().position(|role| *role == least) else { continue };
        if pattern.starts_with("/t/") {
            assert_eq!(stranger.try_route(&things, &method, &pattern, &w.acme.id).await, 404, "{route} by a stranger");
        }
        if pattern.contains("{id}") {
            assert_eq!(
                stranger.try_route(&things, &method, &pattern, &other.id).await,
                404,
                "{route} with our id in their tenant"
            );
        }
        for (rank, member) in members.iter().enumerate() {
            let status = member.try_route(&things, &method, &pattern, &w.acme.id).await;
            let is_right = if rank < least { status == 403 } else { status < 400 || [409, 422].contains(&status) };
            assert!(is_right, "{route} by a {}: {status}", ROLES[rank]);
            let uses_it_up = ["delete", "retire", "revoke", "remove", "withdraw", "dismiss", "replay"]
                .iter()
                .any(|word| route.to_lowercase().contains(word));
            if rank >= least && uses_it_up {
                things = Things::make(&w, &app).await;
            }
        }
    }
}

async fn markup_stays_text_on_every_page(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    let (things, owner) = (Things::make(&w, &app).await, w.acme.owner().await);
    w.acme.patch("/tenant", json!({"name": MARKUP})).await;
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(["q", "type", "since", "next"].map(|name| (name, MARKUP)))
        .finish();
    let pages = table().filter(|(_, method, path)| {
        method == Method::GET
            && path.starts_with("/t/")
            && !["/body", "/curl", "{list}"].iter().any(|end| path.ends_with(end))
    });
    let paths = pages
        .map(|(_, _, pattern)| things.path(&pattern, &w.acme.id))
        .chain([w.acme.invite("new@example.com", "viewer").await, "/account".into()]);
    for path in paths {
        for path in [format!("{path}{}view=raw&{query}", if path.contains('?') { '&' } else { '?' }), path] {
            let shown = owner.get(&path).await;
            assert!(shown.status == 303 || shown.html.contains("&#60;img src=x"), "{path}: {shown:?}");
            assert!(!shown.html.contains("<img src=x") && !shown.html.contains(")>\"'"), "{path}");
            assert!(shown.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
        }
    }
    let operator = hosting::operator(&w).await;
    for path in [
        "/operator".into(),
        format!("/operator/lookup?{query}"),
        format!("/operator/tenants/{}", w.acme.id),
        "/operator/staff".into(),
    ] {
        let shown = operator.get(&path).await;
        assert!(shown.html.contains("&#60;img src=x") || path.ends_with("staff"), "{path}");
        assert!(!shown.html.contains("<img src=x"), "{path}");
    }
    let download = owner.get(&things.path("/t/{tenant}/receipts/{id}/body", &w.acme.id)).await;
    assert_eq!(
        ["content-disposition", "content-security-policy"].map(|name| &download.headers[name]),
        ["attachment", "sandbox; default-src 'none'"]
    );

    // The command, run by a real shell, sends what the target was sent.
    let command = owner.get(&things.path("/t/{tenant}/events/{id}/curl", &w.acme.id)).await.html;
    assert!(
        tokio::process::Command::new("sh")
            .args(["-c", &command])
            .env("no_proxy", "*")
            .output()
            .await
            .unwrap()
            .status
            .success()
    );
    // The app also stands in for Slack, which may have heard of the dead letter by now.
    let deliveries: Vec<_> = app.received().into_iter().filter(|got| !got.uri.ends_with("/slack")).collect();
    let [original, copy] = &deliveries[..] else { panic!("{} requests", deliveries.len()) };
    assert_eq!((&copy.body, copy.header("x-note")), (&original.body, MARKUP));
}

async fn masked_roles_see_no_personal_data(stack: Stack) {
    let (w, app) = (
        world(stack).await,
        App::answering(Answer { body: br#"{"error":"no user Lovelace","status":"failed"}"#.into(), ..410.into() })
            .await,
    );
    let pipe = w.acme.connect(&w.acme.stripe().await, &format!("{}?token=hunter2", app.url), json!({})).await;
    let shown = json!({"id": "evt_1", "type": "invoice.paid", "created": 1_798_761_600, "updated_at": "2027-01-01T10:00:00Z", "paid": true,
        "customer": "cus_NffrFeUfNV2Hib", "order_id": 820_982_911_946_154_508_u64, "total_price": "42.10", "amount": 1_234_500, "currency": "eur"});
    let hidden = json!({"email": "ada@example.com", "name": "Lovelace", "phone": 447_700_900_123_u64, "contact": 447_700_900_123_u64, "user_id": "ada@example.com",
        "address": {"state": "Surrey", "line1": "Ockham Park"}, "client_secret": "pi_3Nabc_secret_hunter2", "dob": "1815-12-10T00:00:00Z",
        "by_email": {"ada@example.com": 1}, "by_phone": {"447700900123": 1}, "tags": ["Lovelace"], "tax_id": "hunter2"});
    let event =
        accepted(pipe.source.event(&json!({"shown": shown, "hidden": hidden})).header("x-customer", "Lovelace")).await;
    let form = accepted(
        pipe.source
            .signed("id=7&From=%2B447700900123&Body=Lovelace")
            .header("content-type", "application/x-www-form-urlencoded"),
    )
    .await;
    let xml = accepted(pipe.source.signed("<name>Lovelace</name>")).await;
    let moved = App::answering(Answer { headers: vec![("location", "/hooks/hunter2".into())], ..301.into() }).await;
    let moved = w.acme.pipe(&moved, json!({"retry_schedule": []})).await.source.send("evt_moved").await;
    w.acme.settled().await;

    let (key, browser) = (w.acme.as_role("support").await, w.acme.member("sam@example.com", "support").await);
    assert_eq!(key.get(&format!("/events/{event}/body")).await["shown"], shown);
    let mut paths = vec![format!("/targets/{}", pipe.target), format!("/sources/{}", pipe.source.id)];
    let headers = format!("/receipts/{}/headers", event.replace("ev_", "rcp_"));
    assert!(w.acme.get(&headers).await.to_string().contains(r#"["x-customer","Lovelace"]"#));
    paths.extend([headers, "/dead-letters".into()]);
    for id in [&event, &form, &xml, &moved] {
        paths.extend([
            format!("/events/{id}"),
            format!("/events/{id}?view=raw"),
            format!("/receipts/{}/body", id.replace("ev_", "rcp_")),
        ]);
    }
    for path in paths {
        let answers = [
            key.request(Method::GET, &path).send().await.unwrap().text().await.unwrap(),
            browser.get(&format!("/t/{}{path}", key.id)).await.html,
        ];
        for private in [
            "Lovelace",
            "ada@",
            "7700900123",
            "Surrey",
            "Ockham",
            "hunter2",
            "1815-",
            pipe.source.url.rsplit('/').next().unwrap(),
        ] {
            assert!(answers.iter().all(|answer| !answer.contains(private)), "{private} at {path}");
        }
    }
    assert_eq!(key.list(&format!("/events?q={event}")).await.len(), 1);
    assert_eq!(w.acme.list("/audit-log").await[0]["action"], "log.search");
}
