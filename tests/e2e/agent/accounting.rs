//! The server holds the CPU time that the targets used, once, and under the right times.

use std::process::Command;
use std::time::SystemTime;

use super::node::{Endpoint, Node, assert_jobs, of_service, total_ns};
use super::relay::Relay;
use crate::support::pyroscope::Pyroscope;
use crate::support::pyroscope::real::RealServer;
use crate::support::recording::assert_near;
use crate::support::scene::eventually;
use crate::support::steal::Steal;
use crate::support::succeed;

const TOLERANCE: f64 = 0.03;

/// Returns the CPU time of the targets. Each phase holds far more of it than the tolerance.
fn outage_reload_and_sigterm(url: &str, service: &str) -> u64 {
    let (node, relay) = (Node::new(), Relay::to(url));
    let config = |interval: &str, jobs: &str| {
        format!(
            "url = '{}'\ninterval = '{interval}'\nfrequency = 999\n\
             [[target]]\nservice = '{service}'\ncmdline = '^./job-({jobs})$'",
            relay.url
        )
    };
    let mut agent = node.agent_with(&config("1s", "first"));
    let first = node.busy("first");
    first.await_cpu(1.2);
    relay.cut();
    first.await_cpu(1.0);
    eventually("a push fails", || relay.turned_away() > 0);
    // From here on, only SIGTERM ends a window.
    agent.reload(&config("5m", "first|second"), "reloaded");
    let second = node.busy("second");
    relay.mend();
    second.await_cpu(0.6);
    first.pause();
    second.pause();
    agent.stop();
    first.cpu_ns() + second.cpu_ns()
}

#[track_caller]
fn assert_accounted(stored_ns: u64, true_ns: u64, steal: &Steal) {
    let error = stored_ns as f64 / true_ns as f64 - 1.0;
    let report = format!("{stored_ns} ns stored of {true_ns}: {:+.2}%", 100.0 * error);
    println!("{report}");
    let own_ns = steal.discount(stored_ns as f64, true_ns as f64, 1e9);
    assert_near(own_ns / true_ns as f64, 1.0, TOLERANCE, report);
}

#[test]
fn cpu_time_survives_an_outage_a_reload_and_sigterm() {
    let server = Pyroscope::start();
    let steal = Steal::start();
    let true_ns = outage_reload_and_sigterm(&server.url, "shop");
    assert_accounted(total_ns(&server.profiles()), true_ns, &steal);
    assert_jobs(&server, &[("shop", "first second")]);
}

#[test]
#[ignore = "needs a running Pyroscope"]
fn a_running_pyroscope_holds_the_same() {
    let server = RealServer::from_env();
    let service = server.fresh_service();
    let steal = Steal::start();
    let true_ns = outage_reload_and_sigterm(&server.url, &service);
    let stacks = server.poll(&format!("{{service_name=\"{service}\"}}"), |stacks| {
        stacks.values().sum::<u64>() as f64 >= true_ns as f64 * (1.0 - TOLERANCE)
    });
    assert_accounted(stacks.values().sum(), true_ns, &steal);
}

