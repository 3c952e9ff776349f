//! Signing in and out.

use std::net::IpAddr;

use secrecy::SecretString;

use super::{Membership, commit_audited, find, memberships, tokens, two_factor};
use crate::{
    error::{Error, Result},
    gateway::Gateway,
    ledger::{dialect::sql, entities::user, states::Purpose},
    vault::Pass,
};

/// Someone who is signed in.
pub struct Session {
    pub user: user::Model,
    pub memberships: Vec<Membership>,
}

/// What a browser is given once the password is right.
pub struct Ticket {
    pub token: String,
    pub needs_code: bool,
    /// Marks the browser as one that has known this account's password.
    pub device: String,
}

pub async fn resume(gateway: &Gateway, token: &str) -> Result<Option<Session>> {
    let db = &gateway.ledger.reader;
    let Some(user) = tokens::user_of(db, Purpose::Session, token).await? else { return Ok(None) };
    Ok(Some(Session { memberships: memberships(db, user.id).await?, user }))
}

/// A browser that has signed in before has a limit of its own, so strangers at the same address cannot use it up.
pub async fn sign_in(
    gateway: &Gateway,
    email: &str,
    password: SecretString,
    client: Option<IpAddr>,
    device: &str,
) -> Result<Ticket> {
    let marked = gateway.passes.read(Pass::Device, device.as_bytes());
    match marked {
        Some(marked) if marked == email.as_bytes() => gateway.throttle.try_at(format!("device {device}"))?,
        _ => gateway.throttle.try_from(client, &format!("password of {email}"))?,
    }
    let user = find(&gateway.ledger.reader, email).await?;
    let is_right = gateway.passwords.verify(password, user.as_ref().map(|user| user.password_hash.clone())).await?;
    let user = user.filter(|_| is_right).ok_or_else(wrong_password)?;
    start(gateway, &user, user.totp_step.is_some()).await
}

fn wrong_password() -> Error {
    Error::invalid("password", "does not go with this e-mail address")
}

pub async fn start(gateway: &Gateway, user: &user::Model, needs_code: bool) -> Result<Ticket> {
    let transaction = gateway.ledger.begin().await?;
    // The password may have been changed while the old one was being checked.
    let current =
        sql!("SELECT password_hash FROM users WHERE id = ? @lock", user.id).tuples::<String>(&transaction).await?;
    current.contains(&user.password_hash).ok_or_else(wrong_password)?;
    let purpose = if needs_code { Purpose::HalfSession } else { Purpose::Session };
    let token = tokens::issue(&transaction, purpose, Some(user.id), None).await?;
    transaction.commit().await?;
    let device = gateway.passes.issue(Pass::Device, user.email.as_bytes())?;
    Ok(Ticket { token, needs_code, device })
}

/// The second step: a code from the authenticator, or a recovery code.
pub async fn finish_sign_in(gateway: &Gateway, token: &str, code: &str) -> Result<Ticket> {
    let user = tokens::user_of(&gateway.ledger.reader, Purpose::HalfSession, token).await?;
    let user = user.ok_or(Error::Unauthorized("Sign in again."))?;
    two_factor::take_code(gateway, &user, code).await?.commit().await?;
    sign_out(gateway, token).await?;
    start(gateway, &user, false).await
}

pub async fn sign_out(gateway: &Gateway, token: &str) -> Result<()> {
    let transaction = gateway.ledger.begin().await?;
    tokens::spend(&transaction, token).await?;
    Ok(transaction.commit().await?)
}

/// Asks for the password again, before a change that a borrowed browser must not make.
pub async fn confirm_password(
    gateway: &Gateway,
    user: &user::Model,
    field: &str,
    password: SecretString,
) -> Result<()> {
    gateway.throttle.try_at(format!("confirmation by {}", user.id))?;
    let is_right = gateway.passwords.verify(password, Some(user.password_hash.clone())).await?;
    is_right.ok_or_else(|| Error::invalid(field, "is not your password"))
}

/// Ends every session, and starts a new one for the browser that asked.
pub async fn change_password(
    gateway: &Gateway,
    user: &user::Model,
    current: SecretString,
    new: SecretString,
) -> Result<Ticket> {
    confirm_password(gateway, user, "current_password", current).await?;
    let user = user::Model { password_hash: gateway.passwords.hash(new).await?, ..user.clone() };
    store_password(gateway.ledger.begin().await?, &user, "account.change_password").await?;
    start(gateway, &user, false).await
}

pub(super) async fn store_password(
    transaction: sea_orm::DatabaseTransaction,
    user: &user::Model,
    action: &str,
) -> Result<()> {
    sql!("UPDATE users SET password_hash = ? WHERE id = ?", &user.password_hash, user.id).run(&transaction).await?;
    tokens::end(&transaction, user.id, &[tokens::WAYS_IN, &[Purpose::HostKey]].concat()).await?;
    commit_audited(transaction, user, action).await
}
