//! "Did we get it?": search, lists of ids, receipts, exports and statements.

use std::time::Duration;

use hookledger::search::pace::Pace;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    support::{senders::*, *},
    world,
};

on_both_stacks!(
    any_id_like_value_finds_its_events,
    a_common_term_pages_and_combines_with_filters,
    the_answer_covers_failures_duplicates_and_rejections,
    a_miss_says_what_was_searched_and_what_went_wrong,
    a_list_of_ids_is_checked,
    many_rejections_do_not_hide_an_event,
    heavy_bodies_do_not_stop_the_index,
    exports_are_whole_and_stay_text,
    a_statement_follows_its_time_zone,
);

async fn any_id_like_value_finds_its_events(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    let (source, other) = (w.acme.pipe(&app, json!({})).await.source, w.deployment.tenant("Other").await);
    let body = r##"{"id":"evt_1Ticket","type":"invoice.paid","data":{"object":{"id":"pi_3Nabc_x","order":"#10482",
        "customer":"cus_NffrFeUfNVxHib","email":"Ada\u0040Example.com","big":8209829119461545081,"off":"50%_off",
        "lines":[{"gid":"gid://shopify/Order/450789469"}],"note":"Refund for <grace@example.com>, see RMA-7781.",
        "by":{"user_90210x":1},"inner":"{\"ref\":\"deep-99\"}","phone":"+44 7700 900123","name":"Zoë"}}}"##;
    let event = accepted(source.signed(body)).await;
    let form = source.signed("id=f1&From=%2B15551234567&payload=%7B%22a%22%3A%22in-form-1%22%7D");
    let form = accepted(form.header("content-type", "application/x-www-form-urlencoded")).await;
    let parts = "--b\r\ncontent-disposition: form-data; name=\"to\"\r\n\r\npart@example.com\r\n--b--\r\n";
    let multipart = accepted(source.signed(parts).header("content-type", "multipart/form-data; boundary=b")).await;
    let theirs = accepted(other.stripe().await.signed(body)).await;
    other.indexed().await;

    let whole = [
        event.to_uppercase().as_str(),
        " \"EVT_1ticket\" ",
        "pi_3Nabc_x",
        "#10482",
        "10482",
        "# 10482.",
        "CUS_nffrfeufnvxhib",
        "“ada@example.com”",
        "<mailto:ADA@example.com>",
        "8209829119461545081",
        "50%_off",
        "user_90210x",
        "deep-99",
        "+447700900123",
        "ZOË",
    ]
    .map(str::to_owned);
    let (words, support) = (["450789469", "grace@example.com", "rma-7781"], w.acme.as_role("support").await);
    for query in &whole {
        assert_eq!(w.acme.found(query, "").await, [event.as_str()], "{query}");
        assert_eq!(support.found(query, "").await, [event.as_str()], "{query}");
    }
    for query in words {
        assert_eq!(w.acme.found(query, "").await, [event.as_str()], "{query}");
        assert!(support.found(query, "").await.is_empty(), "a masked role found the word {query}");
    }
    for (query, id) in [("+15551234567", &form), ("in-form-1", &form), ("part@example.com", &multipart)] {
        assert_eq!(w.acme.found(query, "").await, [id.as_str()], "{query}");
    }
    let misses = [
        "pi_3Nabc",
        "pi_3Nabc_y",
        "#1048",
        "104820",
        "8209829119461545080",
        "8.209829119461545e18",
        "ada@example.co",
        "%",
        "50%",
        "pi_%",
        "pi_3Nabc*",
        "' OR 1=1 --",
        "a OR b",
        "\"",
        "\0",
        "example.com",
        theirs.as_str(),
    ];
    for query in misses {
        assert!(w.acme.found(query, "").await.is_empty(), "{query}");
    }
    assert_eq!(other.found("#10482", "").await, [theirs]);
    assert_eq!(support.answer("#10482", "").await["matches"][0]["field"], "body.data.object.order");
    assert_eq!(w.acme.list("/audit-log").await[0]["detail"], "10482");
    assert_eq!(w.acme.call(Method::GET, &format!("/search?q={}", "x".repeat(1001)), Value::Null).await.0, 422);
}

