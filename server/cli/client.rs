//! Calls to a running gateway, and what their failures mean to a script.

use std::time::Duration;

use anyhow::Context;
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::Url;

use crate::{egress, operations::input};

/// The gateway answers a waiting listener within five seconds, so a longer silence is a dead link.
const SILENCE: Duration = Duration::from_secs(12);
/// An upload counts as silence, so one this large gets as long as the gateway will wait for it.
const LARGE_BODY: usize = 64 << 10;
const UPLOAD_TIME: Duration = Duration::from_secs(70);

#[derive(clap::Args)]
#[command(next_help_heading = "Calling a gateway")]
pub struct Connection {
    /// The gateway's URL
    #[arg(long, global = true, env = "HOOKLEDGER_URL", default_value = "http://127.0.0.1:8080")]
    url: String,
    /// An API key, from Settings in the console
    #[arg(long, global = true, env = "HOOKLEDGER_API_KEY", hide_env_values = true)]
    api_key: Option<SecretString>,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
}

/// An exit code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Failed = 1,
    BadInput = 2,
    NotFound = 3,
    NotAllowed = 4,
    Unavailable = 5,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Stop {
    pub exit: Exit,
    message: String,
}

impl Exit {
    pub fn because(self, message: impl Into<String>) -> anyhow::Error {
        Stop { exit: self, message: message.into() }.into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        let is_ours = matches!(error.downcast_ref(), Some(crate::error::Error::Invalid { .. }));
        error.downcast_ref::<Stop>().map_or(if is_ours { Self::BadInput } else { Self::Failed }, |stop| stop.exit)
    }
}

/// A URL as people type it at a prompt: `3000/hooks` and `localhost:3000` will do.
pub fn typed_url(field: &str, text: &str) -> anyhow::Result<Url> {
    let text = input::trim(text);
    let first = text.trim_start_matches(':').split('/').next().unwrap_or_default();
    let whole = match text {
        _ if text.contains("://") => text.into(),
        _ if first.parse::<u16>().is_ok() => format!("http://localhost:{}", text.trim_start_matches(':')),
        _ if format!("http://{text}").parse().is_ok_and(|url| is_loopback(&url)) => format!("http://{text}"),
        _ => text.into(),
    };
    Ok(input::url(field, &whole)?)
}

/// For a URL of the user's own choosing, which no guard need judge.
pub fn http_client(url: &Url) -> anyhow::Result<reqwest::ClientBuilder> {
    // Reading the system's authorities takes longer than most calls do.
    let roots = if url.scheme() == "https" { egress::authorities() } else { rustls::RootCertStore::empty() };
    let client = egress::client_trusting(roots.into())?;
    Ok(if is_loopback(url) { client.no_proxy() } else { client })
}

fn is_loopback(url: &Url) -> bool {
    url.host_str() == Some("localhost") || egress::literal_address(url).is_some_and(|address| address.is_loopback())
}

pub struct Client {
    http: reqwest::Client,
    pub url: String,
    key: SecretString,
}

impl Client {
    pub fn new(Connection { url, api_key, .. }: &Connection) -> anyhow::Result<Self> {
        let key = api_key.as_ref().map(|key| input::trim(key.expose_secret())).filter(|key| !key.is_empty());
        let key = key
            .ok_or_else(|| Exit::NotAllowed.because("set HOOKLEDGER_API_KEY to a key from Settings in the console"))?;
        let url = typed_url("HOOKLEDGER_URL", url)?;
        let http = http_client(&url)?.connect_timeout(SILENCE).read_timeout(SILENCE).build()?;
        Ok(Self { http, url: url.as_str().trim_end_matches('/').trim_end_matches("/api/v1").into(), key: key.into() })
    }

