//! Setting up a source's comparison with its sender, and its runs.

use sea_orm::EntityTrait;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{Object, RefOr, Schema, Type},
};

use super::{Access, Page, Paging, audit, change::Change, input, sources};
use crate::{
    error::{Error, OrNotFound, Result},
    ids::{RunId, SourceId},
    ledger::{
        columns::Plan,
        dialect::{Sql, sql},
        entities::{reconciler, reconciliation},
        states::{Role, RunStatus},
    },
    reconcile::{Api, Fault, Sender, backfill, runs},
    time::{Interval, Time},
};

const LONGEST_KEY: usize = 8192;

#[derive(Serialize, ToSchema)]
pub struct Reconciliation {
    /// Absent while it is off.
    pub plan: Option<Plan>,
    pub next_run_at: Option<Time>,
    pub missing: i64,
    /// The parts of the source's life that no finished run has covered.
    pub unchecked: Vec<Interval>,
}

#[derive(Serialize, ToSchema)]
pub struct Run {
    pub id: RunId,
    pub source_id: SourceId,
    pub status: RunStatus,
    pub since: Time,
    pub until: Time,
    /// The sum of the next two, as they were then.
    pub sent: i64,
    pub received: i64,
    pub missing: i64,
    pub error: Option<String>,
    pub actor: String,
    pub created_at: Time,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RunFilter {
    pub source_id: SourceId,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRun {
    /// Without it, as far back as the sender's list goes.
    pub since: Option<Time>,
}

/// Stands in the API's document for any of a plan's fields, and the key.
pub struct PlanChange;

impl ToSchema for PlanChange {}

impl PartialSchema for PlanChange {
    fn schema() -> RefOr<Schema> {
        let RefOr::T(Schema::Object(mut plan)) = Plan::schema() else { return Plan::schema() };
        let key = Object::builder()
            .schema_type(Type::String)
            .description(Some("The sender's API key. Needed the first time."));
        plan.properties.insert("key".into(), key.into());
        plan.into()
    }
}

impl From<reconciliation::Model> for Run {
    fn from(row: reconciliation::Model) -> Self {
        let reconciliation::Model { id, source_id, status, since, until, received, missing, error, actor, .. } = row;
        Self {
            id,
            source_id,
            status,
            since,
            until,
            sent: received + missing,
            received,
            missing,
            error,
            actor,
            created_at: id.made_at(),
        }
    }
}

pub(super) async fn stored(access: &Access, id: SourceId) -> Result<Option<reconciler::Model>> {
    sources::find(&*access.setup().await?, id)?;
    Ok(reconciler::Entity::find_by_id(id).one(access.reader()).await?)
}

pub async fn get(access: &Access, id: SourceId) -> Result<Reconciliation> {
    let (plan, next_run_at) = stored(access, id).await?.map(|row| (row.plan, row.next_run_at)).unzip();
    let runs = sql!(
        "SELECT since, until FROM reconciliations WHERE source_id = ? AND status + 0 = ?",
        id,
        RunStatus::Finished
    );
    let checked =
        runs.tuples(access.reader()).await?.into_iter().map(|(since, until)| Interval { since, until }).collect();
    let life = Interval { since: sources::find(&*access.setup().await?, id)?.row.created_at, until: Time::now() };
    let missing = backfill::still_missing(&access.gateway.ledger, access.tenant).await?.remove(&id).unwrap_or(0);
    Ok(Reconciliation { plan, next_run_at, missing, unchecked: life.less(checked) })
}

/// Turns it on, or changes what is named. The key and the endpoint are tried before anything is saved.
pub async fn change(access: &Access, id: SourceId, mut named: Map<String, Value>) -> Result<Reconciliation> {
    access.require(Role::Developer)?;
    let (gateway, setup, old) = (&access.gateway, access.setup().await?, stored(access, id).await?);
    let source = sources::find(&setup, id)?;
    let key: SecretString = match (named.remove("key"), &old) {
        (Some(Value::String(key)), _) if key.len() <= LONGEST_KEY => input::trim(&key).into(),
        (None, Some(old)) => gateway.vault.open_text(access.tenant.into(), &old.sealed_key)?,
        _ => return Err(Error::invalid("key", "is required, as text of at most 8 KiB")),
    };
    let plan = input::changed(&old.map_or_default(|old| old.plan), named)?;
    let plan = checked(plan, Sender::of(source), key.expose_secret())?;
    let sealed_key = gateway.vault.seal(access.tenant.into(), key.expose_secret().as_bytes())?;
    gateway.throttle.try_at(format!("keys tried for {id}"))?;
    Api::new(&gateway.egress, source, &plan, key)?.endpoint().await.map_err(|fault| match fault {
        Fault::Lasting(why) => Error::invalid("key", why),
        passing => Error::Conflict(format!("The key could not be tried: {passing}. Try again shortly.")),
    })?;
    let row = reconciler::Model { source_id: id, tenant_id: access.tenant, plan, sealed_key, next_run_at: Time::now() };
    let change = Change::begin(access, Role::Developer).await?;
    // It may have been deleted while the key was tried.
    sources::find(&change.setup, id)?;
    change.run(sql!("DELETE FROM reconcilers WHERE source_id = ?", id)).await?;
    change.insert(&row).await?;
    change.commit("reconciliation.change", id, audit::compact(&row.plan)).await?;
    get(access, id).await
}

/// Each name goes into a URL or a header beside the tenant's key.
fn checked(mut plan: Plan, sender: Option<Sender>, key: &str) -> Result<Plan> {
    let Plan { repository, organization, app_id, account, endpoint_id, .. } = &mut plan;
    let names = [
        ("repository", repository, 2),
        ("organization", organization, 1),
        ("app_id", app_id, 1),
        ("account", account, 1),
        ("endpoint_id", endpoint_id, 1),
    ];
    for (field, name, parts) in names {
        let Some(name) = name else { continue };
        let pasted = input::line(field, name, 200)?;
        *name = pasted
            .trim_start_matches("https://")
            .trim_start_matches("github.com/")
            .trim_end_matches('/')
            .trim_end_matches(".git")
            .into();
        let is_plain = |part: &str| {
            part.bytes().any(|byte| byte != b'.')
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        if name.split('/').count() != parts || !name.split('/').all(is_plain) {
            return Err(Error::invalid(
                field,
                if parts == 2 { "must be like owner/name" } else { "must be one name or id" },
            ));
        }
    }
    input::within("every_seconds", plan.every_seconds, 60..=86_400)?;
    input::within("grace_seconds", plan.grace_seconds, 0..=86_400)?;
    let owners = [&plan.repository, &plan.organization, &plan.app_id].into_iter().flatten().count();
    match sender {
        Some(Sender::Stripe) if !key.starts_with("rk_") => {
            Err(Error::invalid("key", "must be a restricted key, which starts with rk_"))
        }
        Some(Sender::Stripe) if owners > 0 => {
            Err(Error::invalid("repository", "is only for GitHub, as are organization and app_id"))
        }
        Some(Sender::Github) if owners != 1 => {
            Err(Error::invalid("repository", "give one of a repository, an organization or an app id"))
        }
        Some(Sender::Github) if plan.account.is_some() => Err(Error::invalid("account", "is only for Stripe")),
        _ => Ok(plan),
    }
}

/// The key is deleted. Runs and missing events stay.
pub async fn stop(access: &Access, id: SourceId) -> Result<()> {
    let change = Change::begin(access, Role::Developer).await?;
    sources::find(&change.setup, id)?;
    change.run(sql!("DELETE FROM reconcilers WHERE source_id = ?", id)).await?;
    change.commit("reconciliation.stop", id, "").await
}

pub async fn start(access: &Access, id: SourceId, NewRun { since }: NewRun) -> Result<Run> {
    access.require(Role::Developer)?;
    let plan = stored(access, id)
        .await?
        .ok_or(Error::Conflict("Give this source a key to reconcile with first.".into()))?
        .plan;
    let run = runs::new_run(sources::find(&*access.setup().await?, id)?, &plan, &access.actor, since);
    if run.since == run.until {
        return Err(Error::Conflict(
            "There is nothing to compare yet: recent events may still be on their way.".into(),
        ));
    }
    let transaction = access.gateway.ledger.begin().await?;
    if Sql::insert([&run], "ON CONFLICT DO NOTHING").run(&transaction).await? == 0 {
        return Err(Error::Conflict("This source is being compared now.".into()));
    }
    audit::entry(access, "reconciliation.run", id, json!({"since": run.since})).run(&transaction).await?;
    transaction.commit().await?;
    Ok(run.into())
}

pub async fn runs(access: &Access, RunFilter { source_id }: &RunFilter, paging: &Paging) -> Result<Page<Run>> {
    access.setup().await?.sources.get(source_id).or_not_found("source")?;
    let query = format!(
        "SELECT * FROM reconciliations WHERE source_id = ? AND id < ? ORDER BY id DESC LIMIT {}",
        paging.fetch()?
    );
    let rows = sql!(query, *source_id, paging.before()?.unwrap_or(RunId::MAX)).models(access.reader()).await?;
    Ok(paging.page(rows, |row: &reconciliation::Model| row.id)?.map(Run::from))
}
