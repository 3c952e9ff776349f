//! What every part of a process shares.

pub mod certificates;
pub mod intake;
pub mod mail;
pub mod passwords;
pub mod payloads;
pub mod throttle;
pub mod wakes;

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell, mpsc};

use self::{
    certificates::Certificates,
    intake::{Intake, Queued},
    mail::Mailer,
    passwords::Passwords,
    payloads::Payloads,
    throttle::Throttle,
    wakes::{News, Wakes},
};
use crate::{
    budget::Budget,
    egress::Egress,
    ledger::{Ledger, entities::api_key, listeners::Lookout},
    settings::{Networks, Settings, SignUp, given},
    setup::Directory,
    vault::{Owner, Passes, Vault, token_hash},
};

pub struct Gateway {
    /// Tells this installation's keys in Redis from another's.
    pub installation: i64,
    pub public_url: String,
    pub ledger: Ledger,
    pub redis: Option<redis::Client>,
    pub vault: Vault,
    pub passes: Passes,
    /// Where the master key is, and what was last read from there.
    key_file: Option<(PathBuf, Mutex<Vec<u8>>)>,
    pub is_sign_up_open: bool,
    pub directory: Directory,
    pub egress: Egress,
    pub intake: Intake,
    pub certificates: Certificates,
    pub payloads: Payloads,
    /// For the bodies that people are looking at.
    pub reading: Budget,
    pub wakes: Wakes,
    pub lookout: Lookout,
    /// The API keys that have published in the last second, by their hashes.
    pub recent_keys: Mutex<HashMap<Vec<u8>, Arc<OnceCell<api_key::Model>>>>,
    /// Tells a worker in this process that a bulk action has begun.
    pub bulk_work: Notify,
    pub passwords: Passwords,
    pub throttle: Throttle,
    pub mailer: Option<Mailer>,
    pub metrics_token_hash: Option<Vec<u8>>,
    trusted_proxies: Networks,
}

/// The far ends of the gateway's channels, for the tasks that a server runs.
pub struct Inboxes {
    pub arrivals: mpsc::Receiver<Queued>,
    pub wakes: mpsc::Receiver<News>,
}

impl Gateway {
    pub async fn open(settings: &Settings) -> anyhow::Result<(Arc<Self>, Inboxes)> {
        let (vault, mailer) = (settings.vault()?, Mailer::new(settings)?);
        let is_sign_up_open = settings.sign_up == SignUp::Open;
        anyhow::ensure!(
            mailer.is_some() || !is_sign_up_open,
            "HOOKLEDGER_SIGN_UP=open needs HOOKLEDGER_SMTP_URL, to confirm addresses"
        );
        // A command that only opens the database needs no Redis.
        let redis = if given(&settings.redis_url).is_some() { redis_client(settings)? } else { None };
        let (ledger, installation) = Ledger::open(settings.database(), &vault).await?;
        let egress = Egress::new(settings.allow_networks.clone(), settings.resolve.clone())?;
        let directory = Directory::new(ledger.clone(), vault.clone(), egress.clone());
        directory.catch_up(tokio::time::Instant::now()).await?;
        let ((intake, arrivals), (wakes, wakes_inbox)) = (Intake::new(), Wakes::new());
        let gateway = Self {
            installation: installation.id,
            public_url: settings.public_url(),
            egress,
            redis,
            passes: Passes(Vault::new(&vault.open_text(Owner::INSTALLATION, &installation.sealed_pass_key)?)?),
            key_file: settings.master_key_path().map(|file| (file, Mutex::default())),
            is_sign_up_open,
            payloads: Payloads::new(ledger.clone()),
            passwords: Passwords::start()?,
            throttle: Throttle::default(),
            certificates: Certificates::default(),
            reading: Budget::default(),
            lookout: Lookout::start(ledger.clone()),
            recent_keys: Mutex::default(),
            bulk_work: Notify::new(),
            trusted_proxies: settings.trusted_proxies.clone(),
            metrics_token_hash: given(&settings.metrics_token).map(token_hash),
            mailer,
            ledger,
            vault,
            directory,
            intake,
            wakes,
        };
        Ok((Arc::new(gateway), Inboxes { arrivals, wakes: wakes_inbox }))
    }

    /// Takes up a change to the master key's file, unless the keys in it would not open what is stored.
    pub async fn follow_key_file(&self) -> anyhow::Result<()> {
        let Some((file, seen)) = &self.key_file else { return Ok(()) };
        let keys = std::fs::read_to_string(file)?;
        if *seen.lock() == token_hash(&keys) {
            return Ok(());
        }
        let (hash, vault) = (token_hash(&keys), Vault::new(&keys.into())?);
        anyhow::ensure!(self.ledger.opens_under(&vault).await?, "none of its keys opens the database's secrets");
        self.vault.take_keys_of(&vault);
        *seen.lock() = hash;
        Ok(())
    }

    /// Returns once every process has followed a change to a set-up that has just been committed.
    pub async fn wait_for_other_processes(&self) {
        if self.redis.is_some() {
            tokio::time::sleep(Duration::from_millis(1500)).await;
        }
    }

    /// Who sent a request. `X-Forwarded-For` is followed from the right, and only through trusted proxies.
    pub fn client_address(&self, request: &actix_web::HttpRequest) -> Option<IpAddr> {
        let listed = request.headers().get_all("x-forwarded-for").rev();
        let mut earlier = listed.flat_map(|list| list.to_str().unwrap_or_default().rsplit(',')).map(str::trim);
        let mut client = request.peer_addr()?.ip();
        while let Some(hop) = self.trusted_proxies.contains(client).then(|| earlier.next()).flatten() {
            client = hop.parse().or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip())).ok()?;
        }
        Some(client.to_canonical())
    }
}

/// None on the embedded stack.
pub fn redis_client(settings: &Settings) -> anyhow::Result<Option<redis::Client>> {
    let Some(url) = settings.redis()? else { return Ok(None) };
    let client = redis::Client::open(url).ok().context("REDIS_URL must look like redis://:password@host:6379")?;
    let Some(file) = &settings.redis_ca_file else { return Ok(Some(client)) };
    let trusting = || {
        anyhow::Ok(redis::Client::build_with_tls(
            url,
            redis::TlsCertificates { client_tls: None, root_cert: Some(std::fs::read(file)?) },
        )?)
    };
    trusting()
        .map(Some)
        .context("HOOKLEDGER_REDIS_CA_FILE needs a PEM file, and a REDIS_URL that starts with rediss://")
}