async fn a_common_term_pages_and_combines_with_filters(stack: Stack) {
    let (w, app, failing) = (world(stack).await, App::start().await, App::answering(410).await);
    let (busy, broken) = (w.acme.pipe(&app, json!({})).await.source, w.acme.pipe(&failing, json!({})).await.source);
    let dead = accepted(broken.event(&stripe_event("evt_dead", "rare.type"))).await;
    let before = jiff::Timestamp::now() + std::time::Duration::from_millis(1);
    // Enough for more than one of PostgreSQL's runs.
    if stack == Stack::Scaled {
        w.acme.indexed().await;
        w.deployment.execute("UPDATE search_runs SET postings = 30000").await;
    }
    let mut all = busy.send_many("evt_", 2500).await;
    busy.send("evt_7").await;
    w.acme.settled().await;
    w.acme.indexed().await;
    let repeated = all[7].clone();
    all.push(dead.clone());
    all.sort_by(|a, b| b.cmp(a));
    assert_eq!(w.acme.found("invoice", "").await, all);
    let filters = [
        format!("source_id={}", broken.id),
        "type=rare.type".into(),
        "processing_status=dead".into(),
        format!("until={before}"),
    ];
    for filter in filters {
        assert_eq!(w.acme.found("invoice", &filter).await, [dead.as_str()], "{filter}");
    }
    assert!(w.acme.found("rare.type", "processing_status=completed").await.is_empty());
    for query in ["invoice", "in_evt_7"] {
        let duplicates = w.acme.list(&format!("/receipts?q={query}&receipt_status=duplicate")).await;
        assert_eq!(
            duplicates.iter().map(|receipt| text(&receipt["event_id"])).collect::<Vec<_>>(),
            [repeated.as_str()]
        );
    }
    let answer = w.acme.answer("invoice", "").await;
    assert_eq!((text(&answer["matches"][0]["event_id"]), &answer["has_more"]), (dead, &json!(true)));
    assert!(stack == Stack::Embedded || w.deployment.rows("search_runs").await == 2);
}

async fn the_answer_covers_failures_duplicates_and_rejections(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    app.script(|request| {
        if request.json()["id"] == "bad" { Answer { body: b"Lovelace".into(), ..410.into() } } else { 200.into() }
    });
    let pipe = w.acme.pipe(&app, json!({})).await;
    w.acme.patch(&format!("/routes/{}", pipe.route), json!({"event_types": ["invoice.*"]})).await;
    let event = |id: &str, kind: &str| json!({"id": id, "type": kind, "email": "ada@example.com", "order": format!("order-{id}")});
    let bad = accepted(pipe.source.event(&event("bad", "invoice.paid"))).await;
    for (id, kind) in [("good", "invoice.paid"), ("good", "invoice.paid"), ("other", "payout.paid")] {
        accepted(pipe.source.event(&event(id, kind))).await;
    }
    assert_eq!(status(pipe.source.with_secret("whsec_wrong").event(&event("forged", "invoice.paid"))).await, 401);
    w.acme.settled().await;
    w.acme.indexed().await;
    let answer = w.acme.answer("ada@example.com", "").await;
    assert_eq!(
        answer["summary"],
        "We received 3 events with it: 1 failed for good, 1 was ignored and 1 was delivered. 1 came more than \
         once, which changed nothing. It is also in 1 request that we rejected, unverified."
    );
    let order: Vec<_> = answer["matches"]
        .as_array()
        .unwrap()
        .iter()
        .map(|each| json!([each["processing_status"], each["is_verified"]]))
        .collect();
    assert_eq!(json!(order), json!([["dead", true], [null, false], ["ignored", true], ["completed", true]]));
    for (query, words) in [
        ("order-good", "It came again once"),
        ("order-other", "No route wanted it"),
        ("order-forged", "rejected, so it is unverified"),
    ] {
        assert!(text(&w.acme.answer(query, "").await["summary"]).contains(words), "{query}");
    }

    let (receipt, detail) = (
        text(&w.acme.get(&format!("/events/{bad}/receipt")).await["text"]),
        w.acme.get(&format!("/events/{bad}")).await,
    );
    for part in [
        &bad,
        &text(&detail["body_sha256"]),
        &text(&detail["received_at"]),
        "Signature: valid",
        "Sender's id: bad",
        "answered 410",
    ] {
        assert!(receipt.contains(part), "{part} in {receipt}");
    }
    assert!(["ada@", "Lovelace", "127.0.0.1"].iter().all(|private| !receipt.contains(private)), "{receipt}");
}

