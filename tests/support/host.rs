//! Servers and disks of a test's own, which it may break.

use std::{
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use super::free_port;

const NOBODY: u32 = 65534;

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Who the servers run as. PostgreSQL refuses to run as root.
pub fn plain_user() -> u32 {
    if is_root() { NOBODY } else { rustix::process::geteuid().as_raw() }
}

pub fn as_plain_user(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    if is_root() {
        std::os::unix::process::CommandExt::uid(&mut command, NOBODY);
    }
    command.current_dir("/").stdin(Stdio::null());
    command
}

pub fn give_to_plain_user(path: &Path) {
    std::os::unix::fs::chown(path, Some(plain_user()), None).unwrap();
}

pub async fn succeeds(command: Command) -> bool {
    tokio::process::Command::from(command).output().await.unwrap().status.success()
}

/// Returns what it printed.
pub async fn must(command: Command) -> String {
    let description = format!("{command:?}");
    let output = tokio::process::Command::from(command).output().await.unwrap();
    assert!(
        output.status.success(),
        "{description}: {}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy_owned(output.stdout)
}

pub fn with(mut command: Command, arguments: &[&str]) -> Command {
    command.args(arguments);
    command
}

/// Told to stop when dropped, so that it takes its own children with it.
pub struct Server(pub Child);

impl Drop for Server {
    fn drop(&mut self) {
        _ = rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), rustix::process::Signal::INT);
        _ = self.0.wait();
    }
}

/// A file system in memory, which can be made full.
pub struct Disk(pub TempDir);

fn as_root(program: &str) -> Command {
    if is_root() { Command::new(program) } else { with(Command::new("sudo"), &[program]) }
}

impl Disk {
    pub async fn mount() -> Self {
        let directory = TempDir::new().unwrap();
        must(with(
            as_root("mount"),
            &["-t", "tmpfs", "-o", "size=8g,mode=1777", "tmpfs", directory.path().to_str().unwrap()],
        ))
        .await;
        Self(directory)
    }

    async fn resize(&self, size: &str) -> bool {
        succeeds(with(as_root("mount"), &["-o", &format!("remount,size={size}"), self.0.path().to_str().unwrap()]))
            .await
    }

    pub async fn fill(&self) {
        let used =
            || rustix::fs::statvfs(self.0.path()).map(|disk| (disk.f_blocks - disk.f_bfree) * disk.f_frsize).unwrap();
        while !self.resize(&(used() + (4 << 20)).to_string()).await {}
        assert!(std::fs::write(self.0.path().join("filler"), vec![0; 64 << 20]).is_err(), "the disk did not fill");
    }

    pub async fn free(&self) {
        assert!(self.resize("8g").await);
        std::fs::remove_file(self.0.path().join("filler")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = as_root("umount").arg("--lazy").arg(self.0.path()).status();
    }
}

pub struct Cluster {
    pub port: u16,
    data: PathBuf,
    options: String,
    logs: TempDir,
}

impl Cluster {
    pub async fn start(directory: &Path, options: &str) -> Self {
        let (port, data, logs) = (free_port(), directory.join("postgres"), TempDir::new().unwrap());
        std::fs::create_dir(&data).unwrap();
        [&data, logs.path()].into_iter().for_each(give_to_plain_user);
        must(with(
            as_plain_user("initdb"),
            &[
                "-D",
                data.to_str().unwrap(),
                "-U",
                "hookledger",
                "-A",
                "trust",
                "-E",
                "UTF8",
                "--no-locale",
                "--no-sync",
            ],
        ))
        .await;
        let cluster = Self {
            port,
            data,
            options: format!("-p {port} -h 127.0.0.1 -k {} {options}", logs.path().display()),
            logs,
        };
        cluster.revive().await;
        cluster
    }

    fn control(&self, arguments: &[&str]) -> Command {
        with(with(as_plain_user("pg_ctl"), &["-D", self.data.to_str().unwrap()]), arguments)
    }

    /// Starts it unless it is running, as a supervisor would, and waits until it takes connections.
    pub async fn revive(&self) {
        let (log, port) = (self.logs.path().join("log"), self.port.to_string());
        let is_up = async || {
            if !succeeds(self.control(&["status"])).await {
                succeeds(self.control(&["-o", &self.options, "-l", log.to_str().unwrap(), "-w", "start"])).await;
            }
            succeeds(with(Command::new("pg_isready"), &["-h", "127.0.0.1", "-p", &port])).await.then_some(())
        };
        super::eventually("PostgreSQL is up", is_up).await;
    }

    /// Every process of it dies with no checkpoint, so that it has to recover from its log.
    pub async fn crash(&self) {
        must(self.control(&["-m", "immediate", "-w", "stop"])).await;
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        _ = self.control(&["-m", "immediate", "-w", "stop"]).output();
    }
}

/// The interpreter that has `tests/python/requirements.txt`.
pub fn python() -> Command {
    Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/.venv/bin/python"))
}
