//! The proof of tenant and role that every operation takes.

use std::sync::Arc;

use sea_orm::DatabaseConnection;
use url::Url;

use crate::{
    accounts::sessions::Session,
    display::HIDDEN,
    egress::Failure,
    error::{Error, OrNotFound, Result},
    gateway::Gateway,
    ids::TenantId,
    ledger::{
        entities::user,
        results::REPORTED,
        states::{Role, StaffRole},
        totals::Totals,
    },
    setup::Setup,
};

#[derive(Clone)]
pub struct Access {
    pub(super) gateway: Arc<Gateway>,
    pub(super) tenant: TenantId,
    pub(super) role: Role,
    /// Who it is, as the audit log names them.
    pub(super) actor: String,
    pub(super) staff_role: Option<StaffRole>,
    /// One of the host's staff, who is not a member.
    pub(super) is_guest: bool,
}

impl Access {
    /// To someone who is not a member, a tenant does not exist.
    pub fn of_session(gateway: Arc<Gateway>, session: &Session, tenant: TenantId) -> Result<Self> {
        let membership = session.memberships.iter().find(|membership| membership.tenant_id == tenant);
        Ok(Self::of_user(gateway, &session.user, tenant, membership.or_not_found("page")?.role))
    }

    pub(super) fn of_user(gateway: Arc<Gateway>, user: &user::Model, tenant: TenantId, role: Role) -> Self {
        Self { gateway, tenant, role, actor: user.email.clone(), staff_role: user.staff_role, is_guest: false }
    }

    /// For a key, a link or the command line, which are nobody's account.
    pub(super) fn of_actor(gateway: Arc<Gateway>, tenant: TenantId, role: Role, actor: String) -> Self {
        Self { gateway, tenant, role, actor, staff_role: None, is_guest: false }
    }

    pub fn tenant(&self) -> TenantId {
        self.tenant
    }

    /// Whether bodies, headers and replies are masked.
    pub fn is_masked(&self) -> bool {
        if self.is_guest { self.staff_role < Some(StaffRole::Operator) } else { self.role < Role::Developer }
    }

    pub fn is_guest(&self) -> bool {
        self.is_guest
    }

    /// Whether what it looks for goes in the audit log.
    pub(super) fn is_watched(&self) -> bool {
        self.is_masked() || self.is_guest
    }

    /// A suspended tenant can have nothing sent for it.
    pub(super) async fn require_good_standing(&self) -> Result<()> {
        let refusal = Error::Conflict("This cannot be sent while the tenant is suspended.".into());
        self.setup().await?.standing.suspended_because.is_none().ok_or(refusal)
    }

    /// A dead letter's reason, or an attempt's error. A target's report is masked like its replies, and a redirect
    /// like its URL.
    pub(super) fn shown_reason(&self, reason: String) -> String {
        match reason.split_once(Failure::REDIRECTS_TO) {
            _ if !self.is_masked() => reason,
            _ if reason.starts_with(REPORTED) => format!("{REPORTED}{HIDDEN}"),
            Some((answer, to)) => {
                let origin = Url::parse(to).map_or(HIDDEN.into(), |to| to.origin().ascii_serialization());
                format!("{answer}{}{origin}", Failure::REDIRECTS_TO)
            }
            None => reason,
        }
    }

    pub fn require(&self, role: Role) -> Result<()> {
        if self.role < role {
            return Err(Error::Forbidden(format!("This needs the {role} role, and you have the {} role.", self.role)));
        }
        Ok(())
    }

    /// The tenant's set-up, with every change made so far by any process.
    pub async fn setup(&self) -> Result<Arc<Setup>> {
        self.gateway.directory.catch_up(tokio::time::Instant::now()).await?;
        self.gateway.directory.setup(self.tenant).await?.or_not_found("tenant")
    }

    pub(super) async fn totals(&self) -> Result<Totals> {
        Ok(Totals::of_all_time(self.reader(), self.tenant).await?)
    }

    pub(super) fn reader(&self) -> &DatabaseConnection {
        &self.gateway.ledger.reader
    }
}