async fn a_miss_says_what_was_searched_and_what_went_wrong(stack: Stack) {
    let mut w = world(stack).await;
    let source = w.acme.stripe().await;
    let summary = text(&w.acme.answer("evt_none", "").await["summary"]);
    assert!(summary.starts_with("Nothing with “evt_none” reached stripe between "), "{summary}");
    assert!(
        summary.ends_with("The index is up to date. There were no rejections, refusals or outages then."),
        "{summary}"
    );

    status(source.with_secret("whsec_wrong").invoice("evt_forged")).await;
    _ = source.signed(vec![b' '; (32 << 20) + 1]).send().await;
    w.acme.indexed().await;
    w.gateway.signal("TERM");
    w.gateway.exit().await;
    let stopped = std::time::Instant::now();
    eventually("it has been down for a while", async || (stopped.elapsed().as_secs() >= 2).then_some(())).await;
    // With no worker, nothing is indexed.
    w.gateway = w.deployment.spawn(w.deployment.port, &["serve", "--roles", "ingest,web"]).ready().await;
    let event = source.send("evt_late").await;
    assert_eq!(w.acme.found("evt_late", "").await, [event]);
    let was_down = async || {
        Some(w.acme.answer("in_evt_late", "").await).filter(|answer| text(&answer["summary"]).contains("were down"))
    };
    let answer = eventually("the outage is known", was_down).await;
    let (summary, searched) = (text(&answer["summary"]), &answer["searched"]);
    assert!(
        summary.contains("we rejected 1 request (searched too), refused 1 request for size or load and were down for"),
        "{summary}"
    );
    assert_eq!((&searched["source_ids"], searched["outages"].as_array().unwrap().len()), (&json!([source.id]), 1));
    assert!(summary.contains("The index has only got to"), "{summary}");
    let earlier = w.acme.answer("in_evt_late", "until=2024-06-01").await;
    assert_eq!(json!([earlier["searched"]["rejected"], earlier["searched"]["outages"]]), json!([0, []]));
}

