//! A source's advanced options, and its rejected requests.

use super::prelude::*;
use crate::{
    operations::{
        bulk::{Action, Request},
        rejections::Filter,
        sources::{Source, SourceChange},
    },
    providers::{Options, Provider, Reply},
};

const REPLY: [&str; 3] = ["reply_status", "reply_type", "reply_body"];

pub async fn show(v: &Visit) -> Result<HttpResponse> {
    let source = ops::sources::get(v.access()?, v.id()?).await?;
    page!(v, "source_options.html",
        provider: &'a Provider = crate::providers::find(&source.provider).or_not_found("provider")?,
        options: &'a Options = &source.options,
        source: &'a Source = &source,
    )
}

pub async fn change(v: &Visit) -> Result<Done> {
    let [status, content_type, body] = REPLY.map(|name| input::trim(v.typed(name)));
    let status = Some(status).filter(|status| !status.is_empty()).map(str::parse).transpose();
    let status = status.map_err(|_| Error::invalid("reply_status", "must be a number from 200 to 299"))?;
    let content_type = (!body.is_empty()).then(|| content_type.to_owned());
    let reply = (status.is_some() || !body.is_empty()).then(|| Reply {
        status: status.unwrap_or(200),
        content_type,
        body: body.into(),
    });
    // A space can be the separator, or the end of a prefix such as "Bearer ".
    let exact = |name| Some(v.typed(name).to_owned()).filter(|text| !text.is_empty());
    let options = Options { reply, separator: exact("separator"), prefix: exact("prefix"), ..v.form_without(&REPLY)? };
    let source =
        ops::sources::change(v.access()?, v.id()?, SourceChange { name: None, options: Some(options) }).await?;
    Ok(v.done(format!("/sources/{}", source.id)).saying("Saved."))
}

pub async fn act_on_rejections(v: &Visit) -> Result<Done> {
    let (action, separately) = match v.typed("action") {
        "confirm" => (Action::Confirm, false),
        "confirm_separately" => (Action::Confirm, true),
        "discard" => (Action::Discard, false),
        _ => (Action::Reverify, false),
    };
    let group = v.sent("group").map(|group| group.parse().ok().or_not_found("request")).transpose()?;
    let request = Request::on_rejections(action, Filter { source_id: v.id()?, group, separately });
    Ok(v.done(format!("/bulk-actions/{}", ops::bulk::start(v.access()?, request).await?.id)))
}

pub async fn take_offered_secret(v: &Visit) -> Result<Done> {
    let (id, text) = (v.id::<SourceId>()?, "This is now the source's secret. Paste it into the sender to finish:");
    Ok(v.done(format!("/sources/{id}"))
        .saying(text)
        .showing(Some(ops::rejections::take_offered(v.access()?, id).await?.secret)))
}