#[test]
#[ignore = "needs a running Pyroscope"]
fn a_running_pyroscope_holds_the_same_by_both_protocols() {
    let (node, server) = (Node::new(), RealServer::from_env());
    let service = server.fresh_service();
    let (url, steal) = (&server.url, Steal::start());
    let agent = node.agent(&format!(
        "--url {url} --otlp {url} --service {service} --match job- --interval 1s -F 999"
    ));
    let busy = node.busy("steady");
    busy.await_cpu(5.0);
    busy.pause();
    agent.stop();
    // OTLP has `host.name` in place of `hostname`.
    let [by_push, by_otlp] = ["!=", "="].map(|operator| {
        let selector = format!(r#"{{service_name="{service}", hostname{operator}""}}"#);
        server.poll(&selector, |it| {
            it.values().sum::<u64>() > busy.cpu_ns() / 100 * 99
        })
    });
    assert_eq!(by_push, by_otlp);
    assert_accounted(by_otlp.values().sum(), busy.cpu_ns(), &steal);
}

#[test]
fn windows_abut_and_have_true_times() {
    let now_ns = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let (node, server) = (Node::new(), Pyroscope::start());
    let _busy = node.busy("steady");
    let launched = now_ns();
    let agent = node.agent(&format!("--url {} --interval 1s -F 499", server.url));
    let started = now_ns();
    eventually("two windows", || {
        of_service(&server, "job-steady").len() > 1
    });
    std::thread::sleep(std::time::Duration::from_millis(300));
    let signalled = now_ns();
    agent.stop();

    let mut windows = of_service(&server, "job-steady");
    windows.sort_by_key(|window| window.time_ns);
    let mut end = windows[0].time_ns;
    assert!((launched..started).contains(&end));
    for window in &windows {
        assert_near(window.time_ns as f64, end as f64, 1e6, "a gap");
        end = window.time_ns + window.duration_ns;
        assert_eq!(window.period_ns, 1_000_000_000 / 499);
        let cpu_ns = total_ns(std::slice::from_ref(window));
        assert!(cpu_ns < window.duration_ns + 100_000_000, "{cpu_ns} ns");
    }
    assert!((signalled..now_ns()).contains(&end));
    assert_near(windows[1].duration_ns as f64, 1e9, 5e8, "a whole window");
}

#[test]
fn a_short_job_goes_whole_to_each_target_that_it_matches() {
    let (node, server) = (Node::new(), Pyroscope::start());
    let agent = node.agent_with(&format!(
        "url = '{}'\nfrequency = 999\nlabels = {{ region = 'north' }}\n\
         [[target]]\nservice = 'one'\ncmdline = 'job-brief'\nlabels = {{ env = 'prod' }}\n\
         [[target]]\nservice = 'two'\ncmdline = 'brief 1$'",
        server.url
    ));
    let steal = Steal::start();
    node.job("brief", 1.0);
    agent.stop();

    let [one, two] = ["one", "two"].map(|service| of_service(&server, service));
    for profiles in [&one, &two] {
        let own_ns = steal.discount(total_ns(profiles) as f64, 1e9, 1e9);
        assert_near(own_ns, 1e9, 1e8, "a second of CPU");
        assert_eq!(profiles[0].labels["region"], "north");
    }
    assert_eq!(one[0].labels["env"], "prod");
    assert!(!two[0].labels.contains_key("env"));
    let mut stacks = server.stacks();
    stacks.retain(|stack, _| stack.starts_with("job-brief;_start;") && stack.contains(";main;"));
    assert!(stacks.values().sum::<u64>() > 1_700_000_000, "{stacks:?}");
}

#[test]
fn an_exec_ends_a_match_and_begins_one() {
    let (node, server) = (Node::new(), Pyroscope::start());
    let agent = node.agent_with(&format!(
        "url = '{}'\nfrequency = 499\n\
         [[target]]\nservice = 'before'\ncmdline = '^sh -c .*leaves'\n\
         [[target]]\nservice = 'after'\ncmdline = '^./job-joins'",
        server.url
    ));
    for name in ["leaves", "joins"] {
        let script = format!(
            "i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done; exec {} 0.4",
            node.program(name)
        );
        succeed(&mut node.inside(Command::new("sh").args(["-c", &script])));
    }
    agent.stop();
    assert!(total_ns(&of_service(&server, "before")) > 0);
    assert_jobs(&server, &[("after", "joins")]);
    let mut stacks = of_service(&server, "after")
        .into_iter()
        .flat_map(|p| p.stacks);
    assert!(stacks.all(|(frames, _)| frames[0] != "sh"));
}

#[test]
fn a_process_that_matches_nothing_is_not_walked_until_a_reload_wants_it() {
    let (node, server, endpoint) = (Node::new(), Pyroscope::start(), Endpoint::new());
    let config = |job: &str| {
        format!(
            "url = '{}'\nlisten = '{}'\ninterval = '300ms'\nfrequency = 999\n\
             [[target]]\nservice = '{job}'\ncmdline = '^./job-{job}'",
            server.url, endpoint.0
        )
    };
    let mut agent = node.agent_with(&config("wanted"));
    let other = node.busy("other");
    let after_a_window = || {
        let windows = || endpoint.metric("ebprof_windows_total");
        let before = windows();
        eventually("a window ends", || windows() > before);
        endpoint.metric("ebprof_samples_total")
    };
    other.await_cpu(0.3);
    let before = after_a_window();
    other.await_cpu(0.5);
    let walked = after_a_window() - before;
    assert!(walked < 50.0, "{walked} of at least 500 samples");
    assert_jobs(&server, &[]);

    agent.reload(&config("other"), "reloaded");
    other.await_cpu(0.3);
    assert!(after_a_window() - before > 200.0);
    agent.stop();
    assert_jobs(&server, &[("other", "other")]);
}