async fn a_list_of_ids_is_checked(stack: Stack) {
    let w = world(stack).await;
    let (source, unverified) =
        (w.acme.stripe().await, w.acme.post("/sources", json!({"name": "Any", "provider": "none"})).await);
    source.send("evt_1").await;
    accepted(Sender::new(&unverified, "").post().body(r#"{"order": 820982911946154508}"#)).await;
    status(source.with_secret("whsec_wrong").invoice("evt_2")).await;
    w.acme.indexed().await;
    let list = "\u{feff}Webhook export;;\r\n\r\nCreated;Event ID;Amount\r\n1.1.2027;EVT_1 ;1,5\r\n;;\r\n2.1.2027;evt_2;2\r\n\
        2.1.2027;evt_3;2\r\n3.1.2027;'820982911946154508;7\r\n";
    let check = async |query: &str, list: &str| {
        let response =
            w.acme.request(Method::POST, &format!("/lookups?{query}")).body(list.to_owned()).send().await.unwrap();
        response.json::<Value>().await.unwrap()
    };
    let outcomes = |lookup: Value| {
        json!(
            lookup["ids"]
                .as_array()
                .unwrap()
                .iter()
                .map(|id| json!([id["is_received"], id["receipt"]["receipt_status"]]))
                .collect::<Vec<_>>()
        )
    };
    assert_eq!(
        outcomes(check("", list).await),
        json!([[true, "accepted"], [false, "rejected"], [false, null], [true, "accepted"]])
    );
    assert_eq!(check(&format!("source_id={}", source.id), list).await["received"], 1);
    // Old values are still found beside one that every later event has, and a stretch of misses hides nothing.
    source.send_many("evt_many_", 1100).await;
    w.acme.indexed().await;
    let misses = (0..250).map(|n| format!("none_{n}\n"));
    let values = (0..150).map(|n| format!("in_evt_many_{}\n", n * 7));
    let long: String = ["820982911946154508\ninvoice.paid\n".into()].into_iter().chain(misses).chain(values).collect();
    let lookup = check("", &long).await;
    assert_eq!((&lookup["received"], &lookup["missing"]), (&json!(152), &json!(250)));
    assert_eq!(lookup["ids"][401]["receipt"]["provider_event_id"], "evt_many_1043");
    assert_eq!(lookup["ids"][1]["receipt"]["id"], w.acme.get("/receipts").await["data"][0]["id"]);
    // The same where the common value is in another source, or leaves only a rejected request to find.
    let elsewhere = check(&format!("source_id={}", text(&unverified["id"])), "invoice.paid\n820982911946154508").await;
    assert_eq!(outcomes(elsewhere), json!([[false, null], [true, "accepted"]]));
    assert_eq!(outcomes(check("", "invoice.paid\nevt_2").await), json!([[true, "accepted"], [false, "rejected"]]));
    // An event counts before a later rejected request.
    status(source.with_secret("whsec_wrong").invoice("evt_1")).await;
    w.acme.indexed().await;
    assert_eq!(outcomes(check("", "in_evt_1").await), json!([[true, "accepted"]]));
    assert!(text(&check("", "id\n8.20983E+17").await["detail"]).contains("line 2 has 8.20983E+17"));
    assert_eq!(check("", &(0..10_001).map(|n| format!("e{n}\n")).collect::<String>()).await["status"], 422);
}

async fn exports_are_whole_and_stay_text(stack: Stack) {
    let w = world(stack).await;
    let source = w.acme.stripe().await;
    let mut all = source.send_many("evt_", 600).await;
    let odd = ["=1+1", "+1", "@SUM(A1)", "\t=1", "0012", "8209829119461545081", "1E5", "3/4"];
    for id in odd.into_iter().chain(["a,\"b\"\nc;=1"]) {
        all.push(accepted(source.event(&json!({"id": id}))).await);
    }
    all.sort_by(|a, b| b.cmp(a));
    let export = async |path: &str| {
        w.acme.request(Method::GET, &format!("/exports/{path}")).send().await.unwrap().bytes().await.unwrap()
    };
    let lines = export("events?format=JSONL").await;
    let lines: Vec<Value> =
        str::from_utf8(&lines).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines, w.acme.list("/events").await);
    let table = export(&format!("events?source_id={}", source.id)).await;
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(&table[..]).deserialize().map(Result::unwrap).collect();
    assert_eq!(rows.iter().map(|row| row["id"].clone()).collect::<Vec<_>>(), all);
    let cells: Vec<_> = rows[..10].iter().rev().map(|row| row["provider_event_id"].clone()).collect();
    assert_eq!((&cells[1..9], &*cells[9]), (&odd.map(|id| format!("'{id}"))[..], "a,\"b\"\nc;'=1"));
    assert!(cells[0].starts_with("evt_") && table.starts_with("\u{feff}id,".as_bytes()));
    for list in ["receipts", "sources", "channels", "api-keys", "invitations"] {
        assert_eq!(
            csv::Reader::from_reader(&export(list).await[..]).records().count(),
            w.acme.list(&format!("/{list}")).await.len(),
            "{list}"
        );
    }
    let viewer = w.acme.as_role("viewer").await;
    for (path, status) in [("audit-log", 403), ("nothing", 404), ("events?format=xls", 422), ("sources?type=a", 422)] {
        assert_eq!(viewer.call(Method::GET, &format!("/exports/{path}"), Value::Null).await.0, status, "{path}");
    }
}

async fn a_statement_follows_its_time_zone(stack: Stack) {
    let (w, app) = (world(stack).await, App::start().await);
    app.script(|request| if text(&request.json()["id"]).starts_with("bad") { 410.into() } else { 200.into() });
    let source = w.acme.pipe(&app, json!({})).await.source;
    for id in ["good", "good", "bad1", "bad2", "bad3"] {
        source.send(id).await;
    }
    status(source.with_secret("whsec_wrong").invoice("forged")).await;
    w.acme.settled().await;
    for letter in &w.acme.list("/dead-letters").await[..2] {
        w.acme
            .post(&format!("/dead-letters/{}/dismiss", text(&letter["id"])), json!({"note": "Refunded by hand"}))
            .await;
    }
    let statement = async |from: &str, to: &str, zone: &str| {
        w.acme.get(&format!("/statement?source_id={}&from={from}&to={to}&time_zone={zone}", source.id)).await
    };
    let now = jiff::tz::TimeZone::get("Asia/Kathmandu").unwrap().to_datetime(jiff::Timestamp::now()).date();
    let (yesterday, today) = (now.yesterday().unwrap().to_string(), now.strftime("%Y/%-m/%-d").to_string());
    let both = statement(&yesterday, &today, "asia/kathmandu").await;
    assert!(text(&both["since"]).ends_with("T18:15:00.000Z"));
    assert_eq!(
        both["receipts"],
        json!({"received": 6, "accepted": 4, "duplicate": 1, "rejected": 1, "handshake": 0, "rejected_not_kept": 0, "refused": 0})
    );
    assert_eq!(
        both["events"],
        json!({"pending": 0, "retrying": 0, "completed": 1, "dead": 1, "dismissed": 2, "ignored": 0})
    );
    let group = &both["dismissed"][0];
    assert_eq!(
        json!([group["count"], group["note"], text(&group["dismissed_by"]).starts_with("First key")]),
        json!([2, "Refunded by hand", true])
    );
    assert_eq!(w.acme.list(&format!("/dismissals?source_id={}", source.id)).await.len(), 2);

    // Counts on either side of each end of a day on which the clocks changed.
    let quarters = ["2026-03-28T22:45Z", "2026-03-28T23:00Z", "2026-03-29T21:45Z", "2026-03-29T22:00Z"];
    for (quarter, total) in quarters.into_iter().zip([1, 10, 100, 1000]) {
        let start = quarter.parse::<jiff::Timestamp>().unwrap().as_millisecond();
        w.deployment
            .execute(&format!(
                "INSERT INTO rollups SELECT tenant_id, 900, {start}, id, 0, 1, {total}, {start} FROM sources"
            ))
            .await;
    }
    let short_day = statement("2026-03-29", "2026-03-29", "Europe/Berlin").await;
    assert_eq!(
        json!([short_day["receipts"]["duplicate"], short_day["events"]["dead"], short_day["dismissed"]]),
        json!([110, 0, []])
    );
    let unknown = format!("/statement?source_id={}&from=2026-01-01&to=2026-01-02&time_zone=Mars", source.id);
    assert_eq!(w.acme.call(Method::GET, &unknown, Value::Null).await.1["field"], "time_zone");
}

#[tokio::test]
async fn a_lost_index_is_built_again() {
    let mut w = world(Stack::Embedded).await;
    let event = w.acme.stripe().await.send("evt_1").await;
    w.acme.indexed().await;
    w.gateway.signal("TERM");
    w.gateway.exit().await;
    std::fs::remove_file(w.deployment.directory.path().join("hookledger-data/search.db")).unwrap();
    w.gateway = w.deployment.start().await;
    w.acme.indexed().await;
    assert_eq!(w.acme.found("in_evt_1", "").await, [event]);
}

async fn many_rejections_do_not_hide_an_event(stack: Stack) {
    let w = world(stack).await;
    let source = w.acme.stripe().await;
    for _ in 0..11 {
        status(source.with_secret("whsec_wrong").invoice("evt_1")).await;
    }
    w.acme.indexed().await;
    assert_eq!(w.acme.answer("evt_1", "").await["is_received"], false);
    source.send("evt_1").await;
    let page = w.acme.owner().await.get(&format!("/t/{}/search?q=evt_1", w.acme.id)).await.html;
    assert!(w.acme.answer("evt_1", "").await["is_received"] == true && page.contains("Yes, we got it"));
}

/// Together they are small as stored, and take longer to read than one step may.
async fn heavy_bodies_do_not_stop_the_index(stack: Stack) {
    use std::io::Write;
    let deployment = Deployment::new(stack).await;
    let _ingest = deployment.spawn(deployment.port, &["serve", "--roles", "ingest,web"]).ready().await;
    let acme = deployment.tenant("Acme").await;
    let (source, mut sent) = (acme.stripe().await, Vec::new());
    // Together they have more terms than one step takes.
    let values: String = (0..80_000).map(|value| format!("{value},")).collect();
    for n in 0..8 {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(format!("[{values}\"ref_{n}\"]").as_bytes()).unwrap();
        sent.push(accepted(source.signed(packed.finish().unwrap()).header("content-encoding", "gzip")).await);
    }
    let _worker = deployment.start_another("worker").await;
    acme.indexed().await;
    for (n, event) in sent.into_iter().enumerate() {
        assert_eq!(acme.found(&format!("ref_{n}"), "").await, [event]);
    }
}

#[test]
fn the_index_gives_way_to_a_busy_ingest_until_it_is_far_behind() {
    let pace = |sizes: &[i64], seconds| Pace::of(sizes, Duration::from_secs(seconds));
    assert_eq!([pace(&[], 0), pace(&[3; 16], 0)], [Pace::Full; 2]);
    assert_eq!([pace(&[4; 16], 0), pace(&[31; 16], 9)], [Pace::Gentle; 2]);
    assert_eq!(pace(&[32; 16], 29), Pace::Stopped);
    assert_eq!([pace(&[31; 16], 10), pace(&[512; 16], 30)], [Pace::Full; 2]);
    // A few large commits are what follows one slow flush, and not a load.
    assert_eq!(pace(&[[512; 4], [1; 4], [1; 4], [1; 4]].concat(), 0), Pace::Full);
}
