//! The one test binary. Run it with `tests/run`, which starts PostgreSQL.

/// Runs each `async fn(Stack)` once on each stack.
macro_rules! on_both_stacks {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn embedded() {
                super::$test(crate::support::Stack::Embedded).await;
            }

            #[tokio::test]
            async fn scaled() {
                super::$test(crate::support::Stack::Scaled).await;
            }
        }
    )*};
}

mod access;
mod accounts;
mod alerts;
mod api;
mod browser;
mod cli;
mod commands;
mod contract;
mod delivery;
mod deploy;
mod egress;
mod fault_suite;
mod faults;
mod fuzz;
mod handlers;
mod hosting;
mod index;
mod ingest;
mod limits;
mod listen;
mod maintenance;
mod manual;
mod model;
mod overload;
mod pacing;
mod properties;
mod providers;
mod publishing;
mod reconciliation;
mod recovery;
mod replay;
mod retention;
mod routing;
mod search;
mod senders;
mod support;

use support::{Deployment, Process, Stack, Tenant};

/// A running gateway with one tenant. The process is declared first, so that it stops first.
struct World {
    gateway: Process,
    deployment: Deployment,
    acme: Tenant,
}

async fn world(stack: Stack) -> World {
    world_on(Deployment::new(stack).await).await
}

async fn world_on(deployment: Deployment) -> World {
    let gateway = deployment.start().await;
    World { gateway, acme: deployment.tenant("Acme").await, deployment }
}
