//! Alerts: incidents, rules and channels.

use serde_json::{Map, Value, json};

use super::prelude::*;
use crate::operations::{
    Paging,
    channels::{Channel, NewChannel},
    incidents::{Filter, Incident},
};

/// A rule's title, what it is about, and its thresholds with their labels. Seconds are shown as minutes.
type RuleForm = (&'static str, &'static str, &'static [(&'static str, &'static str)]);

#[rustfmt::skip]
const RULES: [RuleForm; 8] = [
    (Rule::SuccessRate.in_words(), "A target fails too many of its attempts.", &[("success_rate_percent", "Below (%)"), ("least_attempts", "Of at least (attempts)")]),
    (Rule::DeadLetters.in_words(), "They appear at a target, or grow.", &[("new_dead_letters", "New dead letters")]),
    (Rule::OldestUnprocessed.in_words(), "An event is still pending or retrying.", &[("oldest_unprocessed_seconds", "For (minutes)")]),
    (Rule::Signatures.in_words(), "A source's requests fail verification.", &[("rejections", "Rejected requests")]),
    (Rule::Refusals.in_words(), "We turn requests away for size or load.", &[("refusals", "Refused requests")]),
    (Rule::Silence.in_words(), "A source stops, at hours in which it is usually busy.", &[("silence_seconds", "Silent for (minutes)"), ("usual_events", "Usually at least (events)")]),
    (Rule::Mismatch.in_words(), "A sender lists events that never came.", &[("missing_events", "Missing events")]),
    ("Window", "How far back the rules that count look.", &[("window_seconds", "The last (minutes)")]),
];
const PAGERDUTY_EU: &str = "pagerduty_eu";

pub async fn incidents(v: &Visit) -> Result<HttpResponse> {
    let list =
        async |is_open, paging| ops::incidents::list(v.access()?, &Filter { is_open: Some(is_open) }, &paging).await;
    page!(v, "alerts/incidents.html",
        firing: Page<Incident> = list(true, Paging::default()).await?,
        resolved: Page<Incident> = list(false, v.paging()?).await?,
        is_heard: bool = ops::channels::reach_anyone(v.access()?).await?,
    )
}

pub async fn rules(v: &Visit) -> Result<HttpResponse> {
    page!(v, "alerts/rules.html",
        rules: &'a [RuleForm] = &RULES,
        thresholds: Value = json!(ops::incidents::thresholds(v.access()?).await?),
    )
}

fn shown(thresholds: &Value, name: &str) -> String {
    let unit = if name.ends_with("_seconds") { 60.0 } else { 1.0 };
    thresholds[name].as_f64().map_or_default(|value| (value / unit).to_string())
}

pub async fn channels(v: &Visit) -> Result<HttpResponse> {
    let usable = ChannelKind::ALL.iter().filter(|kind| kind.is_usable(&v.gateway));
    let mut kinds: Vec<_> = usable.map(|kind| (kind.to_string(), kind.in_words())).collect();
    kinds.push((PAGERDUTY_EU.into(), "PagerDuty, in its European region"));
    kinds.sort_by_key(|(kind, _)| (kind == "owners", kind.starts_with("pagerduty")));
    page!(v, "alerts/channels.html",
        channels: Vec<Channel> = ops::channels::list(v.access()?, &Paging::default()).await?.data,
        kinds: Vec<(String, &'a str)> = kinds,
    )
}

pub async fn change_rules(v: &Visit) -> Result<Done> {
    let mut named = Map::new();
    for (name, _) in RULES.iter().flat_map(|(.., fields)| *fields) {
        let value = match *name {
            "success_rate_percent" => json!(v.number(name)?),
            _ => json!(v.amount(name, if name.ends_with("_seconds") { 60 } else { 1 })?),
        };
        named.insert((*name).into(), value);
    }
    for name in ["window_seconds", "least_attempts", "usual_events"] {
        input::required(name, named.get(name).filter(|value| !value.is_null()))?;
    }
    ops::incidents::change_thresholds(v.access()?, named).await?;
    Ok(v.done("/alerts/rules").saying("Saved."))
}

pub async fn add_channel(v: &Visit) -> Result<Done> {
    let new = match v.typed("kind") {
        PAGERDUTY_EU => {
            NewChannel { kind: ChannelKind::Pagerduty, address: Some(v.password("address")), is_in_eu: true }
        }
        _ => v.form()?,
    };
    let secret = ops::channels::create(v.access()?, new).await?.secret;
    let text = if secret.is_some() {
        "Its notices are signed with this secret, which is not shown again."
    } else {
        "Send it a test."
    };
    Ok(v.done("/alerts/channels").saying(format!("The channel is added. {text}")).showing(secret))
}

pub async fn test_channel(v: &Visit) -> Result<Done> {
    ops::channels::test(v.access()?, v.id()?).await?;
    Ok(v.done("/alerts/channels").saying("The test was taken."))
}

pub async fn delete_channel(v: &Visit) -> Result<Done> {
    ops::channels::delete(v.access()?, v.id()?).await?;
    Ok(v.done("/alerts/channels").saying("The channel is removed."))
}

pub async fn test_console(v: &Visit) -> Result<Done> {
    ops::incidents::test(v.access()?).await.map(|()| v.done("/alerts"))
}

impl Rule {
    const fn in_words(&self) -> &'static str {
        match self {
            Self::Test => "Test",
            Self::Quota => "Quota",
            Self::Suspension => "Suspension",
            Self::SuccessRate => "Success rate",
            Self::DeadLetters => "Dead letters",
            Self::OldestUnprocessed => "Oldest unprocessed",
            Self::Signatures => "Signatures",
            Self::Refusals => "Refusals",
            Self::Silence => "Silence",
            Self::Mismatch => "Reconciliation",
        }
    }
}

impl ChannelKind {
    fn in_words(&self) -> &'static str {
        match self {
            Self::Owners => "E-mail to owners",
            Self::Email => "E-mail",
            Self::Slack => "Slack",
            Self::Pagerduty => "PagerDuty",
            Self::Webhook => "Signed webhook",
        }
    }
}
