//! Providers as pure functions, and `hookledger verify`, against the test vectors.

use std::{io::Write, process::Stdio};

use hookledger::{ids::SourceId, providers, request::Request, time::Time};
use serde_json::{Value, json};

use crate::support::{Vector, built, vectors};

fn vector(name: &str) -> Vector {
    vectors().into_iter().find(|vector| vector.name == name).unwrap()
}

fn verify(input: String) -> (bool, Vec<Value>) {
    let directory = tempfile::tempdir().unwrap();
    let mut command = std::process::Command::new(built("hookledger"));
    let mut child = command
        .arg("verify")
        .current_dir(&directory)
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    std::thread::spawn(move || stdin.write_all(input.as_bytes()));
    let output = child.wait_with_output().unwrap();
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    (
        output.status.success(),
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect(),
    )
}

#[test]
fn every_vector_gets_its_verdict() {
    let (succeeded, verdicts) = verify(include_str!("data/vectors.jsonl").into());
    assert_eq!((succeeded, verdicts.len()), (true, 387));
    for (vector, verdict) in vectors().iter().zip(verdicts) {
        assert_eq!(
            (&verdict["valid"], verdict["reason"].is_null()),
            (&json!(vector.valid), vector.valid),
            "{}: {verdict}",
            vector.name
        );
        for (field, expected) in [("event_id", &vector.event_id), ("event_type", &vector.event_type)] {
            assert!(expected.as_ref().is_none_or(|expected| verdict[field] == *expected), "{}: {verdict}", vector.name);
        }
    }
}

#[test]
fn verify_keeps_in_step_past_blank_and_broken_lines() {
    let good = include_str!("data/vectors.jsonl").lines().next().unwrap();
    let (succeeded, verdicts) =
        verify(format!("\u{feff}{good}\r\n\r\n{{\"provider\": \"stirpe\"}}\nnot json\n  {good}"));
    assert_eq!(
        (succeeded, verdicts.iter().map(|verdict| verdict["valid"].clone()).collect()),
        (false, json!([true, false, false, true]))
    );
    assert_eq!(verdicts[1]["reason"], "Line 3: `stirpe` is not a provider.");
}

#[test]
fn a_rejection_says_why() {
    let on = |provider: &str, name| Vector { provider: provider.into(), ..vector(name) };
    let cases = [
        (on("stripe", "github/valid"), 0, "This looks like a GitHub request on a Stripe source."),
        (on("github", "intercom/valid"), 0, "This looks like an Intercom request on a GitHub source."),
        (vector("shopify/missing-header"), 0, "The request has no x-shopify-hmac-sha256 header."),
        (vector("standard-webhooks/missing-id"), 0, "The request has no webhook-id header."),
        (vector("typeform/hex-instead-of-base64"), 0, "No secret of this source matches the signature."),
        (vector("stripe/no-timestamp"), 0, "The stripe-signature header is malformed."),
        (vector("stripe/valid"), 7200, "The signature is right, but 2 hours old; the limit is 5 minutes."),
        (vector("stripe/wrong-secret"), 7200, "No secret of this source matches the signature."),
        (
            vector("standard-webhooks/valid"),
            -1200,
            "The signature is right, but dated 20 minutes ahead; the limit is 5 minutes.",
        ),
    ];
    for (vector, later, reason) in cases {
        assert_eq!(vector.verdict(&vector.request(), vector.now + later).unwrap_err().to_string(), reason);
    }
}

#[test]
fn tolerance_covers_the_retries_of_senders_that_may_not_sign_afresh() {
    let windows = [
        ("stripe", 290),
        ("polar", 290),
        ("discord", 600),
        ("zoom", 5100),
        ("linear", 25_260),
        ("mailgun", 28_800),
        ("slack", 86_400),
        ("paddle", 259_200),
    ];
    for (provider, window) in windows {
        let vector = vector(&format!("{provider}/valid"));
        assert_eq!(
            [window, window * 2].map(|later| vector.verdict(&vector.request(), vector.now + later).is_ok()),
            [true, false],
            "{provider}"
        );
    }
}

