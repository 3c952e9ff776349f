//! What a sender needs to hear: the answer to its handshake, and to an event.

use data_encoding::{BASE64, HEXLOWER};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;
use utoipa::ToSchema;

use super::{
    Provider, Reading, Rejection, Secret,
    certificates::sns_url,
    keys::Algorithm::HmacSha256,
    quirks::SnsMessage,
    template::{Condition, Template},
};
use crate::ids::SourceId;

/// More than any challenge, and too little to be worth bouncing off us.
const LONGEST_CHALLENGE: usize = 2048;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Reply {
    pub status: u16,
    pub content_type: Option<String>,
    pub body: String,
}

impl Default for Reply {
    fn default() -> Self {
        Self { status: 200, content_type: None, body: String::new() }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(default)]
    pub when: Vec<Condition>,
    pub reply: Reply,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Handshake {
    when: Vec<Condition>,
    /// It is answered without a signature.
    #[serde(default)]
    unsigned: bool,
    /// Where the caller must give the source's id, which its owner entered at the sender.
    token: Option<Template>,
    challenge: Option<Template>,
    #[serde(default)]
    answer: Answer,
    #[serde(default)]
    reply: Reply,
}

/// What is done with the challenge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Answer {
    #[default]
    Nothing,
    Echo,
    EchoInJson,
    Zoom,
    StandardWebhooks,
    /// It is the secret to be, so it is kept for the owner, but only while the source has none.
    Offer,
    SnsSubscribe,
}

/// A handshake, answered.
#[derive(Clone, Debug, Default)]
pub struct Greeting {
    pub reply: Reply,
    pub header: Option<(&'static str, String)>,
    pub offered_secret: Option<String>,
    /// To be fetched before the reply is given.
    pub confirmation_url: Option<Url>,
}

impl Rule {
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.when.iter().map(|condition| &condition.template)
    }
}

impl Handshake {
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.when.iter().map(|condition| &condition.template).chain(&self.token).chain(&self.challenge)
    }

    fn greet(&self, reading: &Reading, secret: Option<&Secret>, source: SourceId) -> Result<Greeting, Rejection> {
        if self.token.as_ref().is_some_and(|token| {
            reading.value(token).is_none_or(|given| given.trim_ascii() != source.to_string().as_bytes())
        }) {
            return Err(Rejection::WrongVerifyToken);
        }
        let malformed = || Rejection::Malformed("handshake".into());
        let read = |place| reading.value(place).filter(|text| text.len() <= LONGEST_CHALLENGE).ok_or_else(malformed);
        let challenge =
            String::from_utf8_lossy(&self.challenge.as_ref().map(read).transpose()?.unwrap_or_default()).into_owned();
        let key = |scheme| secret.and_then(|secret| secret.key(scheme));
        let mac = |key: &[u8], text: &str| HmacSha256.sign(key, &[text]).unwrap_or_default();
        let saying = |content_type: &str, body| Reply { status: 200, content_type: Some(content_type.into()), body };

        let mut greeting = Greeting { reply: self.reply.clone(), ..Greeting::default() };
        match self.answer {
            Answer::Nothing => {}
            Answer::Echo => greeting.reply = saying("text/plain", challenge),
            Answer::EchoInJson => {
                greeting.reply = saying("application/json", json!({ "challenge": challenge }).to_string())
            }
            Answer::Zoom => {
                let proof = HEXLOWER.encode(&mac(key(0).ok_or(Rejection::NoSecret)?.bytes(), &challenge));
                greeting.reply =
                    saying("application/json", json!({"plainToken": challenge, "encryptedToken": proof}).to_string());
            }
            Answer::StandardWebhooks => {
                let of_endpoint = || {
                    key(2).map(|key| {
                        ("v2a", [key.bytes(), b".", key.id.as_deref().unwrap_or_default().as_bytes()].concat())
                    })
                };
                let (label, key) =
                    key(0).map(|key| ("v1", key.bytes().to_vec())).or_else(of_endpoint).ok_or(Rejection::NoSecret)?;
                let proof = BASE64.encode(&mac(&mac(&key, &format!("wev-{label}")), &challenge));
                greeting.header = Some(("webhook-challenge-response", format!("{label},{proof}")));
            }
            Answer::Offer => greeting.offered_secret = Some(challenge),
            Answer::SnsSubscribe => {
                let url = SnsMessage::read(reading.request)
                    .and_then(|message| sns_url(&message.subscribe_url?, &message.topic_arn));
                greeting.confirmation_url = Some(url.ok_or_else(malformed)?);
            }
        }
        Ok(greeting)
    }
}

impl Provider {
    /// Answers the request if it is a handshake. One that should be signed is answered only with the secret that
    /// `verdict` found, or a stranger could have us sign text of their choosing.
    pub fn greet(
        &self,
        reading: &Reading,
        secrets: &[Secret],
        verdict: &Result<Option<usize>, Rejection>,
        source: SourceId,
    ) -> Option<Result<Greeting, Rejection>> {
        let is_due = |handshake: &&Handshake| {
            (handshake.unsigned || verdict.is_ok()) && (handshake.answer != Answer::Offer || secrets.is_empty())
        };
        let handshake = self.handshakes.iter().filter(is_due).find(|handshake| reading.meets(&handshake.when))?;
        Some(handshake.greet(reading, secrets.get(verdict.clone().ok().flatten().unwrap_or(0)), source))
    }

    pub fn offers_its_secret(&self) -> bool {
        self.handshakes.iter().any(|handshake| handshake.answer == Answer::Offer)
    }

    pub fn reply(&self, reading: &Reading) -> Reply {
        self.replies.iter().find(|rule| reading.meets(&rule.when)).map_or_default(|rule| rule.reply.clone())
    }
}