    pub async fn bytes(&self, method: Method, path: &str, body: Option<String>) -> anyhow::Result<bytes::Bytes> {
        let (http, patience) = match body.as_ref().is_some_and(|body| body.len() > LARGE_BODY) {
            true => (
                &http_client(&self.url.parse()?)?.connect_timeout(SILENCE).read_timeout(UPLOAD_TIME).build()?,
                UPLOAD_TIME,
            ),
            false => (&self.http, SILENCE),
        };
        let request = http.request(method, format!("{}/api/v1{path}", self.url)).bearer_auth(self.key.expose_secret());
        let unreachable = |error: reqwest::Error| {
            let why = egress::Failure::explain(&error, Some(patience)).message;
            Exit::Unavailable.because(format!("cannot reach the gateway at {} (HOOKLEDGER_URL): {why}", self.url))
        };
        let response = request.body(body.unwrap_or_default()).send().await.map_err(unreachable)?;
        let (status, answer) = (response.status(), response.bytes().await.map_err(unreachable)?);
        let exit = match status.as_u16() {
            200..300 => return Ok(answer),
            400 | 413 | 422 => Exit::BadInput,
            401 | 403 => Exit::NotAllowed,
            404 => Exit::NotFound,
            408 | 429 | 502..=504 => Exit::Unavailable,
            _ => Exit::Failed,
        };
        Err(match serde_json::from_slice::<Value>(&answer).unwrap_or_default()["detail"].as_str() {
            Some(detail) => exit.because(detail),
            // It is not the gateway that answered, so nothing is known of what was asked for.
            None => Exit::Unavailable.because(format!("{} answered {status}; is it the gateway's URL?", self.url)),
        })
    }

    pub async fn call(&self, method: Method, path: &str, body: Value) -> anyhow::Result<Value> {
        let answer = self.bytes(method, path, (!body.is_null()).then(|| given(body).to_string())).await?;
        let read = if answer.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(&answer) };
        read.with_context(|| format!("{} did not answer in JSON; is it the gateway's URL?", self.url))
    }

    pub async fn get(&self, path: &str, query: &Value) -> anyhow::Result<Value> {
        let mut url = form_urlencoded::Serializer::for_suffix(format!("{path}?"), path.len() + 1);
        for (name, value) in query.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            url.append_pair(name, &super::output::plain(value));
        }
        self.call(Method::GET, &url.finish(), Value::Null).await
    }

    pub async fn post(&self, path: &str, body: Value) -> anyhow::Result<Value> {
        self.call(Method::POST, path, body).await
    }

    /// Up to `most` items, through as many pages as that takes.
    pub async fn list(&self, path: &str, mut query: Value, most: usize) -> anyhow::Result<Vec<Value>> {
        let mut items = Vec::new();
        while items.len() < most {
            query["limit"] = (most - items.len()).min(250).into();
            let mut page = self.get(path, &query).await?;
            items.extend(page["data"].as_array_mut().map_or_default(std::mem::take));
            query["cursor"] = page["next_cursor"].take();
            if query["cursor"].is_null() {
                break;
            }
        }
        Ok(items)
    }

    pub async fn all(&self, path: &str) -> anyhow::Result<Vec<Value>> {
        self.list(path, Value::Null, usize::MAX).await
    }

    /// The id of the source or target that has this id or name.
    pub async fn id_of(&self, noun: &str, name: &str) -> anyhow::Result<String> {
        let name = input::trim(name);
        if name.parse::<crate::ids::SourceId>().is_ok() || name.parse::<crate::ids::TargetId>().is_ok() {
            return Ok(name.to_lowercase());
        }
        let all = self.all(&format!("/{noun}s")).await?;
        let is_named =
            |item: &Value| item["name"].as_str().is_some_and(|each| each.to_lowercase() == name.to_lowercase());
        the_one(&all, is_named, &format!("{noun} is called “{name}”")).map(|item| super::output::plain(&item["id"]))
    }

    pub async fn maybe_id_of(&self, noun: &str, name: &Option<String>) -> anyhow::Result<Option<String>> {
        Ok(if let Some(name) = name { Some(self.id_of(noun, name).await?) } else { None })
    }
}

/// The only item that fits. Otherwise it says what there is to choose from.
pub fn the_one<'a>(all: &'a [Value], fits: impl Fn(&Value) -> bool, what: &str) -> anyhow::Result<&'a Value> {
    let names = |items: Vec<&Value>| {
        let name =
            |item: &&Value| format!("{} ({})", super::output::plain(&item["name"]), super::output::plain(&item["id"]));
        items.iter().take(20).map(name).collect::<Vec<_>>().join(", ")
    };
    match all.iter().filter(|item| fits(item)).collect::<Vec<_>>() {
        one if one.len() == 1 => Ok(one[0]),
        _ if all.is_empty() => Err(Exit::NotFound.because(format!("no {what}; there are none yet"))),
        none if none.is_empty() => {
            Err(Exit::NotFound.because(format!("no {what}; there are: {}", names(all.iter().collect()))))
        }
        several => Err(Exit::BadInput.because(format!("more than one {what}; give an id: {}", names(several)))),
    }
}

/// Without the options that were not given, to which the API would read `null` as "clear it".
fn given(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, given(value))).collect()
        }
        other => other,
    }
}
