//! Many services, which go to the server in batches.

use std::collections::BTreeMap;

use super::node::{Endpoint, Node, dropped_in};
use crate::support::pyroscope::{Pyroscope, Reply, Setup};
use crate::support::scene::eventually;

/// Makes each of `services` a target that takes every job.
fn config(servers: &str, services: usize) -> String {
    let target = |n| format!("[[target]]\nservice = 's{n}'\ncmdline = 'job-'\n");
    let targets: String = (0..services).map(target).collect();
    format!("{servers}\nfrequency = 499\n{targets}")
}

fn totals(server: &Pyroscope, label: &str) -> BTreeMap<String, u64> {
    let mut totals = BTreeMap::new();
    for profile in server.profiles() {
        let total: u64 = profile.stacks.iter().map(|(_, value)| value).sum();
        *totals.entry(profile.labels[label].clone()).or_default() += total / profile.period_ns;
    }
    totals
}

#[test]
fn a_thousand_services_take_a_few_requests_that_are_under_way_at_once() {
    let node = Node::new();
    let servers = [(); 2].map(|()| {
        Pyroscope::scripted(&[
            Reply::Together(4),
            Reply::Together(4),
            Reply::Together(4),
            Reply::Together(4),
            Reply::Normal,
        ])
    });
    let urls = format!("url = '{}'\notlp = '{}'", servers[0].url, servers[1].url);
    let agent = node.agent_with(&config(&format!("{urls}\ninterval = '5m'"), 1000));
    node.job("brief", 0.05);
    agent.stop();
    for (server, label) in servers.iter().zip(["service_name", "service.name"]) {
        let totals = totals(server, label);
        assert_eq!(totals.len(), 1000);
        assert!(totals.values().all(|&total| total == totals["s0"]));
        let requests = server.requests().len();
        assert!((4..20).contains(&requests), "{requests}");
    }
}

#[test]
fn a_refused_series_costs_no_other_and_is_then_sent_alone() {
    for key in ["url", "otlp"] {
        let (node, endpoint) = (Node::new(), Endpoint::new());
        let server = Pyroscope::with(Setup {
            refused_service: Some("s5"),
            ..Setup::default()
        });
        let servers = format!("{key} = '{}'\nlisten = '{}'", server.url, endpoint.0);
        let config = config(&format!("{servers}\ninterval = '300ms'"), 16);
        let (agent, busy) = (node.agent_with(&config), node.busy("steady"));
        let (results, label, destination) = match key {
            "url" => ("ebprof_pushes_total", "service_name", "server"),
            _ => ("ebprof_otlp_exports_total", "service.name", "otlp"),
        };
        let count = |result| endpoint.metric(&format!("{results}{{result=\"{result}\"}}"));
        eventually("later windows need no search", || {
            count("rejected") > count("failed") / 4.0 + 1.0
        });
        busy.pause();
        let samples = endpoint.samples_after_a_window();
        let stored = format!("ebprof_stored_samples_total{{destination=\"{destination}\"}}");
        eventually("each is counted once", || {
            endpoint.metric(&stored) as u64 == 15 * samples
        });
        let (_, log) = agent.terminate();
        assert_eq!(dropped_in(&log, "s5 is not welcome"), samples, "{log}");
        assert_eq!(
            Vec::from_iter(totals(&server, label).into_values()),
            [samples; 15]
        );
    }
}

#[test]
fn otlp_never_repeats_a_partial_success_or_a_500_and_counts_them() {
    let (node, endpoint) = (Node::new(), Endpoint::new());
    let script = [
        Reply::Partial(1, "one is too old"),
        Reply::Error(500, "no"),
        Reply::Normal,
    ];
    let server = Pyroscope::scripted(&script);
    let servers = format!("otlp = '{}'\nlisten = '{}'", server.url, endpoint.0);
    let agent = node.agent_with(&config(&format!("{servers}\ninterval = '100ms'"), 2));
    let busy = node.busy("steady");
    eventually("one is stored", || server.requests().len() > 2);
    busy.pause();
    let samples = endpoint.samples_after_a_window();
    let (_, log) = agent.terminate();

    let requests = server.requests();
    assert!(
        requests[2..]
            .iter()
            .all(|it| requests[..2].iter().all(|early| early.body != it.body))
    );
    // The stand-in keeps the second profile of a partial success.
    let stored: u64 = totals(&server, "service.name").values().sum();
    assert_eq!(
        stored + dropped_in(&log, "one is too old") + dropped_in(&log, "answered 500"),
        2 * samples,
        "{log}"
    );
}
