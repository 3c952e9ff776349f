//! `hookledger listen`: a source's events, brought to an app on this machine.
//!
//! The gateway keeps a queue for each listener, and an event leaves it only once the app has had it. All that is
//! kept here is the listener's id.

use std::{
    cell::RefCell,
    fs::File,
    io::{Seek, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::Context;
use data_encoding::{BASE64, HEXLOWER};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{
    client::{Client, Exit, typed_url},
    local_app::LocalApp,
    output::{Output, harmless, plain},
};
use crate::{
    ids::{EventId, ListenerId},
    operations::{Page, listeners::Forward},
    request::{Headers, Request},
    settings::create_private_dir,
    vault::token_hash,
};

const SAVE_EVERY: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// Requests are signed when they are fetched, so older ones are fetched again.
const FRESH_FOR: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Listen {
    /// A source's id or name
    source: String,
    /// Your app, such as http://localhost:3000/webhooks
    #[arg(value_name = "URL")]
    app: String,
    /// Skip what arrived while it was stopped
    #[arg(long)]
    from_now: bool,
}

struct Session<'a> {
    client: &'a Client,
    app: LocalApp,
    path: String,
    out: Output,
    /// Events that the app has had, and that the gateway does not yet know of.
    taken: RefCell<Vec<EventId>>,
}

/// Locked, since two listeners in one place would each get some events and miss others.
fn open_place(names: [&str; 3]) -> anyhow::Result<File> {
    let usual = || std::env::home_dir().map(|home| home.join(".local/state"));
    let state = std::env::var_os("XDG_STATE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from).or_else(usual);
    let directory = state.context("set HOME or XDG_STATE_HOME, so that it can save its place")?.join("hookledger");
    let path = directory.join(format!("listen-{}", HEXLOWER.encode(&token_hash(&names.join(" "))[..8])));
    let open = || {
        create_private_dir(&directory)
            .and_then(|()| File::options().read(true).write(true).create(true).truncate(false).open(&path))
    };
    let file =
        open().with_context(|| format!("cannot save its place in {}; set XDG_STATE_HOME", directory.display()))?;
    file.try_lock().ok().context("another `hookledger listen` is bringing this source to this URL")?;
    Ok(file)
}

impl Listen {
    pub async fn run(self, client: &Client, out: Output) -> anyhow::Result<()> {
        let (stop, url) = (crate::serve::stop_signal()?, typed_url("URL", &self.app)?);
        let source = client.id_of("source", &self.source).await?;
        let mut place = open_place([&client.url, &source, url.as_str()])?;
        let mut listener = None;
        if let Ok(id) = std::io::read_to_string(&place)?.parse::<ListenerId>() {
            match client
                .call(
                    if self.from_now { Method::DELETE } else { Method::GET },
                    &format!("/listeners/{id}"),
                    Value::Null,
                )
                .await
            {
                Err(error) if Exit::of(&error) != Exit::NotFound => return Err(error),
                Err(_) => eprintln!("The gateway no longer has this listener's place, so it starts from now."),
                Ok(found) => listener = Some(found).filter(Value::is_object),
            }
        }
        let listener = match listener {
            Some(listener) => listener,
            None => client.post("/listeners", json!({"source_id": source, "url": url.as_str()})).await?,
        };
        place.rewind().and_then(|()| writeln!(place, "{}", plain(&listener["id"]))).and_then(|()| place.sync_all())?;
        out.say(
            &listener,
            format!("Bringing {} to {url}. The signing secret is {}", self.source.trim(), plain(&listener["secret"])),
        )?;

        let path = format!("/listeners/{}", plain(&listener["id"]));
        let session = Session { client, app: LocalApp::at(&url)?, path, out, taken: RefCell::default() };
        let ended = tokio::select! {
            Err(error) = session.forward() => Err(error),
            () = stop => Ok(()),
        };
        _ = timeout(Duration::from_secs(2), session.save()).await;
        ended
    }
}

impl Session<'_> {
    async fn forward(&self) -> anyhow::Result<!> {
        let (mut is_cut_off, mut is_app_down) = (false, false);
        loop {
            let fetch = async {
                self.save().await?;
                let path = format!("{}/events?at_once={is_cut_off}", self.path);
                let answer = self.client.bytes(Method::GET, &path, None);
                anyhow::Ok(serde_json::from_slice::<Page<Forward>>(&answer.await?)?.data)
            };
            let events = match fetch.await {
                Err(error) if matches!(Exit::of(&error), Exit::Unavailable | Exit::Failed) => {
                    if !std::mem::replace(&mut is_cut_off, true) {
                        eprintln!("Reconnecting: {}", harmless(&error.to_string()));
                    }
                    sleep(RETRY_AFTER).await;
                    continue;
                }
                other => other?,
            };
            if std::mem::take(&mut is_cut_off) {
                eprintln!("Connected again.");
            }
            tokio::select! {
                sent = self.send(events, &mut is_app_down) => sent?,
                never = self.keep_saving() => match never {},
            }
        }
    }

    /// One at a time, in order. While the app is down, as when it restarts, events wait for it.
    async fn send(&self, events: Vec<Forward>, is_app_down: &mut bool) -> anyhow::Result<()> {
        if *is_app_down && self.app.hangs_up().await {
            sleep(RETRY_AFTER).await;
            return Ok(());
        }
        let fetched = Instant::now();
        for Forward { event_id, r#type, url, headers_base64, body_base64 } in events {
            let (mut line, words) = match body_base64 {
                _ if fetched.elapsed() > FRESH_FOR => break,
                None => (json!({"error": "its body is no longer kept"}), "its body is no longer kept".to_owned()),
                Some(body) => {
                    let (headers, body) =
                        (BASE64.decode(headers_base64.as_bytes())?, BASE64.decode(body.as_bytes())?.into());
                    let answer = self
                        .app
                        .send(Request { url, headers: Headers::from_stored(headers), body, ..Request::default() })
                        .await;
                    if !std::mem::replace(is_app_down, answer.is_down) && answer.is_down {
                        eprintln!("Waiting for your app: {answer}.");
                    }
                    if answer.is_down {
                        sleep(RETRY_AFTER).await;
                        break;
                    }
                    (answer.as_json(), answer.to_string())
                }
            };
            self.taken.borrow_mut().push(event_id);
            (line["event_id"], line["type"]) = (json!(event_id), json!(r#type));
            let clock = crate::time::Time::now().timestamp().strftime("%T").to_string();
            self.out.say(&line, format!("{clock}  {event_id}  {}  {words}", r#type.as_deref().unwrap_or("-")))?;
        }
        Ok(())
    }

    async fn keep_saving(&self) -> ! {
        loop {
            sleep(SAVE_EVERY).await;
            _ = self.save().await;
        }
    }

    async fn save(&self) -> anyhow::Result<()> {
        let taken = self.taken.borrow().clone();
        if !taken.is_empty() {
            self.client.post(&format!("{}/taken", self.path), json!({"event_ids": taken})).await?;
            self.taken.borrow_mut().drain(..taken.len());
        }
        Ok(())
    }
}
