//! Real processes, databases and sockets for the tests and the benchmark.
#![allow(dead_code, unused_imports, reason = "the tests and the benchmark each use a part")]

mod app;
mod deployment;
mod host;
mod mail;
mod proxy;
pub mod senders;
mod tenant;
mod tls;
mod vectors;
mod visitor;

use std::{
    net::TcpListener,
    sync::atomic::{AtomicU16, Ordering},
    time::{Duration, Instant},
};

pub use self::{app::*, deployment::*, host::*, mail::*, proxy::*, tenant::*, tls::*, vectors::*, visitor::*};

/// Waits for a condition, and returns what it found.
pub async fn eventually<T>(what: &str, check: impl AsyncFn() -> Option<T>) -> T {
    eventually_within(Duration::from_secs(60), what, check).await
}

pub async fn eventually_within<T>(limit: Duration, what: &str, check: impl AsyncFn() -> Option<T>) -> T {
    let deadline = Instant::now() + limit;
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// A port below the range that outgoing connections use, so that it is still free after a restart.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let next = || 10_000 + (std::process::id() % 10) as u16 * 2000 + NEXT.fetch_add(1, Ordering::Relaxed) % 2000;
    std::iter::repeat_with(next).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub fn client() -> reqwest::Client {
    client_trusting(None)
}

pub fn client_trusting(certificate: Option<rustls::pki_types::CertificateDer<'static>>) -> reqwest::Client {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(certificate);
    let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let client = reqwest::Client::builder().tls_backend_preconfigured(tls.with_no_client_auth());
    client
        .no_proxy()
        .pool_idle_timeout(Duration::from_secs(30))
        .redirect(reqwest::redirect::Policy::none())
        .timeout(Duration::from_secs(60))
        .build()
        .unwrap()
}

/// The text of a JSON string.
pub fn text(value: &serde_json::Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).to_owned()
}
