//! Starts a process's roles, and stops them in order.

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use actix_web::{App, HttpServer, dev::Server, web};
use anyhow::Context;
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    api, console, delivery,
    gateway::Gateway,
    ingest,
    ledger::{STALL_TIME, columns::Policy, committer::Committer},
    settings::{Part, Settings},
    threads, upkeep,
};

/// The longest send, and time to record it.
const GRACE: Duration = Duration::from_secs(Policy::LONGEST_TIMEOUT_SECONDS as u64 + 10);

pub struct Running {
    pub gateway: Arc<Gateway>,
    pub address: SocketAddr,
    http: tokio::task::JoinHandle<std::io::Result<()>>,
    committer: Committer,
    tasks: TaskTracker,
    stop: CancellationToken,
}

pub async fn start(mut settings: Settings) -> anyhow::Result<Running> {
    let roles = &settings.roles.clone();
    settings.redis()?;
    // Each sender's connection and each attempt takes a descriptor, and the usual soft limit is 1,024.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let open = |address, setting| listen(address).with_context(|| format!("cannot listen on {address} ({setting})"));
    let listener = open(settings.listen, "HOOKLEDGER_LISTEN")?;
    let for_metrics = settings.metrics_listen.map(|address| open(address, "HOOKLEDGER_METRICS_LISTEN")).transpose()?;
    settings.listen = listener.local_addr()?;
    let (gateway, inboxes) = Gateway::open(&settings).await?;

    let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
    let committer = Committer::start(&gateway.ledger)?;
    let stack = if gateway.redis.is_some() { "scaled" } else { "embedded" };
    let is_worker = roles.contains(&Part::Worker);
    // It outlives `stop`, because requests in flight still need their commit.
    committer.spawn(|ledger| ingest::write(gateway.clone(), ledger, inboxes.arrivals, is_worker));
    upkeep::start(&gateway, &committer, roles, &tasks, &stop);
    delivery::start(&gateway, &committer, inboxes.wakes, is_worker, &tasks, &stop)?;
    let has_metrics = gateway.metrics_token_hash.is_some() && for_metrics.is_none();
    let http = tokio::spawn(http(gateway.clone(), listener, roles.to_vec(), has_metrics, stop.clone())?);
    if let Some(listener) = for_metrics {
        let data = web::Data::from(gateway.clone());
        let server =
            HttpServer::new(move || App::new().app_data(data.clone()).route("/metrics", web::get().to(api::scrape)));
        tokio::spawn(server.workers(1).shutdown_signal(stop.clone().cancelled_owned()).listen(listener)?.run());
    }
    tracing::info!(listen = %settings.listen, url = gateway.public_url, stack, "listening");
    Ok(Running { gateway, address: settings.listen, http, committer, tasks, stop })
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { tokio::net::TcpSocket::new_v4() } else { tokio::net::TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(4096)?.into_std()
}

fn http(
    gateway: Arc<Gateway>,
    listener: TcpListener,
    roles: Vec<Part>,
    has_metrics: bool,
    stop: CancellationToken,
) -> std::io::Result<Server> {
    let app = move || {
        App::new().app_data(web::Data::from(gateway.clone())).configure(|routes| {
            if roles.contains(&Part::Ingest) {
                routes.service(web::scope("/in").default_service(web::to(ingest::receive)));
            }
            routes
                .route("/healthz", web::route().to(async || "ok\n"))
                .route("/readyz", web::route().to(api::readiness));
            if has_metrics {
                routes.route("/metrics", web::get().to(api::scrape));
            }
            if roles.contains(&Part::Web) {
                api::mount(routes);
                console::mount(routes);
            }
        })
    };
    let server = HttpServer::new(app)
        .workers(threads::half_of_the_cores())
        .tcp_nodelay(true)
        // Longer than the idle limit of common proxies, so that they close first.
        .keep_alive(Duration::from_secs(75))
        .shutdown_timeout(10)
        .shutdown_signal(stop.cancelled_owned());
    Ok(server.listen(listener)?.run())
}

impl Running {
    /// Serves until `signal`, then takes no more work and finishes what is in flight.
    pub async fn until(self, signal: impl Future<Output = ()>) -> anyhow::Result<()> {
        signal.await;
        tracing::info!("stopping");
        self.stop.cancel();
        self.tasks.close();
        let finish = async {
            self.http.await??;
            self.tasks.wait().await;
            let gateway = self.gateway.clone();
            let count = |ledger| async move { gateway.intake.store_refusals(&ledger).await };
            self.committer.last_write("count the last refusals", count).await;
            // All is stored by now, so a connection that never comes back is no reason to stay.
            _ = timeout(STALL_TIME, self.gateway.ledger.close()).await;
            anyhow::Ok(())
        };
        timeout(GRACE, finish)
            .await
            .context("gave up waiting for the database; unrecorded attempts will be repeated")?
    }
}

/// Resolves at SIGTERM or Ctrl-C. Listens from this call on, not from the first poll.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