#[test]
fn ids_that_only_look_usable_make_no_key() {
    let has_key =
        |vector: &Vector, request: &Request| vector.provider().facts(&vector.provider().read(request)).dedupe_key;
    for provider in ["woocommerce", "sentry", "twilio", "postmark", "dropbox", "meta", "xero", "zoom"] {
        let vector = vector(&format!("{provider}/valid"));
        assert_eq!(has_key(&vector, &vector.request()), None, "{provider}");
    }
    let zendesk = vector("zendesk/valid");
    assert_eq!(
        has_key(&zendesk, &Request { body: r#"{"id": 7, "status": "open"}"#.into(), ..zendesk.request() }),
        None
    );

    // For each: a change that a retry makes, and one that makes another event.
    let changes = [
        ("mailgun", ["\"1790000060\"", "\"1790000999\""], ["1790000059.5", "1790100000.5"]),
        ("adyen", ["14:14:20Z", "14:15:20Z"], ["\"success\":\"true\"", "\"success\":\"false\""]),
        ("hubspot", ["\"attemptNumber\":0", "\"attemptNumber\":1"], ["\"objectId\":1", "\"objectId\":2"]),
        ("sendgrid", ["widget", "gadget"], ["e94387558ff6fd0ffa952b", "another"]),
    ];
    for (provider, retry, other) in changes {
        let vector = vector(&format!("{provider}/valid"));
        let [same, retried, different] =
            [["", ""], retry, other].map(|[from, to]| has_key(&vector, &vector.edited(from, to)).unwrap());
        assert!(same == retried && same != different, "{provider}");
    }
}

#[test]
fn a_body_that_could_be_read_two_ways_is_rejected() {
    let forged_item =
        r#"[{"NotificationRequestItem":{"additionalData":{"hmacSignature":"AAAA"},"eventCode":"REFUND"}},{"#;
    let cases = [
        ("aws-sns/valid", "{", r#"{"Message":"forged","#),
        ("adyen/valid", r#""amount":"#, r#""eventCode":"REFUND","amount":"#),
        ("adyen/valid", "[{", forged_item),
        ("adyen/valid", "}}]", r#"}},{"NotificationRequestItem":{"eventCode":"REFUND"}}]"#),
        ("gitea/form-encoded-signed-over-decoded-payload", "payload=", "payload=forged&payload="),
        ("twilio/valid", "To=", "Extra=1&To="),
    ];
    for (name, from, to) in cases {
        let vector = vector(name);
        assert!(vector.verdict(&vector.edited(from, to), vector.now).is_err(), "{name}");
    }
    let twilio = vector("twilio/get-request");
    assert!(twilio.verdict(&Request { body: "{}".into(), ..twilio.request() }, twilio.now).is_err());
}

#[test]
fn certificates_come_only_from_the_senders_own_hosts() {
    let topic = "arn:aws:sns:us-east-1:000000000000:fake";
    let cases = [
        ("aws-sns", "https://sns.us-east-1.amazonaws.com/a.pem", true),
        ("aws-sns", "http://sns.us-east-1.amazonaws.com/a.pem", false),
        ("aws-sns", "https://sns.s3-us-east-1.amazonaws.com/a.pem", false),
        ("aws-sns", "https://sns.eu-west-1.amazonaws.com/a.pem", false),
        ("aws-sns", "https://sns.us-east-1.amazonaws.com.example/a.pem", false),
        ("aws-sns", "https://sns.us-east-1.amazonaws.com@a.example/a.pem", false),
        ("aws-sns", "https://sns.us-east-1.amazonaws.com:8443/a.pem", false),
        ("aws-sns", "https://sns.us-east-1.amazonaws.com/?Action=Publish&a.pem", false),
        ("paypal", "https://api.sandbox.paypal.com/v1/notifications/certs/CERT-1", true),
        ("paypal", "https://api.paypal.com/v1/notifications/certs/../../other", false),
        ("paypal", "https://notpaypal.com/v1/notifications/certs/CERT-1", false),
    ];
    for (provider, url, is_trusted) in cases {
        let vector = vector(&format!("{provider}/valid"));
        let (provider, mut request) = (vector.provider(), vector.edited("https://never-fetch.invalid/cert.pem", url));
        request.headers.set("paypal-cert-url", url.as_bytes());
        let secret = provider.secret(&if provider.slug == "paypal" { "WEBHOOK1" } else { topic }.into());
        assert_eq!(
            provider.certificate_url(&provider.read(&request), &[secret]).is_ok_and(|url| url.is_some()),
            is_trusted,
            "{url}"
        );
    }
    let valid = vector("aws-sns/valid");
    let pinned = |topic: &str| {
        Vector { secret: format!("{topic}\n{}", valid.secret), ..valid.clone() }.verdict(&valid.request(), valid.now)
    };
    assert_eq!((pinned(topic).is_ok(), pinned(&format!("{topic}2")).is_ok()), (true, false));
}

#[test]
fn a_secret_that_cannot_be_right_is_refused_and_an_unusual_one_is_not() {
    let cases = [
        ("stripe", "sk_live_abc", "no-prefix at all"),
        ("stripe", "whsec_••••••••", "whsec_é"),
        ("slack", "xoxb-1-2", "x"),
        ("paystack", "pk_live_abc", "sk_live_abc"),
        ("adyen", "not hex", "deadBEEF"),
        ("discord", "abcd", &"AB".repeat(32)),
        ("postmark", "password", "user:pass:word"),
        ("aws-sns", "orders", "arn:aws-cn:sns:cn-north-1:123456789012:orders.fifo"),
        (
            "sendgrid",
            "bm90IGEga2V5",
            &format!("-----BEGIN PUBLIC KEY-----\r\n{}\r\n-----END PUBLIC KEY-----", vector("sendgrid/valid").secret),
        ),
    ];
    for (provider, wrong, unusual) in cases {
        assert_eq!(
            [wrong, unusual].map(|secret| providers::find(provider).unwrap().check_secret(secret).is_ok()),
            [false, true],
            "{provider}"
        );
    }
}

#[test]
fn no_input_panics_a_provider() {
    let (mut random, vectors) = (fastrand::Rng::with_seed(4), vectors());
    for _ in 0..10_000 {
        let vector = random.choice(&vectors).unwrap();
        let provider = if random.bool() {
            vector.provider()
        } else {
            random.choice(providers::all().collect::<Vec<_>>()).unwrap()
        };
        let mut mangle = |bytes: &[u8]| {
            let (mut bytes, at) = (bytes.to_vec(), random.usize(..=bytes.len()));
            let junk: &[&[u8]] = &[
                b"",
                b"\xff\xfe",
                b"\0",
                b"\\ud800",
                b"[[[[",
                b"\"",
                b"=,; ",
                b"9999999999999999999999e999",
                b"-",
                "é".as_bytes(),
            ];
            if random.u8(..3) == 0 {
                bytes.splice(at..random.usize(at..=bytes.len()), random.choice(junk).unwrap().iter().copied());
            }
            bytes
        };
        let original = vector.request();
        let (url, secret) =
            (String::from_utf8_lossy_owned(mangle(original.url.as_bytes())), mangle(vector.secret.as_bytes()));
        let headers = original.headers.iter().map(|(name, value)| (name, mangle(value))).collect();
        let mut request = Request { url, headers, body: mangle(&original.body).into(), ..original };
        let (secrets, now) =
            ([provider.secret(&String::from_utf8_lossy(&secret).as_ref().into())], Time::from_seconds(vector.now));
        let reading = provider.read(&request);
        let verdict = provider.verify(&reading, &secrets, now);
        _ = (
            provider.certificate_url(&reading, &secrets),
            provider.greet(&reading, &secrets, &verdict, SourceId(1)),
            provider.reply(&reading),
        );
        assert!(provider.facts(&reading).event_type.is_none_or(|kind| !kind.contains('\0')));
        provider.sign(&mut request, &secrets, 0, None, now);
    }
}

#[test]
fn changing_any_signed_byte_fails_verification() {
    for vector in vectors().into_iter().filter(|vector| vector.name.ends_with("/valid")) {
        let original = vector.request();
        let within =
            |text: &str| memchr::memmem::find(&original.body, text.as_bytes()).map(|at| at..at + text.len()).unwrap();
        let signed = match vector.provider.as_str() {
            "gitlab" | "telegram" | "postmark" => continue,
            "mailgun" => within("79b637b7070017c4a5e119745ccf219ea153d32a247ae644c1"),
            "adyen" | "aws-sns" => within("widget order"),
            _ => 0..original.body.len(),
        };
        for at in signed {
            let mut body = original.body.to_vec();
            body[at] ^= 1;
            assert!(
                vector.verdict(&Request { body: body.into(), ..original.clone() }, vector.now).is_err(),
                "{} at {at}",
                vector.name
            );
        }
    }
}
