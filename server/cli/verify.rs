//! `hookledger verify`: ingest's verdicts, offline.

use std::io::{BufRead, BufWriter, Write, stdin, stdout};

use anyhow::{Context, anyhow, bail};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use crate::{
    operations::input::trim,
    providers::{self, Options},
    request::Request,
    time::Time,
};

#[derive(Deserialize)]
struct Line {
    provider: String,
    secret: Option<SecretString>,
    #[serde(default)]
    url: String,
    method: Option<String>,
    #[serde(default)]
    headers: Vec<(String, String)>,
    #[serde(default)]
    body_base64: String,
    /// Unix seconds.
    now: Option<f64>,
    /// As on a source.
    options: Option<Options>,
}

#[derive(Default, Serialize)]
struct Verdict {
    valid: bool,
    reason: Option<String>,
    event_id: Option<String>,
    event_type: Option<String>,
}

/// A line that cannot be read gets a verdict too, so that answers stay in step with questions.
pub fn run() -> anyhow::Result<()> {
    let (mut output, mut unreadable) = (BufWriter::new(stdout().lock()), 0);
    for (number, line) in (1..).zip(stdin().lock().split(b'\n')) {
        let line = String::from_utf8_lossy_owned(line?);
        if !trim(&line).is_empty() {
            let verdict = judge(trim(&line)).unwrap_or_else(|error| {
                unreadable += 1;
                Verdict { reason: Some(format!("Line {number}: {error:#}.")), ..Verdict::default() }
            });
            writeln!(output, "{}", serde_json::to_string(&verdict)?).and_then(|()| output.flush())?;
        }
    }
    if unreadable > 0 {
        bail!("{} could not be read", crate::text::count(unreadable, "line"));
    }
    Ok(())
}

fn judge(line: &str) -> anyhow::Result<Verdict> {
    let Line { provider, secret, url, method, headers, body_base64, now, options } = serde_json::from_str(line)?;
    let mut provider = providers::find(&provider).ok_or_else(|| anyhow!("`{provider}` is not a provider"))?.clone();
    if let Some(options) = options {
        provider = provider.with(&options)?.into();
    }
    let body = data_encoding::BASE64_MIME.decode(body_base64.trim().as_bytes()).context("body_base64")?.into();
    let headers = headers.iter().map(|(name, value)| (name.trim(), value.trim())).collect();
    let request = Request {
        method: method.map_or("POST".into(), |method| method.trim().to_uppercase()),
        url: url.trim().into(),
        headers,
        body,
    };
    let secret = secret
        .as_ref()
        .map(|secret| trim(secret.expose_secret()))
        .filter(|secret| !secret.is_empty() && provider.is_signed());
    if let Some(Err(fault)) = secret.map(|secret| provider.check_secret(secret)) {
        return Ok(Verdict { reason: Some(format!("The secret {fault}.")), ..Verdict::default() });
    }
    let (secrets, reading) =
        (Vec::from_iter(secret.map(|secret| provider.secret(&secret.into()))), provider.read(&request));
    let now = now.map_or_else(Time::now, |seconds| Time((seconds * 1000.0) as i64));
    let verdict = match provider.certificate_url(&reading, &secrets) {
        Ok(Some(_)) => bail!("nothing is fetched here, so put the sender's certificate after the id in `secret`"),
        named => named.and_then(|_| provider.verify(&reading, &secrets, now)),
    };
    Ok(match verdict.map(|_| provider.facts(&reading)) {
        Ok(facts) => Verdict { valid: true, reason: None, event_id: facts.id, event_type: facts.event_type },
        Err(rejection) => Verdict { reason: Some(rejection.to_string()), ..Verdict::default() },
    })
}
