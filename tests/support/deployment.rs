//! One installation: its database, its Redis, and the gateway processes that run on them.

use std::{
    collections::BTreeMap,
    fs::File,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Output, Stdio},
};

use hookledger::{ledger::Ledger, settings};
use sea_orm::{ConnectionTrait, Database, DatabaseConnection};
use tempfile::TempDir;

use super::{Tenant, client, eventually, free_port};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stack {
    Embedded,
    Scaled,
}

pub struct Deployment {
    pub stack: Stack,
    pub env: BTreeMap<&'static str, String>,
    pub port: u16,
    pub redis: Option<Redis>,
    database_url: String,
    pub directory: TempDir,
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
    pub url: String,
}

pub struct Redis {
    pub port: u16,
    child: Child,
}

pub fn postgres_port() -> u16 {
    let port = std::env::var("TEST_POSTGRES_PORT").expect("the scaled stack needs PostgreSQL: run `tests/run`");
    port.parse().unwrap()
}

fn postgres_url(database: &str) -> String {
    format!("postgres://hookledger@127.0.0.1:{}/{database}", postgres_port())
}

async fn administer(statement: &str) {
    Database::connect(postgres_url("postgres")).await.unwrap().execute_unprepared(statement).await.unwrap();
}

/// The suite and the benchmark run from folders below the one that holds the binary.
pub fn built(name: &str) -> PathBuf {
    let running = std::env::current_exe().unwrap();
    running.ancestors().map(|folder| folder.join(name)).find(|path| path.is_file()).expect("it has been built")
}

/// The gateway under test. `TEST_BINARY` names one that was built some other way.
pub fn binary() -> PathBuf {
    std::env::var_os("TEST_BINARY").map_or_else(|| built("hookledger"), Into::into)
}

impl Deployment {
    pub async fn new(stack: Stack) -> Self {
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        let mut env = BTreeMap::from([("HOOKLEDGER_ALLOW_NETWORKS", "127.0.0.1/32".to_owned())]);
        let (mut database_url, mut redis) =
            (format!("sqlite://{}/hookledger-data/ledger.db", directory.path().display()), None);
        if stack == Stack::Scaled {
            let name = format!("t{}", fastrand::u64(..));
            administer(&format!("CREATE DATABASE {name} TEMPLATE template0")).await;
            database_url = postgres_url(&name);
            let started = redis.insert(Redis::start(free_port()).await);
            env.insert("DATABASE_URL", database_url.clone());
            env.insert("REDIS_URL", format!("redis://127.0.0.1:{}", started.port));
            env.insert("HOOKLEDGER_MASTER_KEY", data_encoding::BASE64.encode(&rand::random::<[u8; 32]>()));
        }
        Self { stack, env, port, redis, database_url, directory }
    }

