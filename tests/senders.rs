//! Every kind of sender, through a running gateway.

use std::io::Write;

use aws_lc_rs::{rand::SystemRandom, signature};
use data_encoding::{BASE64, HEXLOWER};
use hookledger::{ledger::entities::body, providers, request::Request, time::Time};
use reqwest::{Method, RequestBuilder};
use sea_orm::EntityTrait;
use serde_json::{Value, json};

use crate::{
    browser::{describe, run_node},
    support::{senders::*, *},
    world, world_on,
};

on_both_stacks!(
    every_provider_is_received_and_forwarded_as_its_sender_would_send_it,
    handshakes_are_answered_while_deliveries_are_paused,
    notion_offers_its_secret_only_during_set_up,
    credentials_are_not_stored_shown_or_forwarded,
    routes_match_actions_and_any_element_of_a_batch,
    a_mailgun_token_vouches_for_one_body,
    certificates_are_fetched_once_and_a_failure_is_503,
    a_sender_that_we_do_not_know_is_described_by_options,
    a_source_can_limit_its_senders_behind_a_proxy,
    real_bodies_show_sensibly,
    official_libraries_accept_what_we_forward,
);

fn post(source: &Sender, request: &Request) -> RequestBuilder {
    request
        .headers
        .iter()
        .fold(source.post(), |post, (name, value)| post.header(name, value))
        .body(request.body.clone())
}

