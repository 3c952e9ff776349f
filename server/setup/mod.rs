//! Each tenant's sources, targets and routes, ready for use and held in memory, so that neither ingest nor
//! delivery queries for them.

mod directory;
pub mod filter;
mod route;
mod standing;

use std::{
    collections::{BTreeMap, HashMap},
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use anyhow::Context;
use ipnet::IpNet;
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder};
use secrecy::SecretString;
use tokio::sync::Semaphore;
use url::Url;

pub use self::{
    directory::Directory,
    route::{Reader, Route, Unwanted},
    standing::Standing,
};
use crate::{
    egress::Egress,
    error::Result,
    ids::{ListenerId, SourceId, TargetId, TenantId},
    ledger::{
        columns::Policy,
        entities::{self, allowance, event, source, source_secret, source_url, target, target_secret},
    },
    providers::{self, Options, Paths, Provider, Reading, Rejection, Secret},
    request::Request,
    time::Time,
    vault::Vault,
};

/// One tenant's set-up at one revision. It includes archived sources and targets, which the log still names.
pub struct Setup {
    pub sources: BTreeMap<SourceId, Arc<Source>>,
    pub targets: BTreeMap<TargetId, Arc<Target>>,
    pub allowances: Vec<allowance::Model>,
    pub standing: Arc<Standing>,
    by_token: HashMap<String, source_url::Model>,
}

pub struct Source {
    pub row: source::Model,
    pub provider: Arc<Provider>,
    pub urls: Vec<source_url::Model>,
    /// Newest first, and in step with `secret_rows`.
    pub secrets: Vec<Secret>,
    pub secret_rows: Vec<source_secret::Model>,
    /// Those in force.
    pub routes: Vec<Arc<Route>>,
    pub listeners: Vec<ListenerId>,
    /// What their filters read, so that one pass serves them all.
    filter_paths: Paths,
    allowed_senders: Vec<IpNet>,
    /// The threads that it may have busy with slow checks.
    pub threads: Arc<Semaphore>,
    pub standing: Arc<Standing>,
}

pub struct Target {
    pub row: target::Model,
    /// The row's, but paused or slowed where its tenant is.
    pub policy: Policy,
    pub url: Url,
    pub egress: Egress,
    pub headers: FixedHeaders,
    /// Newest first.
    pub secrets: Vec<TargetSecret>,
}

/// By name. Any of them may be a credential.
pub type FixedHeaders = BTreeMap<String, SecretString>;

pub struct TargetSecret {
    pub text: SecretString,
    pub key: Vec<u8>,
    pub expires_at: Option<Time>,
}

