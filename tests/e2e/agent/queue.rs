//! What waits for a server survives the agent, on any disk that lets it.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use super::node::{Endpoint, Node, assert_jobs, dropped_in, total_ns};
use crate::support::pyroscope::{Pyroscope, Reply};
use crate::support::scene::eventually;
use crate::support::{succeed, text};

const OUTAGE: [Reply; 1] = [Reply::Error(503, "down")];
const SAMPLES: &str = "ebprof_samples_total";

/// The oldest comes first.
fn files(node: &Node) -> Vec<PathBuf> {
    let entries = fs::read_dir(node.scene.path("state/queue")).unwrap();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
}

/// Runs an agent through an outage, in which it sees one job.
fn leave_a_window(node: &Node, options: &str, job: &str) -> String {
    let agent = node.agent(&format!(
        "{options} -F 499 --match job- --shutdown-timeout 2s"
    ));
    node.job(job, 0.1);
    let (status, log) = agent.terminate();
    assert_eq!(status.code(), Some(2), "{log}");
    log
}

#[test]
fn twenty_kills_during_an_outage_lose_no_closed_window() {
    let (node, endpoint) = (Node::new(), Endpoint::new());
    let servers = [Pyroscope::scripted(&OUTAGE), Pyroscope::scripted(&OUTAGE)];
    let options = format!(
        "--url {} --otlp {} --listen {} --match job- --interval 100ms -F 499",
        servers[0].url, servers[1].url, endpoint.0
    );
    let (mut random, _busy) = (fastrand::Rng::with_seed(17), node.busy("steady"));
    let closed = Vec::from_iter((0..20).map(|run| {
        let agent = node.agent(&format!("{options} --label run={run}"));
        eventually("a window closes", || endpoint.metric(SAMPLES) > 0.0);
        std::thread::sleep(Duration::from_millis(random.u64(..150)));
        let samples = endpoint.metric(SAMPLES) as u64;
        agent.kill();
        samples
    }));
    let agent = node.agent(&format!("{options} --label run=last"));
    let refused = servers
        .each_ref()
        .map(|server| server.script(&[Reply::Normal]));
    agent.stop();

    for (server, refused) in servers.iter().zip(refused) {
        for (run, &samples) in closed.iter().enumerate() {
            let mut profiles = server.profiles();
            profiles.retain(|profile| profile.labels["run"] == run.to_string());
            let stored = total_ns(&profiles) / profiles[0].period_ns;
            assert!(stored >= samples, "run {run}: {stored} of {samples}");
        }
        // A kill can come between a first attempt and its file, and that window was never closed.
        let requests = server.requests();
        let accepted: HashSet<_> = requests[refused..].iter().map(|it| &it.body).collect();
        let mut seen = HashSet::new();
        let repeated = requests[..refused]
            .iter()
            .filter(|it| !seen.insert(&it.body));
        let repeated = Vec::from_iter(repeated.map(|it| accepted.contains(&it.body)));
        assert!(repeated.len() >= 20 && repeated.iter().all(|&is_same| is_same));
        assert_eq!(accepted.len(), requests.len() - refused);
    }
    assert_eq!(files(&node), Vec::<PathBuf>::new());
}

#[test]
fn files_are_private_stay_with_their_tenant_and_a_damaged_one_costs_only_itself() {
    let (node, server) = (Node::new(), Pyroscope::scripted(&OUTAGE));
    let url = server.url.replace("://", "://someone:hunter2@");
    let options = |tenant| format!("--url {url} --tenant {tenant}");
    let log = leave_a_window(&node, &options("one"), "torn");
    assert!(log.contains("state/queue for the next start"), "{log}");
    let torn_samples: u64 = log
        .split("stopping with ")
        .nth(1)
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    leave_a_window(&node, &options("one"), "kept");

    let [torn, kept] = &files(&node)[..] else {
        panic!()
    };
    let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(kept), mode(kept.parent().unwrap())], [0o600, 0o700]);
    let content = text(&fs::read(kept).unwrap());
    assert!(content.starts_with("ebprof queue 1\n") && content.contains("job-kept"));
    assert!(!content.contains("hunter2") && !content.contains("someone"));
    fs::write(torn, &fs::read(torn).unwrap()[..100]).unwrap();

    server.script(&[Reply::Normal]);
    let log = node
        .agent(&format!("{} --match job-", options("two")))
        .stop();
    assert!(log.contains("for another server, tenant or token"), "{log}");
    assert_jobs(&server, &[]);
    let log = node
        .agent(&format!("{} --match job-", options("one")))
        .stop();
    assert_jobs(&server, &[("job-kept", "kept")]);
    assert_eq!(
        dropped_in(&log, "is torn or damaged"),
        torn_samples,
        "{log}"
    );
    assert_eq!(files(&node), Vec::<PathBuf>::new());
}

#[test]
fn the_files_stay_within_the_limit() {
    let (node, server, endpoint) = (Node::new(), Pyroscope::scripted(&OUTAGE), Endpoint::new());
    let mut agent = node.agent(&format!(
        "--url {} --listen {} --match job- --interval 100ms -F 499 --queue-max 16KiB --shutdown-timeout 1s",
        server.url, endpoint.0
    ));
    let _busy = node.busy("steady");
    agent.await_log("the queue for the server is growing");
    agent.await_log("is full");
    agent.terminate();
    let sizes = files(&node)
        .into_iter()
        .map(|path| fs::metadata(path).unwrap().len());
    let bytes: u64 = sizes.map(|size| size.next_multiple_of(4096)).sum();
    assert!((4096..=16 << 10).contains(&bytes), "{bytes}");
}

#[test]
fn a_full_or_read_only_or_taken_directory_leaves_a_queue_in_memory() {
    for (preparation, cause) in [
        (
            "mount -t tmpfs -o size=4k none disk && head -c 4096 /dev/zero >disk/x",
            "No space left",
        ),
        ("mount -t tmpfs -o ro none disk", "Read-only file system"),
        (
            "exec 3<disk; flock 3; sleep 100 >/dev/null 2>&1 &",
            "another agent is using it",
        ),
    ] {
        let (node, server) = (Node::new(), Pyroscope::scripted(&OUTAGE));
        fs::create_dir(node.scene.path("disk")).unwrap();
        succeed(&mut node.inside(Command::new("sh").args(["-c", preparation])));
        let options = format!(
            "--url {} --queue-dir disk --match job- --interval 100ms -F 499",
            server.url
        );
        let agent = node.agent(&options);
        node.job("brief", 0.1);
        eventually("a push fails", || !server.requests().is_empty());
        server.script(&[Reply::Normal]);
        let log = agent.stop();
        assert_eq!(
            log.matches("windows wait only in memory").count(),
            1,
            "{log}"
        );
        assert!(log.contains(cause), "{log}");
        assert_jobs(&server, &[("job-brief", "brief")]);
    }
}
