//! From a sender's request to its answer: read, verify, commit, and only then say 200.

mod arrival;
mod judging;
mod writer;

use std::{sync::Arc, time::Duration};

use actix_web::{HttpRequest, HttpResponse, http::StatusCode, web};
use futures_util::StreamExt;
use tokio::time::{Instant, timeout};

use self::arrival::Judged;
pub use self::{arrival::Incoming, judging::judge, writer::write};
use crate::{
    budget::{ORDINARY_BODY, Share},
    error::Error,
    gateway::Gateway,
    ledger::{entities::receipt, states::ReceiptStatus},
    providers::{Greeting, Reply},
    request::Request,
    setup::{Setup, Source},
    time::Time,
    vault::Pass,
};

/// The header by which we know our own alerts.
pub const NOTICE_MARK: &str = "hookledger-notice";
pub const LARGEST_BODY: usize = 32 << 20;
/// How long a sender has to send its body.
const BODY_TIME: Duration = Duration::from_secs(60);
/// Senders give up at five seconds, and must hear 503 before then.
pub const ANSWER_TIME: Duration = Duration::from_secs(4);

/// Why a request has no receipt.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("No source has this URL.")]
    UnknownUrl,
    #[error("The body is larger than 32 MiB.")]
    TooLarge,
    #[error("The body did not arrive whole within 60 seconds.")]
    Incomplete,
    #[error("The request could not be stored. Send it again.")]
    Unavailable,
    #[error("This is one of our own alerts, which could go on to alert about itself.")]
    OwnNotice,
}