impl Setup {
    pub fn live_sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.sources.values().filter(|source| source.row.archived_at.is_none())
    }

    pub fn live_targets(&self) -> impl Iterator<Item = &Arc<Target>> {
        self.targets.values().filter(|target| target.row.archived_at.is_none())
    }

    pub fn live_routes(&self) -> impl Iterator<Item = &entities::route::Model> {
        self.live_sources().flat_map(|source| &source.routes).map(|route| &route.row)
    }

    pub fn routes_to(&self, target: TargetId) -> impl Iterator<Item = &entities::route::Model> {
        self.live_routes().filter(move |route| route.target_id == target)
    }

    /// The addresses that an operator lets this tenant reach on the URL's port.
    pub fn allowed_for(&self, url: &Url) -> Vec<IpAddr> {
        let allowed = self.allowances.iter().filter_map(|allowance| allowance.address.parse::<SocketAddr>().ok());
        allowed
            .filter(|allowed| Some(allowed.port()) == url.port_or_known_default())
            .map(|allowed| allowed.ip())
            .collect()
    }

    pub fn is_verified(&self, id: SourceId) -> bool {
        self.sources.get(&id).is_none_or(|source| source.provider.is_verified())
    }

    /// Whether the tenant's own events go to it.
    pub fn is_consumer(&self, target: TargetId) -> bool {
        self.live_sources().any(|source| source.provider.is_published && source.route_to(target).is_some())
    }

    pub fn source_name(&self, id: SourceId) -> &str {
        self.sources.get(&id).map_or("", |source| &source.row.name)
    }

    pub fn target_name(&self, id: TargetId) -> &str {
        self.targets.get(&id).map_or("", |target| &target.row.name)
    }

    /// The source that answers at this ingest URL now.
    pub fn source_at(&self, token: &str, now: Time) -> Option<&Arc<Source>> {
        let url = self.by_token.get(token).filter(|url| url.expires_at.is_none_or(|end| now < end))?;
        self.sources.get(&url.source_id).filter(|source| source.row.archived_at.is_none())
    }

    async fn load(db: &impl ConnectionTrait, vault: &Vault, egress: &Egress, tenant: TenantId) -> Result<Self> {
        macro_rules! owned {
            ($entity:ident) => {
                entities::$entity::Entity::find().filter(entities::$entity::Column::TenantId.eq(tenant))
            };
        }
        // Parents are read first: a child is committed with or after its parent, so none is missed.
        let (source_rows, target_rows) = (owned!(source).all(db).await?, owned!(target).all(db).await?);
        let all_urls = owned!(source_url).all(db).await?;
        let by_token = all_urls.iter().map(|url| (url.token.clone(), url.clone())).collect();
        let mut urls = group(all_urls, |url| url.source_id);
        let routes =
            owned!(route).filter(entities::route::Column::ArchivedAt.is_null()).order_by_id_asc().all(db).await?;
        let mut routes = group(routes, |route| route.source_id);
        let mut source_secrets = group(owned!(source_secret).order_by_id_desc().all(db).await?, |row| row.source_id);
        let target_secrets = owned!(target_secret).order_by_desc(target_secret::Column::Id).all(db).await?;
        let mut target_secrets = group(target_secrets, |row| row.target_id);

        let listeners = owned!(listener).filter(entities::listener::Column::EndedAt.is_null()).all(db).await?;
        let mut listeners = group(listeners, |row| row.source_id);
        let allowances = owned!(allowance).all(db).await?;
        let standing =
            Arc::new(entities::tenant::Entity::find_by_id(tenant).one(db).await?.map_or_default(Standing::from));
        let mut setup = Self { sources: BTreeMap::new(), targets: BTreeMap::new(), allowances, standing, by_token };
        for row in source_rows {
            let usual = providers::find(&row.provider).context("a source has an unknown provider")?;
            let provider =
                if row.options == Options::default() { usual.clone() } else { Arc::new(usual.with(&row.options)?) };
            let secret_rows = source_secrets.remove(&row.id).unwrap_or_default();
            let open = |row: &source_secret::Model| Ok(provider.secret(&vault.open_text(tenant.into(), &row.sealed)?));
            let secrets = secret_rows.iter().map(open).collect::<anyhow::Result<_>>()?;
            let (urls, routes) = (urls.remove(&row.id).unwrap_or_default(), routes.remove(&row.id).unwrap_or_default());
            let prepare = |row: entities::route::Model| {
                let key = row.sealed_key.as_ref().map(|sealed| vault.open_text(tenant.into(), sealed)).transpose()?;
                Route::new(row, key).map(Arc::new)
            };
            let routes: Vec<_> = routes.into_iter().map(prepare).collect::<Result<_>>()?;
            let filter_paths = routes.iter().flat_map(|route| route.body_paths()).collect();
            let (allowed_senders, threads) = (row.options.networks()?, Arc::new(Semaphore::new(2)));
            setup.sources.insert(
                row.id,
                Arc::new(Source {
                    listeners: listeners.remove(&row.id).into_iter().flatten().map(|row| row.id).collect(),
                    row,
                    provider,
                    urls,
                    secrets,
                    secret_rows,
                    routes,
                    filter_paths,
                    allowed_senders,
                    threads,
                    standing: setup.standing.clone(),
                }),
            );
        }
        for row in target_rows {
            let open = |row: target_secret::Model| {
                let key = vault.open(tenant.into(), &row.sealed)?;
                anyhow::Ok(TargetSecret { text: secret_text(&key), key, expires_at: row.expires_at })
            };
            let secrets =
                target_secrets.remove(&row.id).into_iter().flatten().map(open).collect::<anyhow::Result<_>>()?;
            let url = row.url.parse().context("a target has an unreadable URL")?;
            let egress =
                egress.also_allowing(&setup.allowed_for(&url))?.also_trusting(row.policy.ca_certificate.as_ref())?;
            let open = |sealed: &Vec<u8>| anyhow::Ok(serde_json::from_slice(&vault.open(tenant.into(), sealed)?)?);
            let headers = row.sealed_headers.as_ref().map(open).transpose()?.unwrap_or_default();
            setup.targets.insert(
                row.id,
                Arc::new(Target {
                    policy: setup.standing.applied_to(row.policy.clone()),
                    row,
                    url,
                    egress,
                    headers,
                    secrets,
                }),
            );
        }
        Ok(setup)
    }
}

/// A target's key as Standard Webhooks libraries take it.
pub fn secret_text(key: &[u8]) -> SecretString {
    format!("whsec_{}", data_encoding::BASE64.encode(key)).into()
}

impl Source {
    pub fn route_to(&self, target: TargetId) -> Option<&Arc<Route>> {
        self.routes.iter().find(|route| route.row.target_id == target)
    }

    pub fn has_filters(&self) -> bool {
        self.routes.iter().any(|route| !route.conditions.is_empty())
    }

    /// The routes that want the event, or why none does.
    pub fn routes_for(&self, event: &event::Model, request: &Request) -> Result<Vec<&Arc<Route>>, String> {
        let (reading, mut failed_filter) = (Reading::new(request, &self.filter_paths), None);
        let mut wanting = Vec::new();
        for route in &self.routes {
            match route.wants(event, &reading) {
                Ok(()) => wanting.push(route),
                Err(Unwanted::Type) => {}
                Err(why) => failed_filter = Some(why),
            }
        }
        let otherwise =
            || if self.routes.is_empty() { "Its source had no route.".into() } else { Unwanted::Type.to_string() };
        if wanting.is_empty() { Err(failed_filter.map_or_else(otherwise, |why| why.to_string())) } else { Ok(wanting) }
    }

    pub fn check_sender(&self, address: Option<IpAddr>) -> Result<(), Rejection> {
        let is_allowed = self.allowed_senders.is_empty()
            || self.allowed_senders.iter().any(|network| address.is_some_and(|address| network.contains(&address)));
        is_allowed.ok_or_else(|| {
            Rejection::Address(address.map_or("an unknown address".into(), |address| address.to_string()))
        })
    }

    /// It verifies, and has nothing to verify with.
    pub fn needs_secret(&self) -> bool {
        self.secrets.is_empty() && self.provider.is_signed()
    }
}

impl Target {
    /// The current secret, and any earlier one whose overlap has not ended.
    pub fn live_secrets(&self, now: Time) -> impl Iterator<Item = &TargetSecret> {
        self.secrets.iter().filter(move |secret| secret.expires_at.is_none_or(|end| now < end))
    }
}

fn group<K: Ord, T>(items: Vec<T>, key: impl Fn(&T) -> K) -> BTreeMap<K, Vec<T>> {
    let mut groups = BTreeMap::<K, Vec<T>>::new();
    items.into_iter().for_each(|item| groups.entry(key(&item)).or_default().push(item));
    groups
}
