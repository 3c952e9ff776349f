//! What the host's staff can do. Each function takes a [`Staff`]: the proof of who is asking.

pub mod lookups;
pub mod people;
pub mod tenants;

use std::{fmt::Display, sync::Arc};

use sea_orm::EntityTrait;

use secrecy::SecretString;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Access, Page, Paging, audit};
use crate::{
    accounts::{sessions::confirm_password, tokens},
    error::{Error, OrNotFound, Result},
    gateway::Gateway,
    ids::TenantId,
    ledger::{
        dialect::Sql,
        entities::{audit_entry, tenant, user},
        rollups::INSTALLATION,
        states::{Purpose, Role, StaffRole},
    },
    maintenance::doctor::{self, Finding},
    metrics::{Figures, Gauge},
};

const KEY_PREFIX: &str = "hlh_";

#[derive(Clone)]
pub struct Staff {
    gateway: Arc<Gateway>,
    role: StaffRole,
    actor: String,
}

impl Staff {
    /// To anyone else, the operator's pages do not exist.
    pub fn of(gateway: Arc<Gateway>, user: &user::Model) -> Result<Self> {
        Ok(Self { gateway, role: user.staff_role.or_not_found("page")?, actor: format!("{} (host)", user.email) })
    }

    pub async fn of_key(gateway: Arc<Gateway>, key: &str) -> Result<Self> {
        let user = tokens::user_of(&gateway.ledger.reader, Purpose::HostKey, key.trim().trim_start_matches(KEY_PREFIX))
            .await?;
        let staff = user.and_then(|user| Self::of(gateway, &user).ok());
        staff.ok_or(Error::Unauthorized("This call takes a host key, which staff make on their account's page."))
    }

    /// For the command line, whose user can read the database anyway.
    pub fn at_the_terminal(gateway: Arc<Gateway>) -> Self {
        Self { gateway, role: StaffRole::Operator, actor: "command line".into() }
    }

    pub fn require(&self, role: StaffRole) -> Result<()> {
        let refusal = || Error::Forbidden("This needs an operator. Support staff can only look things up.".into());
        (self.role >= role).ok_or_else(refusal)
    }

    async fn find(&self, id: TenantId) -> Result<tenant::Model> {
        let row = tenant::Entity::find_by_id(id).one(&self.gateway.ledger.reader).await?;
        row.filter(|row| row.deleted_at.is_none()).or_not_found("tenant")
    }

    /// Reads a tenant's log and changes nothing. Support staff see it masked.
    fn as_guest(&self, tenant: TenantId) -> Access {
        let Self { gateway, role, actor } = self.clone();
        Access { gateway, tenant, role: Role::Viewer, actor, staff_role: Some(role), is_guest: true }
    }

    /// Lets them in to one of a tenant's pages, and tells the tenant's audit log.
    pub async fn visit(&self, id: TenantId, path: &str) -> Result<(Access, String)> {
        let (name, access) = (self.find(id).await?.name, self.as_guest(id));
        audit::record(&access, "host.view", id, crate::text::storable(path.as_bytes(), 200)).await?;
        Ok((access, name))
    }

    /// An entry for the host's own audit log.
    fn entry(&self, action: &str, subject: impl Display, detail: impl Display) -> Sql {
        Sql::insert([&audit_entry::Model::new(INSTALLATION, &self.actor, action, subject, detail)], "")
    }
}

/// Ends the user's earlier key. It lasts a year, or until their password changes or they leave the staff.
pub async fn replace_key(gateway: &Arc<Gateway>, user: &user::Model, password: SecretString) -> Result<String> {
    let staff = Staff::of(gateway.clone(), user)?;
    confirm_password(gateway, user, "key_password", password).await?;
    let transaction = gateway.ledger.begin().await?;
    tokens::end(&transaction, user.id, &[Purpose::HostKey]).await?;
    let token = tokens::issue(&transaction, Purpose::HostKey, Some(user.id), None).await?;
    staff.entry("host_key.replace", user.id, "").run(&transaction).await?;
    Ok(transaction.commit().await.map(|()| format!("{KEY_PREFIX}{token}"))?)
}

#[derive(Serialize, ToSchema)]
pub struct Health {
    pub findings: Vec<Finding>,
    pub gauges: Vec<Gauge>,
}

pub async fn health(staff: &Staff) -> Result<Health> {
    staff.require(StaffRole::Operator)?;
    let Gateway { ledger, redis, .. } = &*staff.gateway;
    let mut findings = doctor::examine(ledger).await?;
    if let Some(redis) = redis {
        findings.extend(doctor::examine_redis(redis).await);
    }
    Ok(Health { findings, gauges: Figures::read(ledger).await?.gauges })
}

pub async fn audit_log(staff: &Staff, paging: &Paging) -> Result<Page<audit::AuditEntry>> {
    staff.require(StaffRole::Operator)?;
    audit::page_of(&staff.gateway.ledger.reader, INSTALLATION, paging).await
}
