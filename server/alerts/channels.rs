//! One message, in the form that each kind of channel takes.

use std::time::Duration;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    delivery::forward,
    egress::Call,
    gateway::Gateway,
    ids::NoticeId,
    ingest::NOTICE_MARK,
    ledger::{
        dialect::sql,
        entities::{channel, incident},
        states::ChannelKind,
    },
    time::Time,
    vault::Pass,
};

const SEND_TIME: Duration = Duration::from_secs(10);

/// What a channel keeps sealed.
#[derive(Default, Serialize, Deserialize)]
pub struct Destination {
    /// An e-mail address, a URL or a routing key.
    pub address: String,
    pub signing_key: Vec<u8>,
    pub is_in_eu: bool,
}

pub struct Message<'a> {
    pub id: NoticeId,
    pub incident: &'a incident::Model,
    pub is_resolution: bool,
}

impl ChannelKind {
    pub fn is_usable(self, gateway: &Gateway) -> bool {
        gateway.mailer.is_some() || !matches!(self, Self::Owners | Self::Email)
    }
}

/// The error is fit for the tenant to read.
pub async fn send(
    gateway: &Gateway,
    channel: &channel::Model,
    owner: &str,
    message: Message<'_>,
) -> anyhow::Result<()> {
    let (Message { id, incident, is_resolution }, tenant) = (message, channel.tenant_id);
    let to: Destination = serde_json::from_slice(&gateway.vault.open(tenant.into(), &channel.sealed)?)?;
    let name = sql!("SELECT name FROM tenants WHERE id = ?", tenant).tuples::<String>(&gateway.ledger.reader).await;
    let (name, link) = (
        name.ok().and_then(|mut name| name.pop()).unwrap_or_default(),
        format!("{}/t/{tenant}{}", gateway.public_url, incident.path),
    );
    let resolution = incident.resolution.as_deref().filter(|_| is_resolution);
    let headline = match resolution {
        Some(resolution) => format!("[{name}] Resolved: {resolution}"),
        None => format!("[{name}] {}", incident.title),
    };
    let earlier = resolution.map_or_default(|_| format!("\nThe alert was: {}", incident.title));
    let call = match channel.kind {
        ChannelKind::Owners | ChannelKind::Email => {
            let mailer = gateway.mailer.as_ref().context("this gateway has no mail server")?;
            let address = if channel.kind == ChannelKind::Owners { owner } else { &to.address };
            return Ok(mailer.send(address, &headline, format!("{headline}{earlier}\n\n{link}\n")).await?);
        }
        ChannelKind::Slack => {
            let escaped = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            let text = format!("{}\n<{}|Open in Hookledger>", escaped(&format!("{headline}{earlier}")), escaped(&link));
            Call::post(&to.address, json!({"text": text}).to_string())?
        }
        ChannelKind::Pagerduty => {
            let mut event = json!({"routing_key": to.address, "dedup_key": incident.id, "event_action": "resolve"});
            if !is_resolution {
                event["event_action"] = json!("trigger");
                event["payload"] = json!({"summary": headline, "source": gateway.public_url, "severity": "error", "class": incident.rule});
                event["links"] = json!([{"href": link, "text": "Open in Hookledger"}]);
            }
            let region = if to.is_in_eu { ".eu" } else { "" };
            Call::post(&format!("https://events{region}.pagerduty.com/v2/enqueue"), event.to_string())?
        }
        ChannelKind::Webhook => {
            let (kind, at) = match incident.resolved_at.filter(|_| is_resolution) {
                Some(at) => ("incident.resolved", at),
                None => ("incident.opened", incident.opened_at),
            };
            let data = json!({"id": incident.id, "tenant_id": tenant, "rule": incident.rule, "title": incident.title, "resolution": resolution, "url": link});
            let (body, now) =
                (json!({"type": kind, "timestamp": at, "data": data}).to_string(), Time::now().seconds().to_string());
            let signature = forward::signature(&to.signing_key, &id.to_string(), &now, body.as_bytes())?;
            Call::post(&to.address, body)?.with([
                ("webhook-id", id.to_string()),
                ("webhook-timestamp", now),
                ("webhook-signature", signature),
            ])?
        }
    };
    let request = call.with([(NOTICE_MARK, gateway.passes.issue(Pass::Alert, b"")?)])?.within(SEND_TIME);
    let setup = gateway.directory.setup(tenant).await?.context("the tenant is gone")?;
    let status = gateway.egress.also_allowing(&setup.allowed_for(request.url()))?.send(request).await?.status();
    ensure!(status != 508, "it leads back to this gateway, where an alert could alert about itself");
    ensure!(status.is_success(), "it answered {status}");
    Ok(())
}
