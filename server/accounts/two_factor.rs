//! Time-based one-time codes (RFC 6238), and recovery codes for a lost phone.

use anyhow::Context;
use sea_orm::DatabaseTransaction;
use secrecy::SecretString;
use totp_rs::{Builder, Totp};

use super::{commit_audited, sessions::confirm_password, tokens};
use crate::{
    error::{Error, Result},
    gateway::Gateway,
    ledger::{dialect::sql, entities::user, states::Purpose},
    time::Time,
};

const RECOVERY_CODES: usize = 8;

/// The user's authenticator, once enrolment has begun.
pub fn authenticator(gateway: &Gateway, user: &user::Model) -> Result<Option<Totp>> {
    let Some(sealed) = &user.totp_sealed else { return Ok(None) };
    let builder = Builder::new().with_secret(gateway.vault.open(user.id.into(), sealed)?);
    let builder = builder.with_issuer(Some("Hookledger")).with_account_name(user.email.replace(':', ""));
    Ok(Some(builder.build().context("cannot make an authenticator")?))
}

/// Makes a secret. It is not asked for until a code from it has been confirmed.
pub async fn begin(gateway: &Gateway, user: &user::Model, password: SecretString) -> Result<()> {
    confirm_password(gateway, user, "two_factor_password", password).await?;
    let sealed = gateway.vault.seal(user.id.into(), &rand::random::<[u8; 20]>())?;
    let transaction = gateway.ledger.begin().await?;
    sql!("UPDATE users SET totp_sealed = ? WHERE id = ? AND totp_step IS NULL", sealed, user.id)
        .run(&transaction)
        .await?;
    Ok(transaction.commit().await?)
}

/// Turns it on, and returns the recovery codes.
pub async fn enable(gateway: &Gateway, user: &user::Model, code: &str) -> Result<Vec<String>> {
    if user.totp_step.is_some() {
        return Err(Error::Conflict("Two-factor sign-in is on already.".into()));
    }
    let (transaction, mut codes) = (take_code(gateway, user, code).await?, Vec::new());
    for _ in 0..RECOVERY_CODES {
        codes.push(tokens::issue(&transaction, Purpose::RecoveryCode, Some(user.id), None).await?);
    }
    commit_audited(transaction, user, "account.enable_two_factor").await?;
    Ok(codes)
}

pub async fn disable(gateway: &Gateway, user: &user::Model, password: SecretString) -> Result<()> {
    confirm_password(gateway, user, "two_factor_password", password).await?;
    remove(gateway, user).await
}

/// For someone at the server's command line, who needs no password.
pub async fn remove(gateway: &Gateway, user: &user::Model) -> Result<()> {
    let transaction = gateway.ledger.begin().await?;
    sql!("UPDATE users SET totp_sealed = NULL, totp_step = NULL WHERE id = ?", user.id).run(&transaction).await?;
    tokens::end(&transaction, user.id, &[Purpose::RecoveryCode]).await?;
    commit_audited(transaction, user, "account.disable_two_factor").await
}

/// Accepts a code once. Only someone who has the password gets this far, so the limit is on the account.
/// The caller commits.
pub(super) async fn take_code(gateway: &Gateway, user: &user::Model, code: &str) -> Result<DatabaseTransaction> {
    gateway.throttle.try_at(format!("code of {}", user.id))?;
    let code: String = code.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    let step = authenticator(gateway, user)?.and_then(|totp| totp.check(&code, Time::now().seconds().unsigned_abs()));
    let transaction = gateway.ledger.begin().await?;
    let is_fresh = match step.and_then(|step| i64::try_from(step).ok()) {
        Some(step) => {
            let advance = "UPDATE users SET totp_step = ? WHERE id = ? AND coalesce(totp_step, 0) < ?";
            sql!(advance, step, user.id, step).run(&transaction).await? == 1
        }
        None => {
            let owner = tokens::user_of(&transaction, Purpose::RecoveryCode, &code).await?;
            owner.is_some_and(|owner| owner.id == user.id) && tokens::spend(&transaction, &code).await?
        }
    };
    is_fresh.ok_or_else(|| Error::invalid("code", "is wrong, or has been used"))?;
    Ok(transaction)
}
