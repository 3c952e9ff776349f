//! The example handlers in `docs/handlers/`, behind a real gateway. Their own database is PostgreSQL on either stack.

use std::{fs::File, process::Command};

use serde_json::json;

use crate::{
    support::{senders::*, *},
    world,
};

on_both_stacks!(node, python_3, rust);

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/handlers");

async fn node(stack: Stack) {
    let mut node = with(Command::new("node"), &["--input-type=module"]);
    node.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/node"))
        .stdin(File::open(format!("{FOLDER}/handler.js")).unwrap());
    does_its_work_once(stack, node).await;
}

async fn python_3(stack: Stack) {
    does_its_work_once(stack, with(python(), &[&format!("{FOLDER}/handler.py")])).await;
}

async fn rust(stack: Stack) {
    does_its_work_once(stack, Command::new(built("examples/handler"))).await;
}

async fn does_its_work_once(stack: Stack, mut handler: Command) {
    let (w, shop, port) = (world(stack).await, Deployment::new(Stack::Scaled).await, free_port());
    shop.execute(include_str!("../docs/handlers/schema.sql")).await;
    let url = format!("http://127.0.0.1:{port}/");
    let pipe = w.acme.connect(&w.acme.stripe().await, &url, json!({"retry_schedule": vec![1; 60]})).await;
    handler
        .env("PORT", port.to_string())
        .env("WEBHOOK_SECRET", &pipe.secret)
        .env("DATABASE_URL", &shop.env["DATABASE_URL"]);
    // It is killed, since a suite that a shell runs in the background hands down an ignored SIGINT.
    let mut handler = tokio::process::Command::from(handler);
    let _handler = handler.stderr(std::process::Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let send = async |id: &str, kind: &str, created: i64| {
        let object = json!({"id": "in_1", "object": "invoice", "status": kind});
        accepted(pipe.source.event(
            &json!({"id": id, "type": format!("invoice.{kind}"), "created": created, "data": {"object": object}}),
        ))
        .await
    };
    let state = async || {
        [shop.rows("handled").await, shop.rows("shipments").await, shop.rows("invoices WHERE status = 'void'").await]
    };
    w.acme.event_when(&send("evt_new", "void", 200).await, "completed").await;

    // Work that fails takes its record with it, so the retry does it.
    shop.execute("ALTER TABLE shipments ADD CONSTRAINT broken CHECK (false)").await;
    let late = send("evt_old", "paid", 100).await;
    w.acme.event_when(&late, "retrying").await;
    assert_eq!(state().await, [1, 0, 1]);
    shop.execute("ALTER TABLE shipments DROP CONSTRAINT broken").await;
    w.acme.event_when(&late, "completed").await;
    assert_eq!(state().await, [2, 1, 1], "a stale event ships, and writes no state");

    for (how, expected) in
        [("include_completed", [2, 1, 1]), ("reprocess", [3, 2, 1]), ("include_completed", [3, 2, 1])]
    {
        w.acme.post(&format!("/events/{late}/replay"), json!({how: true})).await;
        w.acme.event_when(&late, "completed").await;
        assert_eq!(state().await, expected, "{how}");
    }
    let (time, body) = (now().to_string(), b"{}");
    let forged = client()
        .post(&url)
        .header("webhook-id", "a")
        .header("webhook-signature", standard_signature("AAAA", "a", &time, body));
    assert_eq!(status(forged.header("webhook-timestamp", time).body(&body[..])).await, 401);
}
