//! How a process's work is divided among threads.
//!
//! Requests have actix's threads, attempts have a runtime, and so do the commits that both wait for. No burst of one
//! can then queue in front of another's next step, nor can the periodic jobs, which have the main runtime.

use tokio::runtime::{Builder, Handle};

/// For each of requests and attempts. With more, they would spend their time waking each other.
pub fn half_of_the_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).div_ceil(2)
}

/// It lasts as long as the process, and so do the connections that are opened on it.
pub fn runtime(name: &str, threads: usize) -> std::io::Result<Handle> {
    let runtime = Builder::new_multi_thread().worker_threads(threads).thread_name(name).enable_all().build()?;
    Ok(Box::leak(Box::new(runtime)).handle().clone())
}
