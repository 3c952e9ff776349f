//! The benchmark. Run it with `tests/benchmark`, and the name of a study or words from scenarios' names.

mod fairness;
#[path = "../fault_suite/mod.rs"]
mod fault_suite;
mod faults;
mod habits;
mod idle;
mod pages;
mod search;
#[path = "../support/mod.rs"]
mod support;
mod throughput;
mod verification;

use serde_json::{Value, json};

use crate::support::*;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (words, sink) = (std::env::args().skip(1).collect::<Vec<_>>(), free_port());
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let is_chosen = |stack: &Stack| words.iter().skip(1).all(|word| format!("{stack:?}").eq_ignore_ascii_case(word));
    match words.first().map_or("", String::as_str) {
        "verification" => verification::run(),
        "faults" => faults::run(&words[1..]),
        study @ ("pages" | "fairness" | "idle" | "search" | "habits" | "sustained") => {
            for stack in [Stack::Embedded, Stack::Scaled].into_iter().filter(is_chosen) {
                match study {
                    "pages" => pages::run(stack, sink).await,
                    "fairness" => fairness::run(stack, sink).await,
                    "idle" => idle::run(stack).await,
                    "habits" => habits::run(stack, sink).await,
                    "sustained" => throughput::sustained(stack, sink).await,
                    _ => search::run(stack, sink).await,
                }
            }
        }
        _ => throughput::run(&words, sink).await,
    }
}

async fn pump(urls: &[String], sink: u16, load: &str) -> Value {
    let mut pump = tokio::process::Command::new(built("examples/pump"));
    let output = pump
        .args(urls)
        .args(["--sink", &sink.to_string()])
        .args(load.split(' '))
        .kill_on_drop(true)
        .output()
        .await
        .unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

/// A source for `pump`, whose events go to its receiver.
async fn pipe_to_sink(tenant: &Tenant, sink: u16) -> Pipe {
    let source = tenant.source("stripe", "whsec_pump").await;
    tenant.connect(&source, &format!("http://127.0.0.1:{sink}/"), json!({"concurrency": 128})).await
}

fn rate(report: &Value) -> f64 {
    report["delivered"]["per_second"].as_f64().unwrap()
}
