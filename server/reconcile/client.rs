//! One call to a sender's API, and what its refusals mean.

use std::time::Duration;

use http::HeaderMap;
use serde::de::DeserializeOwned;

use crate::{
    delivery::retry::read_retry_after,
    egress::{Call, Egress, body_of},
    ingest::LARGEST_BODY,
    time::{HOUR, MINUTE, Time},
};

const CALL_TIME: Duration = Duration::from_secs(20);

/// None quotes the sender's own words, which can hold part of the key.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("the sender's rate limit is reached")]
    Limited { until: Time },
    /// Worth trying again.
    #[error("{0}")]
    Passing(String),
    #[error("{0}")]
    Lasting(String),
}

pub struct Answer {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        serde_json::from_slice(&self.body)
            .map_err(|_| Fault::Passing("the sender's answer is not what its API documents".into()))
    }
}

/// `needs` says what a key must be allowed, for the message if it is not.
pub async fn get(
    egress: &Egress,
    url: &str,
    headers: Vec<(&'static str, String)>,
    needs: &str,
) -> Result<Answer, Fault> {
    let call = Call::get(url)
        .and_then(|call| call.with(headers))
        .map_err(|_| Fault::Lasting("the key cannot be sent in a header".into()))?;
    let response = egress.send(call.within(CALL_TIME)).await.map_err(|failure| Fault::Passing(failure.message))?;
    let (status, headers, now) = (response.status(), response.headers().clone(), Time::now());
    let body = body_of(response, LARGEST_BODY).await.map_err(|error| Fault::Passing(error.to_string()))?;
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let reset = || {
        let reset = header("x-ratelimit-reset").filter(|_| header("x-ratelimit-remaining") == Some("0"))?;
        reset.parse().ok().map(Time::from_seconds)
    };
    let asked =
        header("retry-after").and_then(|value| read_retry_after(value, now)).map(|wait| now + wait).or_else(reset);
    let says = |words: &str| memchr::memmem::find(&body, words.as_bytes()).is_some();
    // Stripe can answer 400 for its limit, and GitHub 403.
    let is_limited = status == 429
        || (status == 400 && says("\"rate_limit\""))
        || (status == 403 && (asked.is_some() || says("rate limit")));
    match status.as_u16() {
        200 => Ok(Answer { headers, body }),
        _ if is_limited => Err(Fault::Limited { until: asked.unwrap_or(now + MINUTE).min(now + HOUR) }),
        401 => Err(Fault::Lasting("the sender does not accept the key".into())),
        403 => Err(Fault::Lasting(format!("the key needs {needs}"))),
        404 => Err(Fault::Lasting(format!("the sender does not have it, or the key lacks {needs}"))),
        500.. => Err(Fault::Passing(format!("the sender answered {status}"))),
        _ => Err(Fault::Lasting(format!("the sender answered {status}"))),
    }
}

pub fn query<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}