impl Refusal {
    fn status(self) -> StatusCode {
        match self {
            Self::UnknownUrl => StatusCode::NOT_FOUND,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Incomplete => StatusCode::REQUEST_TIMEOUT,
            Self::OwnNotice => StatusCode::LOOP_DETECTED,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

pub async fn receive(gateway: web::Data<Gateway>, http: HttpRequest, payload: web::Payload) -> HttpResponse {
    let gateway = gateway.into_inner();
    if http.headers().get(NOTICE_MARK).is_some_and(|mark| gateway.passes.read(Pass::Alert, mark.as_bytes()).is_some()) {
        return refuse(Refusal::OwnNotice);
    }
    let began = Instant::now();
    let source = match timeout(ANSWER_TIME, find_source(&gateway, &http)).await.unwrap_or(Err(Refusal::Unavailable)) {
        Ok(source) => source,
        Err(refusal) => return refuse(refusal),
    };
    take_in(&gateway, &source, &http, payload, ANSWER_TIME.saturating_sub(began.elapsed()))
        .await
        .map_or_else(refuse, |(receipt, greeting)| answer(receipt, greeting))
}

async fn find_source(gateway: &Gateway, http: &HttpRequest) -> Result<Arc<Source>, Refusal> {
    // A pattern would be matched by a regular expression, which costs more than verifying does.
    let (tenant, token) = http.path().trim_start_matches("/in/").split_once('/').ok_or(Refusal::UnknownUrl)?;
    let tenant = tenant.parse().or(Err(Refusal::UnknownUrl))?;
    let find = |setup: Option<Arc<Setup>>| setup?.source_at(token.trim_end_matches('/'), Time::now()).cloned();
    if let Some(source) = find(gateway.directory.setup(tenant).await.map_err(unavailable)?) {
        return Ok(source);
    }
    find(gateway.directory.rechecked(tenant).await.map_err(unavailable)?).ok_or(Refusal::UnknownUrl)
}

async fn take_in(
    gateway: &Arc<Gateway>,
    source: &Arc<Source>,
    http: &HttpRequest,
    payload: web::Payload,
    patience: Duration,
) -> Result<(receipt::Model, Greeting), Refusal> {
    let (body, share) = read_body(gateway, source, http, payload).await?;
    let request = Request {
        method: http.method().as_str().to_owned(),
        url: [gateway.public_url.as_str(), http.uri().path_and_query().map_or("", |path| path.as_str())].concat(),
        headers: http.headers().iter().collect(),
        body: body.into(),
    };
    let incoming = Incoming::new(request, gateway.client_address(http));
    admit(gateway, source, incoming, share, patience).await
}

/// The body, and its share of the memory for bodies.
pub async fn read_body(
    gateway: &Gateway,
    source: &Source,
    http: &HttpRequest,
    payload: web::Payload,
) -> Result<(Vec<u8>, Share), Refusal> {
    let mut share = gateway.intake.budget.empty_share(source.row.tenant_id);
    let body = timeout(BODY_TIME, read_chunks(http, payload, &mut share)).await.unwrap_or(Err(Refusal::Incomplete));
    Ok((body.inspect_err(|refusal| gateway.intake.count_refusal(&source.row, refusal.status().as_u16()))?, share))
}

/// Memory is taken as bytes arrive, so that claiming a large body and sending nothing holds none. Once a body
/// has proved large, it takes all that it needs at once: many that each had a part could none of them finish.
async fn read_chunks(http: &HttpRequest, mut payload: web::Payload, share: &mut Share) -> Result<Vec<u8>, Refusal> {
    let claimed = http.headers().get("content-length").and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    if claimed.is_some_and(|claimed| claimed > LARGEST_BODY) {
        return Err(Refusal::TooLarge);
    }
    let mut body = Vec::new();
    while let Some(chunk) = payload.next().await {
        let chunk = chunk.or(Err(Refusal::Incomplete))?;
        if body.len() + chunk.len() > LARGEST_BODY {
            return Err(Refusal::TooLarge);
        }
        if body.len() + chunk.len() > body.capacity() {
            let size = match claimed {
                Some(claimed) if claimed <= chunk.len() * 4 || body.len() >= ORDINARY_BODY => claimed,
                _ => (body.len() * 2).min(claimed.unwrap_or(LARGEST_BODY)),
            };
            let size = size.max(body.len() + chunk.len());
            share.try_grow(size - body.capacity()).ok_or(Refusal::Unavailable)?;
            body.reserve_exact(size - body.len());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Stores an event that we made or fetched ourselves.
pub async fn admit_own(
    gateway: &Arc<Gateway>,
    source: &Arc<Source>,
    incoming: Incoming,
) -> Result<receipt::Model, Refusal> {
    let share = gateway.intake.budget.empty_share(source.row.tenant_id);
    Ok(admit(gateway, source, incoming, share, ANSWER_TIME).await?.0)
}

/// Judges a request and stores it. The receipt that comes back is on disk.
pub async fn admit(
    gateway: &Arc<Gateway>,
    source: &Arc<Source>,
    incoming: Incoming,
    share: Share,
    patience: Duration,
) -> Result<(receipt::Model, Greeting), Refusal> {
    let store = async {
        let Judged { arrival, payload, greeting } =
            judging::judge_live(gateway, source, incoming).await.map_err(|error| unavailable(error.into()))?;
        if arrival.verified.is_some() && !source.standing.admits_one() {
            return Err(Refusal::Unavailable);
        }
        Ok((gateway.intake.store(arrival, payload, share).await.ok_or(Refusal::Unavailable)?, greeting))
    };
    let stored = timeout(patience, store).await.unwrap_or(Err(Refusal::Unavailable));
    stored.inspect_err(|refusal| gateway.intake.count_refusal(&source.row, refusal.status().as_u16()))
}

fn unavailable(cause: Error) -> Refusal {
    cause.log();
    Refusal::Unavailable
}

fn answer(receipt: receipt::Model, Greeting { reply, header, .. }: Greeting) -> HttpResponse {
    let Reply { status, content_type, body } = match receipt.status {
        ReceiptStatus::Rejected => Reply { status: 401, content_type: None, body: receipt.reason.unwrap_or_default() },
        _ => reply,
    };
    let mut response = HttpResponse::build(StatusCode::from_u16(status).unwrap_or(StatusCode::OK));
    if content_type.is_some() || !body.is_empty() {
        // A challenge is a stranger's text, served from the console's origin.
        response.content_type(content_type.as_deref().unwrap_or("text/plain"));
        response
            .insert_header(("x-content-type-options", "nosniff"))
            .insert_header(("content-security-policy", "sandbox"));
    }
    for header in header.into_iter().chain(receipt.event_id.map(|event| ("hookledger-event-id", event.to_string()))) {
        response.insert_header(header);
    }
    response.body(body)
}

fn refuse(refusal: Refusal) -> HttpResponse {
    let mut response = HttpResponse::build(refusal.status());
    if matches!(refusal, Refusal::Unavailable) {
        response.insert_header(("retry-after", "5"));
    }
    response.content_type("text/plain").body(refusal.to_string())
}