    /// Drops its database, which PostgreSQL would otherwise go on vacuuming and writing out.
    pub async fn remove(self) {
        if let Some(name) = self.database_url.rsplit('/').next().filter(|_| self.stack == Stack::Scaled) {
            administer(&format!("DROP DATABASE {name} WITH (FORCE)")).await;
        }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Has the app answer for these hosts, over TLS, for gateways started after this.
    pub async fn impersonate(&mut self, authority: &super::Authority, app: &super::App, hosts: &[&str]) {
        let mut pairs = Vec::new();
        for host in hosts {
            pairs.push(format!(
                "{host}=127.0.0.1:{}",
                url::Url::parse(&authority.front(&app.url, host, 2100).await).unwrap().port().unwrap()
            ));
        }
        self.env.insert("HOOKLEDGER_RESOLVE", pairs.join(","));
        self.trust(authority);
    }

    /// Makes the authority one of the system's, for gateways started after this.
    pub fn trust(&mut self, authority: &super::Authority) {
        let file = self.directory.path().join("authority.pem");
        std::fs::write(&file, authority.pem()).unwrap();
        self.env.insert("SSL_CERT_FILE", file.display().to_string());
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command
            .args(arguments)
            .current_dir(&self.directory)
            .stdin(Stdio::null())
            .env_clear()
            .env("HOME", self.directory.path());
        command.env("HOOKLEDGER_LISTEN", format!("127.0.0.1:{}", self.port)).envs(&self.env);
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Output {
        tokio::process::Command::from(self.command(arguments)).kill_on_drop(true).output().await.unwrap()
    }

    /// Starts the process that answers at the deployment's URL.
    pub async fn start(&self) -> Process {
        self.spawn(self.port, &[]).ready().await
    }

    /// Starts a further process, on a port of its own.
    pub async fn start_another(&self, roles: &str) -> Process {
        self.spawn(free_port(), &["serve", "--roles", roles]).ready().await
    }

    pub fn spawn(&self, port: u16, arguments: &[&str]) -> Process {
        let log = self.directory.path().join(format!("{}.log", fastrand::u64(..)));
        let file = File::create(&log).unwrap();
        let mut command = self.command(arguments);
        command
            .env("HOOKLEDGER_LISTEN", format!("127.0.0.1:{port}"))
            .env("HOOKLEDGER_PUBLIC_URL", self.url())
            .envs(&self.env);
        let child = command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Process { child, log, url: format!("http://127.0.0.1:{port}") }
    }

    pub async fn tenant(&self, name: &str) -> Tenant {
        let output =
            self.run(&["tenant", "create", name, "--owner", &format!("owner@{}.example", name.to_lowercase())]).await;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Tenant::new(self.url(), &serde_json::from_slice(&output.stdout).unwrap())
    }

    /// The back door, for breaking things and for checking that nothing was written.
    pub async fn database(&self) -> DatabaseConnection {
        Database::connect(&self.database_url).await.unwrap()
    }

    /// The back door as the gateway opens it, once a command has made the database.
    pub async fn ledger(&self) -> Ledger {
        let database = match self.database_url.strip_prefix("sqlite://") {
            Some(file) => settings::Database::Sqlite(file.into()),
            None => settings::Database::Postgres(&self.database_url),
        };
        Ledger::connect(database).await.unwrap()
    }

    pub async fn execute(&self, statement: &str) {
        self.database().await.execute_unprepared(statement).await.unwrap();
    }

    pub async fn number(&self, query: &str) -> i64 {
        let file = if query.contains("search_entries") { "search.db" } else { "ledger.db" };
        let database = Database::connect(self.database_url.replace("ledger.db", file)).await.unwrap();
        let row = database.query_one_raw(sea_orm::Statement::from_string(database.get_database_backend(), query)).await;
        row.unwrap().unwrap().try_get_by_index(0).unwrap()
    }

    pub async fn rows(&self, table: &str) -> i64 {
        self.number(&format!("SELECT count(*) FROM {table}")).await
    }
}

impl Process {
    pub async fn ready(self) -> Self {
        let client = client();
        let is_ready = async || {
            assert!(!self.log().starts_with("error"), "{}", self.log());
            client.get(format!("{}/readyz", self.url)).send().await.ok()?.status().is_success().then_some(())
        };
        eventually("the gateway is ready", is_ready).await;
        self
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The most memory that it has had resident. Linux only.
    pub fn peak_megabytes(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap_or_default();
        let kilobytes = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse::<u64>().ok());
        kilobytes.unwrap_or(0) / 1024
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Waits for the process to print a link with this in it.
    pub async fn link(&self, part: &str) -> String {
        eventually("the link is printed", async || {
            self.log().split_whitespace().find(|word| word.contains(part)).map(Into::into)
        })
        .await
    }

    pub fn signal(&self, name: &str) {
        assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id())]).status().unwrap().success());
    }

    pub async fn exit(&mut self) -> ExitStatus {
        let child = std::cell::RefCell::new(&mut self.child);
        eventually("the gateway exits", async || child.borrow_mut().try_wait().unwrap()).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        let log = self.log();
        if std::thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- the gateway's log ends:\n{}", lines[lines.len().saturating_sub(15)..].join("\n"));
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}

impl Redis {
    pub async fn start(port: u16) -> Self {
        let mut command = Command::new(std::env::var("REDIS_SERVER").unwrap_or("redis-server".into()));
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]).stdout(Stdio::null());
        let redis =
            Self { port, child: command.spawn().expect("the scaled stack needs redis-server: run `tests/run`") };
        eventually("Redis answers", async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.ok()).await;
        redis
    }

    pub async fn ask<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        let client = redis::Client::open(("127.0.0.1", self.port)).unwrap();
        redis::cmd(words[0])
            .arg(&words[1..])
            .query_async(&mut client.get_multiplexed_async_connection().await.unwrap())
            .await
            .unwrap()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
