//! Every call, by subject. Paths are tried in this order, and the methods of one path stand together.

use actix_web::{
    FromRequest, HttpRequest,
    dev::Payload,
    http::{Method, StatusCode},
    web::Path,
};

use super::{
    call::{Call, Download, Input},
    downloads,
    extract::*,
    idempotency,
    openapi::Description,
};
use crate::{
    delivery::reports,
    error::Result,
    ids::*,
    ingest,
    ledger::columns::Thresholds,
    operations::{staff::Staff, *},
};

/// The method, the path, the status of success, what it is for, its inputs and its operation.
macro_rules! call {
    ($method:ident $path:literal, $status:ident, $summary:literal, |$($input:ident: $kind:ty),*| $operation:expr) => {
        Call::new((Method::$method, $path, StatusCode::$status), $summary, async |$($input: $kind),*| $operation.await)
    };
}

pub fn all() -> [(&'static str, Vec<Call>); 12] {
    [
        ("Sources", sources()),
        ("Targets", targets()),
        ("Routes", routes()),
        ("The log", log()),
        ("Dead letters", dead_letters()),
        ("Bulk actions", bulk_actions()),
        ("Listeners", listeners()),
        ("Reconciliation", reconciliation()),
        ("Alerts", alerts()),
        ("The tenant", tenant()),
        ("Access", access()),
        ("The host", host()),
    ]
}

#[rustfmt::skip]
fn sources() -> Vec<Call> {
    type Id = Path<SourceId>;
    vec![
        call!(POST "/sources/{id}/events", ACCEPTED, "Publishes an event of your own, to a source of the `published` provider", |id: Id, request: HttpRequest, event: Unread<_>| publish(*id, &request, event)),
        call!(GET "/providers", OK, "Lists the kinds of sender", |a: Access| sources::providers(&a)),
        call!(GET "/sources", OK, "Lists sources", |a: Access, list: Listing| sources::list(&a, &list.paging)),
        call!(POST "/sources", CREATED, "Makes a source", |a: Access, new: Body<_>| sources::create(&a, new.0)),
        call!(GET "/sources/{id}", OK, "Gives a source", |a: Access, id: Id| sources::get(&a, *id)),
        call!(PATCH "/sources/{id}", OK, "Changes a source", |a: Access, id: Id, to: Body<_>| sources::change(&a, *id, to.0)),
        call!(DELETE "/sources/{id}", NO_CONTENT, "Deletes a source, and keeps its history", |a: Access, id: Id| sources::delete(&a, *id)),
        call!(POST "/sources/{id}/replace-url", OK, "Gives a source a new URL", |a: Access, id: Id, overlap: Body<_>| sources::replace_url(&a, *id, overlap.0)),
        call!(GET "/sources/{id}/secrets", OK, "Lists a source's live secrets, without their values", |a: Access, id: Id, list: Listing| sources::secrets(&a, *id, &list.paging)),
        call!(POST "/sources/{id}/secrets", CREATED, "Adds a secret. Earlier ones stay live", |a: Access, id: Id, new: Body<_>| sources::add_secret(&a, *id, new.0)),
        call!(DELETE "/sources/{id}/secrets/{secret}", NO_CONTENT, "Retires a secret", |a: Access, ids: Path<(SourceId, SecretId)>| sources::retire_secret(&a, ids.0, ids.1)),
        call!(POST "/sources/{id}/take-secret", OK, "Adopts the token that Notion sent, and gives it", |a: Access, id: Id| rejections::take_offered(&a, *id)),
        call!(GET "/sources/{id}/types", OK, "Gives the event types that a source has sent", |a: Access, id: Id| log::types_seen(&a, *id)),
        call!(GET "/sources/{id}/rejections", OK, "Counts rejected requests, and those that could be recovered", |a: Access, id: Id| rejections::get(&a, *id)),
        call!(POST "/sources/{id}/reverify", ACCEPTED, "Starts checking its rejected requests again", |a: Access, id: Id| rejections::reverify(&a, *id)),
        call!(GET "/sources/{id}/test", OK, "Says which targets' routes would want a sample event", |a: Access, id: Id, of: Query<_>| samples::reach(&a, *id, of.0)),
        call!(POST "/sources/{id}/test", ACCEPTED, "Sends a sample event to the targets named", |a: Access, id: Id, test: Body<_>| samples::send(&a, *id, test.0)),
    ]
}

#[rustfmt::skip]
fn targets() -> Vec<Call> {
    type Id = Path<TargetId>;
    vec![
        call!(GET "/targets", OK, "Lists targets", |a: Access, list: Listing| targets::list(&a, &list.paging)),
        call!(POST "/targets", CREATED, "Makes a target, and gives its secret", |a: Access, new: Body<_>| targets::create(&a, new.0)),
        call!(GET "/targets/{id}", OK, "Gives a target", |a: Access, id: Id| targets::get(&a, *id)),
        call!(PATCH "/targets/{id}", OK, "Changes, pauses or resumes a target", |a: Access, id: Id, to: Body<_>| targets::change(&a, *id, to.0)),
        call!(DELETE "/targets/{id}", NO_CONTENT, "Deletes a target. What waits for it becomes dead letters", |a: Access, id: Id| targets::delete(&a, *id)),
        call!(GET "/targets/{id}/backlog", OK, "Says how much waits, why, and until when", |a: Access, id: Id| waiting::backlog(&a, *id)),
        call!(POST "/targets/{id}/retry-now", NO_CONTENT, "Closes the breaker, and brings retries due", |a: Access, id: Id| waiting::retry_now(&a, *id)),
        call!(POST "/targets/{id}/reveal-secret", OK, "Gives the signing secret", |a: Access, id: Id| targets::reveal_secret(&a, *id)),
        call!(POST "/targets/{id}/rotate-secret", OK, "Makes a new secret. Both sign during the overlap", |a: Access, id: Id, overlap: Body<_>| targets::rotate_secret(&a, *id, overlap.0)),
        call!(GET "/targets/{id}/links", OK, "Lists the links that open a target's page to its consumer", |a: Access, id: Id, list: Listing| consumers::links(&a, *id, &list.paging)),
        call!(POST "/targets/{id}/links", CREATED, "Makes a link for the target's consumer", |a: Access, id: Id, new: Body<_>| consumers::create_link(&a, *id, new.0)),
        call!(DELETE "/targets/{id}/links/{link}", NO_CONTENT, "Revokes a consumer's link", |a: Access, ids: Path<(TargetId, LinkId)>| consumers::revoke_link(&a, ids.0, ids.1)),
        call!(POST "/reports", NO_CONTENT, "Says whether a delivery that was answered 202 had its effect", |request: HttpRequest, body: Unread<_>| report(&request, body)),
    ]
}

#[rustfmt::skip]
fn routes() -> Vec<Call> {
    type Id = Path<RouteId>;
    vec![
        call!(GET "/routes", OK, "Lists routes", |a: Access, list: Listing| routes::list(&a, &list.paging)),
        call!(POST "/routes", CREATED, "Joins a source to a target", |a: Access, new: Body<_>| routes::create(&a, new.0)),
        call!(POST "/routes/preview", OK, "Tries rules on the source's latest events, and saves nothing", |a: Access, rules: Body<_>| route_rules::trial(&a, rules.0)),
        call!(GET "/routes/{id}", OK, "Gives a route", |a: Access, id: Id| routes::get(&a, *id)),
        call!(PATCH "/routes/{id}", OK, "Changes a route's rules", |a: Access, id: Id, to: Body<_>| routes::change(&a, *id, to.0)),
        call!(DELETE "/routes/{id}", NO_CONTENT, "Deletes a route. What waits on it becomes dead letters", |a: Access, id: Id| routes::delete(&a, *id)),
        call!(GET "/routes/{id}/review", OK, "Gives the ignored events that it wants, and patterns that match nothing", |a: Access, id: Id| routes::review(&a, *id)),
    ]
}

#[rustfmt::skip]
fn log() -> Vec<Call> {
    type Id = Path<EventId>;
    vec![
        call!(GET "/overview", OK, "Gives counts and health for a period", |a: Access, query: Query<_>| overview::get(&a, query.0)),
        call!(GET "/search", OK, "Answers “did we get it?” for `q`, in a sentence", |a: Access, query: Query<_>| search::answer(&a, &query.0)),
        call!(POST "/lookups", OK, "Says which of a list of ids were received", |a: Access, query: Query<_>, list: IdList| lookups::check(&a, query.0, list.0)),
        call!(GET "/receipts", OK, "Lists every request to a source", |a: Access, list: Listing<_>| log::receipts(&a, &list.filter, &list.paging)),
        call!(GET "/receipts/{id}", OK, "Gives a receipt", |a: Access, id: Path<ReceiptId>| log::receipt(&a, *id)),
        call!(GET "/receipts/{id}/headers", OK, "Gives a request's headers, masked as its body is", |a: Access, id: Path<ReceiptId>| requests::headers(&a, *id)),
        call!(GET "/receipts/{id}/body", OK, "Gives the bytes received", |a: Access, id: Path<ReceiptId>| async { downloads::body(&a, *id).await.map(Download) }),
        call!(GET "/events", OK, "Lists events", |a: Access, list: Listing<_>| events::list(&a, &list.filter, &list.paging)),
        call!(GET "/events/{id}", OK, "Gives an event, with its deliveries and attempts", |a: Access, id: Id| events::get(&a, *id)),
        call!(GET "/events/{id}/body", OK, "Gives the bytes received", |a: Access, id: Id| async { downloads::body(&a, (*id).into()).await.map(Download) }),
        call!(GET "/events/{id}/receipt", OK, "Gives a receipt to paste into a ticket", |a: Access, id: Id| events::proof(&a, *id)),
        call!(GET "/events/{id}/curl", OK, "Gives a command that sends the event as its first target would get it", |a: Access, id: Id| async { requests::as_curl(&a, *id).await.map(|text| events::Text { text }) }),
        call!(GET "/events/{id}/related", OK, "Gives the latest events about the same resource", |a: Access, id: Id| events::related(&a, *id)),
        call!(POST "/events/{id}/replay", ACCEPTED, "Sends an event again", |a: Access, id: Id, how: Body<_>| replay::event(&a, *id, how.0)),
        call!(GET "/statement", OK, "Gives a source's statement for some days", |a: Access, query: Query<_>| statements::get(&a, query.0)),
        call!(GET "/exports/{list}", OK, "Streams a whole list. It takes that list's filter too", |a: Access, request: ExportRequest| async { downloads::export(&a, &request.0).await.map(Download) }),
    ]
}

#[rustfmt::skip]
fn dead_letters() -> Vec<Call> {
    type Id = Path<DeliveryId>;
    vec![
        call!(GET "/dead-letters", OK, "Lists dead letters", |a: Access, list: Listing<_>| dead_letters::list(&a, &list.filter, &list.paging)),
        call!(GET "/dead-letters/groups", OK, "Counts them by target and cause", |a: Access| dead_letters::groups(&a)),
        call!(GET "/dead-letters/{id}", OK, "Gives a dead letter", |a: Access, id: Id| dead_letters::get(&a, *id)),
        call!(POST "/dead-letters/{id}/dismiss", NO_CONTENT, "Dismisses one, with a note", |a: Access, id: Id, why: Body<_>| dead_letters::dismiss(&a, *id, why.0)),
        call!(GET "/dismissals", OK, "Lists who dismissed what", |a: Access, list: Listing<_>| statements::dismissals(&a, &list.filter, &list.paging)),
    ]
}

#[rustfmt::skip]
fn bulk_actions() -> Vec<Call> {
    type Id = Path<BulkActionId>;
    vec![
        call!(GET "/bulk-actions", OK, "Lists bulk actions", |a: Access, list: Listing| bulk::list(&a, &list.paging)),
        call!(POST "/bulk-actions", ACCEPTED, "Starts replaying, dismissing or recovering many at once", |a: Access, request: Body<_>| bulk::start(&a, request.0)),
        call!(POST "/bulk-actions/preview", OK, "Counts what one would act on, up to 100,000", |a: Access, request: Body<_>| bulk::preview(&a, &request.0)),
        call!(GET "/bulk-actions/{id}", OK, "Gives its progress", |a: Access, id: Id| bulk::get(&a, *id)),
        call!(POST "/bulk-actions/{id}/cancel", OK, "Stops it", |a: Access, id: Id| bulk::cancel(&a, *id)),
        call!(POST "/erasures", ACCEPTED, "Starts erasing a person's data, by a search term", |a: Access, erasure: Body<_>| bulk::erase(&a, erasure.0)),
    ]
}

#[rustfmt::skip]
fn listeners() -> Vec<Call> {
    type Id = Path<ListenerId>;
    vec![
        call!(GET "/listeners", OK, "Lists the places that `hookledger listen` has saved", |a: Access, list: Listing| listeners::list(&a, &list.paging)),
        call!(POST "/listeners", CREATED, "Starts queueing a source's events for a listener", |a: Access, new: Body<_>| listeners::create(&a, new.0)),
        call!(GET "/listeners/{id}", OK, "Gives a listener, with its secret", |a: Access, id: Id| listeners::get(&a, *id)),
        call!(DELETE "/listeners/{id}", NO_CONTENT, "Forgets a listener and its place", |a: Access, id: Id| listeners::delete(&a, *id)),
        call!(GET "/listeners/{id}/events", OK, "Gives its oldest events as signed requests, waiting up to 5 s for one", |a: Access, id: Id, wanted: Query<_>| listeners::next(&a, *id, wanted.0)),
        call!(POST "/listeners/{id}/taken", NO_CONTENT, "Saves its place", |a: Access, id: Id, taken: Body<_>| listeners::take(&a, *id, taken.0)),
    ]
}

#[rustfmt::skip]
fn reconciliation() -> Vec<Call> {
    type Id = Path<SourceId>;
    vec![
        call!(GET "/sources/{id}/reconciliation", OK, "Gives the plan, what is missing and the unchecked dates", |a: Access, id: Id| reconciliation::get(&a, *id)),
        call!(PATCH "/sources/{id}/reconciliation", OK, "Turns reconciliation on, or changes it", |a: Access, id: Id, to: Patch<reconciliation::PlanChange>| reconciliation::change(&a, *id, to.0)),
        call!(DELETE "/sources/{id}/reconciliation", NO_CONTENT, "Turns it off, and deletes the key", |a: Access, id: Id| reconciliation::stop(&a, *id)),
        call!(POST "/sources/{id}/reconcile", ACCEPTED, "Starts a run now", |a: Access, id: Id, new: Body<_>| reconciliation::start(&a, *id, new.0)),
        call!(GET "/reconciliations", OK, "Lists a source's runs", |a: Access, list: Listing<_>| reconciliation::runs(&a, &list.filter, &list.paging)),
        call!(GET "/missing-events", OK, "Lists what a sender sent and we did not have", |a: Access, list: Listing<_>| missing::list(&a, &list.filter, &list.paging)),
        call!(POST "/sources/{id}/backfill", ACCEPTED, "Fetches missing events from the sender", |a: Access, id: Id, chosen: Body<_>| missing::backfill(&a, *id, chosen.0)),
        call!(POST "/sources/{id}/dismiss-missing", OK, "Dismisses missing events, with a note", |a: Access, id: Id, chosen: Body<_>| missing::dismiss(&a, *id, chosen.0)),
    ]
}

#[rustfmt::skip]
fn alerts() -> Vec<Call> {
    type Id = Path<ChannelId>;
    vec![
        call!(GET "/incidents", OK, "Lists incidents", |a: Access, list: Listing<_>| incidents::list(&a, &list.filter, &list.paging)),
        call!(POST "/incidents/test", NO_CONTENT, "Shows a test incident in the console", |a: Access| incidents::test(&a)),
        call!(GET "/alert-rules", OK, "Gives the thresholds", |a: Access| incidents::thresholds(&a)),
        call!(PATCH "/alert-rules", OK, "Changes thresholds. `null` turns a rule off", |a: Access, to: Patch<Thresholds>| incidents::change_thresholds(&a, to.0)),
        call!(GET "/channels", OK, "Lists where alerts go", |a: Access, list: Listing| channels::list(&a, &list.paging)),
        call!(POST "/channels", CREATED, "Adds a channel", |a: Access, new: Body<_>| channels::create(&a, new.0)),
        call!(DELETE "/channels/{id}", NO_CONTENT, "Removes a channel", |a: Access, id: Id| channels::delete(&a, *id)),
        call!(POST "/channels/{id}/test", NO_CONTENT, "Sends a test through it", |a: Access, id: Id| channels::test(&a, *id)),
    ]
}

#[rustfmt::skip]
fn tenant() -> Vec<Call> {
    vec![
        call!(GET "/tenant", OK, "Gives the key's tenant", |a: Access| tenants::get(&a)),
        call!(PATCH "/tenant", OK, "Renames it", |a: Access, to: Body<_>| tenants::rename(&a, to.0)),
        call!(DELETE "/tenant", NO_CONTENT, "Deletes it for good. `name` must be its name", |a: Access, confirmation: Body<_>| leaving::delete(&a, confirmation.0)),
        call!(GET "/usage", OK, "Gives usage by month, and quotas", |a: Access| usage::get(&a)),
        call!(GET "/retention", OK, "Says how long bodies and log entries are kept", |a: Access| retention::get(&a)),
        call!(PATCH "/retention", OK, "Changes that. `null` means for good", |a: Access, to: Body<_>| retention::change(&a, to.0)),
        call!(GET "/allowed-addresses", OK, "Lists the private addresses that an operator has allowed", |a: Access, list: Listing| allowances::list(&a, &list.paging)),
        call!(DELETE "/allowed-addresses/{id}", NO_CONTENT, "Gives one up", |a: Access, id: Path<AllowanceId>| allowances::revoke(&a, *id)),
        call!(GET "/audit-log", OK, "Lists who changed, replayed or revealed what", |a: Access, list: Listing| audit::list(&a, &list.paging)),
    ]
}

#[rustfmt::skip]
fn access() -> Vec<Call> {
    type Id = Path<UserId>;
    vec![
        call!(GET "/members", OK, "Lists members", |a: Access, list: Listing| members::list(&a, &list.paging)),
        call!(PATCH "/members/{id}", OK, "Changes a member's role", |a: Access, id: Id, to: Body<_>| members::change(&a, *id, to.0)),
        call!(DELETE "/members/{id}", NO_CONTENT, "Removes a member", |a: Access, id: Id| members::remove(&a, *id)),
        call!(POST "/members/{id}/reset-password", OK, "Mails a link that sets a new password, or gives it", |a: Access, id: Id| members::reset_password(&a, *id)),
        call!(GET "/invitations", OK, "Lists open invitations", |a: Access, list: Listing| members::invitations(&a, &list.paging)),
        call!(POST "/invitations", CREATED, "Invites someone", |a: Access, new: Body<_>| members::invite(&a, new.0)),
        call!(DELETE "/invitations/{id}", NO_CONTENT, "Withdraws an invitation", |a: Access, id: Path<InvitationId>| members::withdraw(&a, *id)),
        call!(GET "/api-keys", OK, "Lists API keys", |a: Access, list: Listing| api_keys::list(&a, &list.paging)),
        call!(POST "/api-keys", CREATED, "Makes an API key, and gives it once", |a: Access, new: Body<_>| api_keys::create(&a, new.0)),
        call!(DELETE "/api-keys/{id}", NO_CONTENT, "Revokes an API key", |a: Access, id: Path<ApiKeyId>| api_keys::revoke(&a, *id)),
    ]
}

#[rustfmt::skip]
fn host() -> Vec<Call> {
    use staff::{lookups, people, tenants};
    type Id = Path<TenantId>;
    vec![
        call!(GET "/host/tenants", OK, "Lists tenants, with a month's usage", |s: Staff, list: Listing<_>| tenants::list(&s, &list.filter, &list.paging)),
        call!(POST "/host/tenants", CREATED, "Makes a tenant, with an API key and its owner's invitation", |s: Staff, new: Body<_>| tenants::create(&s, new.0)),
        call!(GET "/host/tenants/{id}", OK, "Gives a tenant's usage, quotas and standing", |s: Staff, id: Id| tenants::get(&s, *id)),
        call!(DELETE "/host/tenants/{id}", NO_CONTENT, "Deletes a tenant for good. `name` must be its name", |s: Staff, id: Id, confirmation: Body<_>| tenants::delete(&s, *id, confirmation.0)),
        call!(PUT "/host/tenants/{id}/quotas", NO_CONTENT, "Replaces a tenant's quotas", |s: Staff, id: Id, quotas: Body<_>| tenants::set_quotas(&s, *id, quotas.0)),
        call!(POST "/host/tenants/{id}/suspend", NO_CONTENT, "Holds a tenant's deliveries", |s: Staff, id: Id, why: Body<tenants::Suspension>| tenants::suspend(&s, *id, Some(&why.0.reason))),
        call!(POST "/host/tenants/{id}/resume", NO_CONTENT, "Lets them go again", |s: Staff, id: Id| tenants::suspend(&s, *id, None)),
        call!(POST "/host/tenants/{id}/allowed-addresses", NO_CONTENT, "Lets a tenant reach one private address, on one port", |s: Staff, id: Id, what: Body<_>| tenants::allow(&s, *id, what.0)),
        call!(GET "/host/quotas", OK, "Gives the quotas that a new tenant starts with", |s: Staff| tenants::usual_quotas(&s)),
        call!(PUT "/host/quotas", NO_CONTENT, "Replaces them", |s: Staff, quotas: Body<_>| tenants::set_usual_quotas(&s, quotas.0)),
        call!(GET "/host/search", OK, "Answers “did we get it?” across tenants", |s: Staff, list: Listing<lookups::Term>| lookups::search(&s, &list.filter.q, &list.paging)),
        call!(GET "/host/health", OK, "Checks the database and Redis", |s: Staff| staff::health(&s)),
        call!(GET "/host/staff", OK, "Lists the host's staff", |s: Staff, list: Listing| async { list.paging.page_of(people::list(&s).await?, |colleague| colleague.id) }),
        call!(POST "/host/staff", OK, "Appoints someone, and gives any link that has to be handed over", |s: Staff, new: Body<_>| async { people::appoint(&s, new.0).await.map(Option::unwrap_or_default) }),
        call!(DELETE "/host/staff/{id}", NO_CONTENT, "Removes someone from the staff", |s: Staff, id: Path<UserId>| people::remove(&s, *id)),
        call!(GET "/host/audit-log", OK, "Lists what staff have done", |s: Staff, list: Listing| staff::audit_log(&s, &list.paging)),
    ]
}

async fn publish(
    id: SourceId,
    request: &HttpRequest,
    event: Unread<publishing::Publication>,
) -> Result<publishing::Published> {
    let gateway = gateway_of(request)?;
    let access = api_keys::authenticate_recent(gateway.clone(), key(request)?).await?;
    let source = publishing::source(&access, id).await?;
    let body = ingest::read_body(&gateway, &source, request, event.0).await?;
    publishing::publish(&access, &source, idempotency::key_of(request)?, body).await
}

async fn report(request: &HttpRequest, body: Unread<reports::Report>) -> Result<()> {
    let report = read_body(body.0, STRANGERS_BODY).await.and_then(|body| input::from_json(&body));
    reports::take(&*gateway_of(request)?, bearer(request).unwrap_or_default(), report).await
}

/// An export reads its own query, since its filter depends on its list.
struct ExportRequest(HttpRequest);

impl FromRequest for ExportRequest {
    type Error = !;
    type Future = std::future::Ready<Result<Self, Self::Error>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        std::future::ready(Ok(Self(request.clone())))
    }
}

impl Input for ExportRequest {
    fn describe(call: &mut Description) {
        call.asks::<exports::Asked>();
    }
}
