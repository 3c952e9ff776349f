//! Senders, signing by their own documented rules and with none of the gateway's code.

use data_encoding::{BASE64, HEXLOWER};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

use super::{client, text};

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

pub fn hmac_sha256(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    Hmac::<Sha256>::new_from_slice(key).unwrap().chain_update(parts.concat()).finalize().into_bytes().to_vec()
}

pub fn stripe_signature(secret: &str, time: i64, body: &[u8]) -> String {
    format!("t={time},v1={}", HEXLOWER.encode(&hmac_sha256(secret.as_bytes(), &[format!("{time}.").as_bytes(), body])))
}

pub fn standard_signature(secret: &str, id: &str, time: &str, body: &[u8]) -> String {
    let key = BASE64.decode(secret.trim_start_matches("whsec_").as_bytes()).unwrap();
    format!("v1,{}", BASE64.encode(&hmac_sha256(&key, &[format!("{id}.{time}.").as_bytes(), body])))
}

pub fn stripe_event(id: &str, kind: &str) -> Value {
    json!({"id": id, "object": "event", "type": kind, "created": now(), "data": {"object": {"id": format!("in_{id}"), "object": "invoice"}}})
}

/// A source, from outside.
#[derive(Clone)]
pub struct Sender {
    pub id: String,
    pub url: String,
    pub secret: String,
    pub client: reqwest::Client,
}

impl Sender {
    pub fn new(source: &Value, secret: &str) -> Self {
        Self { id: text(&source["id"]), url: text(&source["url"]), secret: secret.into(), client: client() }
    }

    pub fn with_secret(&self, secret: &str) -> Self {
        Self { secret: secret.into(), ..self.clone() }
    }

    /// The same source, reached through another process.
    pub fn at(&self, base: &str) -> Self {
        Self { url: format!("{base}/in/{}", self.url.split_once("/in/").unwrap().1), ..self.clone() }
    }

    pub fn post(&self) -> reqwest::RequestBuilder {
        self.client.post(&self.url)
    }

    /// Any bytes, signed as Stripe does.
    pub fn signed(&self, body: impl Into<Vec<u8>>) -> reqwest::RequestBuilder {
        let body = body.into();
        self.post().header("stripe-signature", stripe_signature(&self.secret, now(), &body)).body(body)
    }

    pub fn event(&self, event: &Value) -> reqwest::RequestBuilder {
        self.signed(event.to_string()).header("content-type", "application/json")
    }

    pub fn invoice(&self, id: &str) -> reqwest::RequestBuilder {
        self.event(&stripe_event(id, "invoice.paid"))
    }

    /// Sends a Stripe event with this id, and returns the gateway's id for it.
    pub async fn send(&self, id: &str) -> String {
        accepted(self.invoice(id)).await
    }

    /// Sends events `PREFIX0` and on, many at a time and each until it is acknowledged, as a sender does.
    pub async fn send_many(&self, prefix: &str, count: usize) -> Vec<String> {
        use futures_util::StreamExt;
        let send = async |n| {
            let try_once = async || event_id(&self.invoice(&format!("{prefix}{n}")).send().await.ok()?);
            super::eventually("the event is acknowledged", try_once).await
        };
        futures_util::stream::iter(0..count).map(send).buffered(32).collect().await
    }
}

fn event_id(response: &reqwest::Response) -> Option<String> {
    let id = response.headers().get("hookledger-event-id").filter(|_| response.status() == 200)?;
    Some(id.to_str().unwrap().to_owned())
}

pub async fn accepted(request: reqwest::RequestBuilder) -> String {
    acknowledged(request.send().await.unwrap()).await
}

/// Sends again after a 503. On a busy machine, a debug build cannot always store many megabytes in time.
pub async fn accepted_when_able(request: reqwest::RequestBuilder) -> String {
    let send = async || Some(request.try_clone().unwrap().send().await.unwrap()).filter(|got| got.status() != 503);
    acknowledged(super::eventually("the answer is not 503", send).await).await
}

async fn acknowledged(response: reqwest::Response) -> String {
    match event_id(&response) {
        Some(id) => id,
        None => panic!("answered {}: {}", response.status(), response.text().await.unwrap()),
    }
}

pub async fn status(request: reqwest::RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}
