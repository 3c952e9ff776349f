//! `pump` through a fresh gateway for each scenario, on each stack, beside the Svix server.

use serde_json::Value;

use crate::{pipe_to_sink, pump, rate, support::*};

struct Scenario {
    name: &'static str,
    tenants: usize,
    sources_each: usize,
    targets_each: usize,
    provider: &'static str,
    /// Arguments for `pump`.
    load: &'static str,
    /// The routes' rules and the targets' settings, as JSON.
    rules: &'static str,
    policy: &'static str,
    over_tls: bool,
}

const PLAIN: Scenario = Scenario {
    name: "flat-out",
    tenants: 1,
    sources_each: 1,
    targets_each: 1,
    provider: "stripe",
    load: "--events 200000",
    rules: "{}",
    policy: r#"{"concurrency": 128}"#,
    over_tls: false,
};
const SHORT: Scenario = Scenario { load: "--events 80000", ..PLAIN };

const SCENARIOS: [Scenario; 15] = [
    PLAIN,
    Scenario { name: "1000-targets", tenants: 100, sources_each: 10, load: "--events 100000", ..PLAIN },
    Scenario { name: "20-kb", load: "--events 50000 --size 20000", ..PLAIN },
    Scenario { name: "latency-1000", load: "--events 15000 --rate 1000", ..PLAIN },
    Scenario { name: "latency-5000", load: "--events 75000 --rate 5000", ..PLAIN },
    Scenario {
        name: "route, filtered",
        rules: r#"{"filter": ["data.object.id starts_with in_", "created > 5"]}"#,
        ..SHORT
    },
    Scenario { name: "route, ordered", rules: r#"{"ordering": "per_resource"}"#, ..SHORT },
    Scenario {
        name: "route, keyed",
        rules: r#"{"operation": {"key": "data.object.note", "event_types": ["invoice.paid"]}}"#,
        ..SHORT
    },
    Scenario {
        name: "wide, github",
        provider: "github",
        load: "--events 40000 --style github --examples tests/node/node_modules/@octokit/webhooks-examples/api.github.com/index.json",
        ..PLAIN
    },
    Scenario { name: "wide, one connection", load: "--events 5000 --connections 1", ..PLAIN },
    Scenario { name: "wide, 200 ms target", load: "--events 5000 --answer-ms 200", ..PLAIN },
    Scenario { name: "wide, tls", over_tls: true, ..SHORT },
    Scenario { name: "wide, 50 targets", targets_each: 50, load: "--events 3000 --copies 50", ..PLAIN },
    Scenario { name: "wide, half duplicates", load: "--events 60000 --sends 2", ..PLAIN },
    Scenario {
        name: "wide, retry storm",
        load: "--events 40000 --failures 2",
        policy: r#"{"concurrency": 128, "retry_schedule": [1, 1]}"#,
        ..PLAIN
    },
];

/// The shares of the 1.5 KB loopback rate that the Svix server 1.100 delivered on two cores, at 1.5 KB and at 20 KB.
const SVIX_SHARES: [f64; 2] = [0.0185, 0.0124];
/// Where a Svix application that is given as a peer must have its one endpoint.
const PEERS_SINK: u16 = 59_000;

/// What the Svix server delivers a second, at the two sizes.
pub async fn svix_rates(sink: u16) -> [f64; 2] {
    let loopback = rate(&pump(&[format!("http://127.0.0.1:{sink}/x")], sink, "--events 400000").await);
    let (rates, how) = match std::env::var("SVIX_MESSAGE_URL").ok().zip(std::env::var("SVIX_TOKEN").ok()) {
        None => (SVIX_SHARES.map(|share| share * loopback), "scaled from that"),
        Some((url, token)) => {
            let load = |size| format!("--style svix --secret {token} --events 20000 --size {size}");
            let measure = async |size| rate(&pump(std::slice::from_ref(&url), PEERS_SINK, &load(size)).await);
            ([measure(1500).await, measure(20_000).await], "measured")
        }
    };
    println!("Loopback: {loopback} events a second. Svix, {how}: {rates:.0?}\n");
    rates
}

/// Runs the scenarios whose names and stacks have all of these words.
pub async fn run(words: &[String], sink: u16) {
    let svix = svix_rates(sink).await;
    println!(
        "| Scenario | Stack | Delivered a second | Times Svix | p50 ms | p99 ms | Peak MB | Index behind, s |\n{}|",
        "|---".repeat(8)
    );
    for (scenario, stack) in
        SCENARIOS.iter().flat_map(|scenario| [(scenario, Stack::Embedded), (scenario, Stack::Scaled)])
    {
        let label = format!("{} | {stack:?}", scenario.name).to_lowercase();
        if words.iter().all(|word| label.contains(word)) {
            let (report, megabytes, behind) = measure(scenario, stack, sink).await;
            let times = rate(&report) / svix[usize::from(scenario.name == "20-kb")];
            let (p50, p99) = (&report["delivered"]["p50_ms"], &report["delivered"]["p99_ms"]);
            println!("| {label} | {} | {times:.1} | {p50} | {p99} | {megabytes} | {behind:.1} |", rate(&report));
        }
    }
}

/// `pump`'s report, the gateway's peak MB, and how far behind the index was at the end.
async fn measure(scenario: &Scenario, stack: Stack, sink: u16) -> (Value, u64, f64) {
    let (mut deployment, mut target) = (Deployment::new(stack).await, format!("http://127.0.0.1:{sink}/sink"));
    if scenario.over_tls {
        let authority = Authority::new();
        deployment.trust(&authority);
        target = authority.front(&target, "localhost", 2100).await;
    }
    let (gateway, mut urls, mut tenants) = (deployment.start().await, Vec::new(), Vec::new());
    for n in 0..scenario.tenants {
        let tenant = deployment.tenant(&format!("t{n}")).await;
        for _ in 0..scenario.sources_each {
            let source = tenant.source(scenario.provider, "whsec_pump").await;
            for _ in 0..scenario.targets_each {
                let pipe = tenant.connect(&source, &target, serde_json::from_str(scenario.policy).unwrap()).await;
                tenant.patch(&format!("/routes/{}", pipe.route), serde_json::from_str(scenario.rules).unwrap()).await;
            }
            urls.push(source.url);
        }
        tenants.push(tenant);
    }
    let report = exact(pump(&urls, sink, scenario.load).await);
    let measured = (report, gateway.peak_megabytes(), index_behind(&tenants[0]).await);
    drop(gateway);
    deployment.remove().await;
    measured
}

/// In seconds.
async fn index_behind(tenant: &Tenant) -> f64 {
    jiff::Timestamp::now().duration_since(tenant.indexed_until().await).as_secs_f64().max(0.0)
}

fn exact(report: Value) -> Value {
    let is_exact =
        report["delivered"]["count"] == report["events"] && report["duplicates"] == 0 && report["resends"] == 0;
    assert!(is_exact, "events were refused, lost or repeated: {report}");
    report
}

/// Five minutes at `TIMES` the Svix server's rate, watching how far the search index falls behind.
pub async fn sustained(stack: Stack, sink: u16) {
    let times: f64 = std::env::var("TIMES").map_or(3.0, |times| times.parse().unwrap());
    let (per_second, deployment) = ((svix_rates(sink).await[0] * times).round(), Deployment::new(stack).await);
    let (gateway, acme) = (deployment.start().await, deployment.tenant("Acme").await);
    let source = pipe_to_sink(&acme, sink).await.source;
    let (load, urls, mut lags) =
        (format!("--events {} --rate {per_second} --unique 8", per_second * 300.0), [source.url], Vec::new());
    let watch = async {
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            lags.push(index_behind(&acme).await);
        }
    };
    let report = tokio::select! { report = pump(&urls, sink, &load) => exact(report), () = watch => unreachable!() };
    let last = lags[lags.len() - 1];
    lags.sort_by(f64::total_cmp);
    let (median, most) = (lags[lags.len() / 2], lags[lags.len() - 1]);
    println!("{stack:?}, {times} times Svix: {}, {} MB", report["delivered"], gateway.peak_megabytes());
    println!("The index was behind by {median:.1} s at the median, {most:.1} s at most, and {last:.1} s at the end");
}