async fn answer(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

async fn every_provider_is_received_and_forwarded_as_its_sender_would_send_it(stack: Stack) {
    let (w, app, vectors) = (world(stack).await, App::start().await, vectors());
    let mut through_ingest = 0;
    for provider in providers::all().filter(|provider| !provider.is_published) {
        let vector = vectors.iter().find(|vector| vector.name == format!("{}/valid", provider.slug));
        let secret = vector
            .map_or(if provider.slug == "basic" { "user:password" } else { "whsec_c2VjcmV0" }, |vector| &vector.secret);
        let source = w
            .acme
            .post(
                "/sources",
                json!({"name": "A", "provider": provider.slug, "secret": provider.is_signed().then_some(secret)}),
            )
            .await;
        let (pipe, secrets) = (
            w.acme.connect(&Sender::new(&source, secret), &app.url, json!({})).await,
            [provider.secret(&secret.into())],
        );
        let test =
            w.acme.post(&format!("/sources/{}/test", pipe.source.id), json!({"target_ids": [pipe.target]})).await;
        let event = w.acme.event_when(&text(&test["event_id"]), "completed").await;
        assert!(event["type"].is_string() || provider.slug == "dropbox", "{event}");

        // A request signed a while ago, or failing that the vector, if it has no time in it.
        let signed = provider
            .sample(&pipe.source.url, None, &secrets, Time::now() - std::time::Duration::from_secs(200))
            .unwrap();
        let passes = |request: &Request| provider.verify(&provider.read(request), &secrets, Time::now()).is_ok();
        let Some(request) = [signed].into_iter().chain(vector.map(Vector::request)).find(passes) else { continue };
        w.acme.event_when(&accepted(post(&pipe.source, &request)).await, "completed").await;
        let got = app.received().pop().unwrap();
        let forwarded = Request {
            method: "POST".into(),
            url: app.url.clone(),
            headers: got.headers.iter().collect(),
            body: got.body.clone(),
        };
        let later =
            provider.verify(&provider.read(&forwarded), &secrets, Time::now() + std::time::Duration::from_secs(200));
        assert!(got.body == request.body && got.is_signed_with(&pipe.secret), "{}", provider.slug);
        assert!(
            later.is_ok() || provider.handler_note.is_some() && provider.slug != "square",
            "{}: {later:?}",
            provider.slug
        );
        through_ingest += 1;
    }
    // The rest have public keys, tokens or a signature in the body, and tests of their own.
    assert_eq!((providers::all().count(), through_ingest), (53, 45));
}

async fn handshakes_are_answered_while_deliveries_are_paused(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    let source = async |provider, secret| {
        w.acme.connect(&w.acme.source(provider, secret).await, &app.url, json!({"paused": true})).await.source
    };
    let signed = |slug, source: &Sender, body: Value| {
        let (provider, mut request) =
            (providers::find(slug).unwrap(), Request { body: body.to_string().into(), ..Request::default() });
        provider.sign(&mut request, &[provider.secret(&source.secret.as_str().into())], 0, None, Time::now());
        post(source, &request)
    };
    let get = |source: &Sender, query: &str| client().get(format!("{}?{query}", source.url));
    let (slack, zoom, xero) =
        (source("slack", "slack").await, source("zoom", "FAKE_test_only_zoom_A").await, source("xero", "xero").await);
    let (meta, validation) = (
        source("meta", "s").await,
        json!({"event": "endpoint.url_validation", "payload": {"plainToken": "FAKEplainToken0001"}}),
    );
    let intent = json!({"events": [], "firstEventSequence": 0, "lastEventSequence": 0, "entropy": "X"});
    let key = signature::Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let public_key = HEXLOWER.encode(signature::KeyPair::public_key(&key).as_ref());
    let discord = source("discord", &public_key).await;
    let by_discord = |body: &'static str| {
        let (time, post) = (now().to_string(), discord.post().body(body));
        post.header("x-signature-ed25519", HEXLOWER.encode(key.sign(format!("{time}{body}").as_bytes()).as_ref()))
            .header("x-signature-timestamp", time)
    };
    let form = |source: &Sender, body: &'static str| {
        source.post().header("content-type", "application/x-www-form-urlencoded").body(body)
    };

    let handshakes = [
        (
            signed("slack", &slack, json!({"type": "url_verification", "challenge": "a\"b"})),
            200,
            r#"{"challenge":"a\"b"}"#,
        ),
        (form(&slack, "ssl_check=1&token=x"), 200, ""),
        (
            signed("zoom", &zoom, validation.clone()),
            200,
            r#"{"plainToken":"FAKEplainToken0001","encryptedToken":"180cb27647a09e26c6e00c8a9f55a1b4f24988b8d30ae9a9b6bba696abaa85cc"}"#,
        ),
        (signed("xero", &xero, intent.clone()), 200, ""),
        (get(&meta, &format!("hub.mode=subscribe&hub.challenge=1158&hub.verify_token={}", meta.id)), 200, "1158"),
        (get(&source("dropbox", "s").await, "challenge=%3Cscript%3E"), 200, "<script>"),
        (form(&source("woocommerce", "s").await, "webhook_id=3"), 200, ""),
        (client().request(Method::HEAD, source("intercom", "s").await.url), 200, ""),
        (by_discord(r#"{"id":"1","type":1}"#), 200, r#"{"type":1}"#),
        (by_discord(r#"{"type":0}"#), 204, ""),
    ];
    for (request, status, body) in handshakes {
        assert_eq!(answer(request).await, (status, body.into()));
    }
    let standard = source("standard-webhooks", "whsec_FAKEtestONLYfakeSECRETA000000000").await;
    let proof = standard.post().header("webhook-challenge", "FAKEchallenge").send().await.unwrap();
    assert_eq!(proof.headers()["webhook-challenge-response"], "v1,agLyGwK2NrceFiJxQ7AksoXfmVjaaj30SGv/6US5jHE=");
    for request in [
        zoom.post().json(&validation),
        xero.post().json(&intent),
        get(&meta, "hub.mode=subscribe&hub.challenge=1&hub.verify_token=no"),
    ] {
        assert_eq!(status(request).await, 401);
    }
    assert_eq!(
        (w.acme.list("/receipts?receipt_status=handshake").await.len(), w.deployment.rows("events").await),
        (11, 0)
    );

    assert_eq!(answer(by_discord(r#"{"type":1,"event":{"type":"ENTITLEMENT_CREATE"}}"#)).await, (204, String::new()));
    assert_eq!(answer(by_discord(r#"{"id":"2","type":2}"#)).await, (200, r#"{"type":5}"#.into()));
    assert_eq!((w.acme.list("/events?processing_status=pending").await.len(), app.count()), (2, 0));
}

async fn notion_offers_its_secret_only_during_set_up(stack: Stack) {
    let w = world(stack).await;
    let source = Sender::new(&w.acme.post("/sources", json!({"name": "N", "provider": "notion"})).await, "");
    let (owner, page) = (w.acme.owner().await, format!("/t/{}/sources/{}", w.acme.id, source.id));
    assert_eq!(status(source.post().json(&json!({"verification_token": "secret_first"}))).await, 200);
    let receipt = text(&w.acme.list("/receipts").await[0]["id"]);
    assert_eq!(answer(w.acme.request(Method::GET, &format!("/receipts/{receipt}/body"))).await.1, "");
    assert!(owner.get(&page).await.html.contains("Take the token"));
    assert_eq!(owner.post_for_secret(&format!("{page}/take-secret"), &[]).await, "secret_first");

    assert_eq!(status(source.post().json(&json!({"verification_token": "secret_evil"}))).await, 401);
    assert_eq!(w.acme.call(Method::POST, &format!("/sources/{}/take-secret", source.id), Value::Null).await.0, 409);
    accepted(
        source
            .post()
            .header(
                "x-notion-signature",
                format!("sha256={}", HEXLOWER.encode(&hmac_sha256(b"secret_first", &[b"{}"]))),
            )
            .body("{}"),
    )
    .await;
}

async fn credentials_are_not_stored_shown_or_forwarded(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    type Give = fn(&Sender) -> RequestBuilder;
    let cases: [(_, _, _, Give); 5] = [
        ("gitlab", "hunter2", json!({}), |source| source.post().header("x-gitlab-token", "hunter2")),
        ("basic", "user:hunter2", json!({}), |source| source.post().basic_auth("user", Some("hunter2"))),
        ("token", "hunter2", json!({}), |source| source.post().header("authorization", "bearer hunter2")),
        ("token", "hunter2", json!({"header": " X-Api-Key "}), |source| source.post().header("x-api-key", "hunter2")),
        ("token", "hunter2", json!({"header": "query:key"}), |source| {
            client().get(format!("{}?order=7&key=hunter2", source.url))
        }),
    ];
    for (provider, secret, options, give) in cases {
        let source = w
            .acme
            .post("/sources", json!({"name": "A", "provider": provider, "secret": "user:other", "options": options}))
            .await;
        let source = w.acme.connect(&Sender::new(&source, secret), &app.url, json!({})).await.source;
        assert_eq!(status(give(&source)).await, 401);
        w.acme.post(&format!("/sources/{}/secrets", source.id), json!({"secret": secret})).await;
        accepted(give(&source)).await;
        // The rejected one was kept with its credential, sealed.
        let is_found = async || {
            (w.acme.get(&format!("/sources/{}/rejections", source.id)).await["recoverable"] == 1).then_some(())
        };
        eventually("it would pass now", is_found).await;
    }
    let stored = body::Entity::find().all(&w.deployment.database().await).await.unwrap();
    let stored: String =
        stored.iter().map(|body| format!("{}{}", body.url, String::from_utf8_lossy(&body.headers))).collect();
    let everything = format!("{stored}{:?}", app.wait_for(5).await);
    assert!(
        everything.contains("/webhooks?order=7")
            && !everything.contains("hunter2")
            && !everything.contains(&BASE64.encode(b"user:hunter2")),
        "{everything}"
    );
}

async fn routes_match_actions_and_any_element_of_a_batch(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    let batch = |kind| json!({"events": [{"eventCategory": "CONTACT", "eventType": "UPDATE"}, {"eventCategory": "INVOICE", "eventType": kind}]});
    let cases = [
        ("github", "issues.opened", json!({"action": "opened"}), json!({"action": "closed"})),
        ("xero", "invoice.create", batch("CREATE"), batch("UPDATE")),
    ];
    for (slug, pattern, wanted, unwanted) in cases {
        let (pipe, provider) = (
            w.acme.connect(&w.acme.source(slug, "s").await, &app.url, json!({})).await,
            providers::find(slug).unwrap(),
        );
        w.acme.patch(&format!("/routes/{}", pipe.route), json!({"event_types": [pattern]})).await;
        for (body, outcome) in [(unwanted, "ignored"), (wanted.clone(), "completed")] {
            let mut request = Request {
                headers: [("x-github-event", "issues")].into_iter().collect(),
                body: body.to_string().into(),
                ..Request::default()
            };
            provider.sign(&mut request, &[provider.secret(&"s".into())], 0, None, Time::now());
            w.acme.event_when(&accepted(post(&pipe.source, &request)).await, outcome).await;
        }
        assert_eq!(app.received().pop().unwrap().json(), wanted);
        assert_eq!(w.acme.get(&format!("/routes/{}/review", pipe.route)).await["unmatched_patterns"], json!([]));
    }
}

async fn a_mailgun_token_vouches_for_one_body(stack: Stack) {
    let w = world(stack).await;
    let (source, time) = (w.acme.source("mailgun", "key").await, now().to_string());
    let sign = |token: &str| HEXLOWER.encode(&hmac_sha256(b"key", &[time.as_bytes(), token.as_bytes()]));
    let with = |id| {
        source.post().json(&json!({"signature": {"timestamp": time, "token": "t1", "signature": sign("t1")}, "event-data": {"id": id}}))
    };
    assert_eq!(accepted(with("real")).await, accepted(with("real")).await);
    assert_eq!(
        answer(with("forged")).await,
        (401, "Its signature has been seen before, with a different body.".into())
    );
    assert_eq!(w.deployment.rows("dedupe_keys").await, 1);

    let parts = [("attachment-1", "\u{1}\u{2}"), ("timestamp", &time), ("token", "t2"), ("signature", &sign("t2"))];
    let body = parts
        .map(|(name, value)| format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n"))
        .concat()
        + "--b--\r\n";
    accepted(source.post().header("content-type", "multipart/form-data; boundary=b").body(body)).await;
}

async fn certificates_are_fetched_once_and_a_failure_is_503(stack: Stack) {
    let (mut deployment, authority, host) = (Deployment::new(stack).await, Authority::new(), App::answering(500).await);
    deployment.impersonate(&authority, &host, &["sns.us-east-1.amazonaws.com", "api.paypal.com"]).await;
    let (w, key) = (world_on(deployment).await, rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap());
    let (pem, key) = (
        rcgen::CertificateParams::default().self_signed(&key).unwrap().pem(),
        signature::RsaKeyPair::from_pkcs8(&key.serialize_der()).unwrap(),
    );
    let sign = |text: String| {
        let mut signed = vec![0; key.public_modulus_len()];
        key.sign(&signature::RSA_PKCS1_SHA256, &SystemRandom::new(), text.as_bytes(), &mut signed).unwrap();
        BASE64.encode(&signed)
    };
    let (topic, time) = ("arn:aws:sns:us-east-1:123456789012:orders", jiff::Timestamp::now().to_string());
    let (sns, paypal) = (w.acme.source("aws-sns", topic).await, w.acme.source("paypal", "WEBHOOK1").await);
    let by_sns = |id: &str, topic: &str, kind: &str| {
        let mut fields =
            vec![("Message", "hello"), ("MessageId", id), ("Timestamp", &time), ("TopicArn", topic), ("Type", kind)];
        if kind != "Notification" {
            fields.extend([
                ("SubscribeURL", "https://sns.us-east-1.amazonaws.com/?Action=ConfirmSubscription"),
                ("Token", "t"),
            ]);
        }
        fields.sort();
        let signature = sign(fields.iter().map(|(name, value)| format!("{name}\n{value}\n")).collect());
        fields.extend([
            ("SignatureVersion", "2"),
            ("Signature", &signature),
            ("SigningCertURL", "https://sns.us-east-1.amazonaws.com/a.pem"),
        ]);
        sns.post().json(&fields.into_iter().collect::<std::collections::BTreeMap<_, _>>())
    };
    let body = r#"{"id":"WH-1"}"#;
    let headers = [
        ("transmission-id", "t1".into()),
        ("transmission-time", time.clone()),
        ("cert-url", "https://api.paypal.com/v1/notifications/certs/C".into()),
        ("transmission-sig", sign(format!("t1|{time}|WEBHOOK1|{}", crc32fast::hash(body.as_bytes())))),
    ];
    let by_paypal = || {
        headers
            .iter()
            .fold(paypal.post().body(body), |post, (name, value)| post.header(format!("paypal-{name}"), value))
    };

    assert_eq!((status(by_sns("1", topic, "Notification")).await, status(by_paypal()).await), (503, 503));
    host.answer(Answer { body: pem.into(), ..200.into() });
    assert_eq!(status(by_sns("0", topic, "SubscriptionConfirmation")).await, 200);
    for request in [by_sns("1", topic, "Notification"), by_sns("2", topic, "Notification"), by_paypal(), by_paypal()] {
        accepted(request).await;
    }
    assert_eq!(
        answer(by_sns("3", &topic.replace("123", "666"), "Notification")).await.1,
        "It is from a topic that this source does not name."
    );
    let fetched: Vec<_> = host.received().into_iter().skip(2).map(|request| request.uri).collect();
    assert_eq!(fetched, ["/a.pem", "/?Action=ConfirmSubscription", "/v1/notifications/certs/C"]);
}

async fn a_sender_that_we_do_not_know_is_described_by_options(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    let (source, owner) = (
        w.acme.connect(&w.acme.source("hmac", "6b6579").await, &app.url, json!({})).await.source,
        w.acme.owner().await,
    );
    let fields = [
        ("header", " X-Acme-Sig "),
        ("prefix", "s="),
        ("encoding", "base64"),
        ("secret_encoding", "hex"),
        ("signed_content", "{timestamp}:{body}"),
        ("timestamp_header", "X-Acme-Time"),
        ("id_path", "$.meta.id"),
        ("type_path", "header:X-Kind"),
        ("resource_path", "items.0.sku"),
        ("time_path", "at"),
        ("tolerance_seconds", "3600"),
        ("reply_status", "202"),
        ("reply_type", "application/json"),
        ("reply_body", "{\"ok\":true}"),
        ("dedupe_key", ""),
    ];
    assert_eq!(owner.post(&format!("/t/{}/sources/{}/advanced", w.acme.id, source.id), &fields).await.status, 303);
    let body = r#"{"meta":{"id":12345678901234567890123},"items":[{"sku":"A-1"}],"at":"2027-01-01T00:00:00Z"}"#;
    let sign =
        |time: &str| format!("s={}", BASE64.encode(&hmac_sha256(b"key", &[time.as_bytes(), b":", body.as_bytes()])));
    let sent_ago = |seconds: i64| {
        let time = ((now() - seconds) * 1000).to_string();
        source.post().header("x-acme-sig", sign(&time)).header("x-acme-time", time).header("x-kind", "order").body(body)
    };
    assert_eq!(
        (answer(sent_ago(3000)).await, status(sent_ago(0)).await, status(sent_ago(4000)).await),
        ((202, r#"{"ok":true}"#.into()), 202, 401)
    );
    let ([event], got) = (&w.acme.list("/events").await[..], &app.wait_for(1).await[0]) else {
        panic!("the second is a duplicate")
    };
    assert_eq!(
        ["provider_event_id", "type", "resource", "occurred_at"].map(|field| text(&event[field])),
        ["12345678901234567890123", "order", "A-1", "2027-01-01T00:00:00.000Z"]
    );
    assert!(
        got.header("x-acme-sig") == sign(got.header("x-acme-time"))
            && got.header("x-acme-time").parse::<i64>().unwrap() > (now() - 100) * 1000
    );

    let refused = [
        ("hmac", "signed_content", json!("{timestamp}")),
        ("hmac", "header", json!("not a header")),
        ("stripe", "header", json!("x-other")),
        ("stripe", "reply", json!({"content_type": "text/html", "body": "<script>"})),
        ("stripe", "allowed_senders", json!(["nearby"])),
    ];
    for (provider, option, value) in refused {
        let (status, problem) = w
            .acme
            .call(Method::POST, "/sources", json!({"name": "A", "provider": provider, "options": {option: value}}))
            .await;
        assert_eq!((status, text(&problem["field"])), (422, option.into()));
    }
    for (key, events) in [("body-sha256", 1), ("None", 2)] {
        let open = Sender::new(
            &w.acme
                .post(
                    "/sources",
                    json!({"name": "A", "provider": "none", "options": {"id_path": "id", "dedupe_key": key}}),
                )
                .await,
            "",
        );
        let ids = [accepted(open.post().body(r#"{"id":1}"#)).await, accepted(open.post().body(r#"{"id":1}"#)).await];
        assert_eq!(w.acme.list(&format!("/events?source_id={}", open.id)).await.len(), events);
        for page in ["/log".into(), "/sources".into(), format!("/sources/{}", open.id), format!("/events/{}", ids[0])] {
            assert!(owner.get(&format!("/t/{}{page}", w.acme.id)).await.html.contains("warn\">Unverified"), "{page}");
        }
    }
}

async fn a_source_can_limit_its_senders_behind_a_proxy(stack: Stack) {
    for (trusted, expected) in [("", [401, 401, 401]), ("127.0.0.1, 10.0.0.0/8", [200, 200, 401])] {
        let mut deployment = Deployment::new(stack).await;
        deployment.env.extend([
            ("HOOKLEDGER_TRUSTED_PROXIES", trusted.into()),
            ("HOOKLEDGER_PUBLIC_URL", "https://hooks.example.com".into()),
        ]);
        let w = world_on(deployment).await;
        let source = w.acme.post("/sources", json!({"name": "A", "provider": "square", "secret": "s", "options": {"allowed_senders": ["198.51.100.0/24"]}})).await;
        let (signature, source) = (
            BASE64.encode(&hmac_sha256(b"s", &[text(&source["url"]).as_bytes(), b"{}"])),
            Sender::new(&source, "s").at(&w.gateway.url),
        );
        let from = |chain| {
            source
                .post()
                .header("x-square-hmacsha256-signature", &signature)
                .header("x-forwarded-host", "evil.example")
                .header("x-forwarded-for", chain)
                .body("{}")
        };
        let chains = ["198.51.100.7", "203.0.113.1, 198.51.100.7, 10.0.0.2", "198.51.100.7, 203.0.113.1"];
        assert_eq!(futures_util::future::join_all(chains.map(|chain| status(from(chain)))).await, expected);
    }
}

async fn real_bodies_show_sensibly(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    let (source, owner) = (w.acme.pipe(&app, json!({})).await.source, w.acme.owner().await);
    let gzip = |bytes: &[u8]| {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(bytes).unwrap();
        packer.finish().unwrap()
    };
    let cases = [
        (
            "application/json",
            "gzip",
            gzip(br#"{"id":"evt_packed","n":820982911946154508.10}"#),
            "<u>820982911946154508.10</u>",
        ),
        ("application/json", "gzip", gzip(&vec![b' '; 40 << 20]), "of binary data"),
        ("application/json", "identity", b"{\"a\":\"\\u0000\\ud800\0\"}".into(), "\\u0000\\ud800\u{2400}"),
        ("application/json", "identity", "[".repeat(100_000).into(), "This is only the start"),
        (
            "application/json",
            "identity",
            format!("[{}1]", "\"some text\",".repeat(2_100_000)).into(),
            "This is only the start",
        ),
        ("application/json", "identity", Vec::new(), "(empty)"),
        ("text/plain; charset=iso-8859-1", "identity", b"caf\xe9".into(), "café"),
        (
            "application/x-www-form-urlencoded",
            "identity",
            b"a=1&a=two+words".into(),
            "<b>a</b> = <i>1</i>\n<b>a</b> = <i>two words</i>",
        ),
        ("application/xml", "identity", b"<order/>".into(), "&#60;order/&#62;"),
    ];
    for (content_type, encoding, body, shown) in cases {
        let id = accepted_when_able(
            source.signed(body.clone()).header("content-type", content_type).header("content-encoding", encoding),
        )
        .await;
        w.acme.event_when(&id, "completed").await;
        let (got, page) =
            (app.received().pop().unwrap(), owner.get(&format!("/t/{}/events/{id}", w.acme.id)).await.html);
        assert!(got.body == body && got.header("content-encoding") == encoding);
        assert!(page.contains(shown) && page.len() < 70_000, "{shown} in {} bytes", page.len());
    }
    assert_eq!(w.acme.list("/events?q=evt_packed").await.len(), 1);
}

async fn official_libraries_accept_what_we_forward(stack: Stack) {
    run_node(&["drop-in.js"], describe(&world(stack).await).await).await;
}
