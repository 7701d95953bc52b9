//! What may pass is retried, and what does not is explained.

use std::process::Command;

use super::{PERIOD_NS, Push, distinct_stacks, total_ns};
use crate::support::pyroscope::{Pyroscope, Reply};
use crate::support::{succeed, text};

#[test]
fn a_failure_that_passes_is_retried_with_the_same_bytes_and_counted_once() {
    for reply in [
        Reply::Error(429, "slow down"),
        Reply::Error(500, "oops"),
        Reply::Error(503, "storage is down"),
        Reply::Html(502),
        Reply::StoreAndHangUp,
    ] {
        let server = Pyroscope::scripted(&[reply, Reply::Normal]);
        Push::one_line(&server).succeeds();
        let requests = server.requests();
        assert_eq!(requests.len(), 2);
        assert_eq!(requests[0].body, requests[1].body);
        assert_eq!(total_ns(&server), 99 * PERIOD_NS);
    }
}

#[test]
fn a_failure_that_cannot_pass_is_not_retried() {
    for (reply, cause) in [
        (
            Reply::Error(400, "bad \x1b[2Jlabel"),
            "400 Bad Request: bad ?[2Jlabel",
        ),
        (Reply::Error(401, "no org id"), "no org id"),
        (Reply::Error(501, "what"), "501"),
        (Reply::Html(404), "404"),
        (Reply::Html(200), "an HTML page"),
        (Reply::Error(200, ""), "200"),
        (Reply::Redirect, "a redirect to /login\n"),
    ] {
        let server = Pyroscope::scripted(&[reply, Reply::Normal]);
        Push::one_line(&server).fails(cause);
        assert_eq!(server.requests().len(), 1, "{cause}");
    }
}

#[test]
fn retries_are_bounded_and_end_with_the_servers_message() {
    let server = Pyroscope::scripted(&[Reply::Error(429, "over the quota")]);
    let stderr = Push::one_line(&server)
        .args(&["--retries", "2"])
        .fails("over the quota");
    assert!(stderr.contains("after 3 attempts"), "{stderr}");
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn a_limit_on_series_names_the_label_that_makes_them() {
    let server = Pyroscope::scripted(&[Reply::Error(429, "too many active series")]);
    let push = Push::one_line(&server).args(&["--retries", "0"]);
    let stderr = push.fails("too many active series");
    assert!(stderr.contains("--label upload="), "{stderr}");
}

#[test]
fn a_stalled_server_times_out() {
    let server = Pyroscope::scripted(&[Reply::Stall]);
    let push = Push::one_line(&server).args(&["--timeout", "200ms", "--retries", "1"]);
    assert!(push.fails("timed out").contains("after 2 attempts"));
}

#[test]
fn an_unreachable_server_is_named() {
    // The near end of a connection holds its port, and does not listen.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let holder = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let url = format!("http://{}", holder.local_addr().unwrap());
    let stderr = Push::new(&url, &["a 1"])
        .args(&["--retries", "0"])
        .fails("refused");
    assert!(
        stderr.contains(&url) && !stderr.contains("stored"),
        "{stderr}"
    );
}

#[test]
fn a_partial_failure_says_what_was_stored_and_how_to_finish() {
    let script = [
        Reply::Normal,
        Reply::Normal,
        Reply::Error(400, "no"),
        Reply::Normal,
    ];
    let server = Pyroscope::scripted(&script);
    let files = ["a 1", &distinct_stacks(16_001)];
    let stderr = Push::new(&server.url, &files)
        .args(&["-q"])
        .fails("already stored: 0.folded, 1 of the 2 parts of 1.folded");
    let advice: Vec<_> = stderr.split('`').nth(1).unwrap().split(' ').collect();
    Push::new(&server.url, &files).args(&advice).succeeds();
    assert_eq!(total_ns(&server), 16_002 * PERIOD_NS);
}

#[test]
fn a_terminal_sees_progress_and_retries() {
    let server = Pyroscope::scripted(&[Reply::Error(503, "starting up"), Reply::Normal]);
    let push = Push::one_line(&server);
    let mut script = Command::new("script");
    script.args([
        "-qec",
        "\"$EBPROF\" push 0.folded --url \"$URL\"",
        "/dev/null",
    ]);
    script
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("TERM", "xterm");
    script
        .env("EBPROF", push.command.get_program())
        .env("URL", &server.url);
    let screen = text(&succeed(script.current_dir(&push.dir)).stdout);
    for shown in ["pushing [", "starting up; trying again", "pushed 0.folded"] {
        assert!(screen.contains(shown), "{screen}");
    }
}

#[test]
fn sixty_thousand_stacks_are_stored_once_through_throttling_and_outages() {
    let (busy, down) = (Reply::Error(429, "slow down"), Reply::Error(503, "down"));
    let (ok, lost) = (Reply::Normal, Reply::StoreAndHangUp);
    let server = Pyroscope::scripted(&[busy, down, ok, down, ok, lost, busy, ok]);
    let stacks = (0..60_000).map(|i| (format!("app;a{};b{}", i / 250, i % 250), 1 + i % 7));
    let content: String = stacks.clone().map(|(s, n)| format!("{s} {n}\n")).collect();
    Push::new(&server.url, &[&content]).succeeds();
    assert!(server.stacks() == stacks.map(|(s, n)| (s, n * PERIOD_NS)).collect());
    assert_eq!((server.requests().len(), server.profiles().len()), (9, 4));
}

#[test]
fn a_part_that_was_sent_and_never_answered_is_said_to_be_in_doubt() {
    let script = [
        Reply::StoreAndHangUp,
        Reply::Error(429, "no"),
        Reply::Normal,
    ];
    let server = Pyroscope::scripted(&script);
    let stderr = Push::one_line(&server)
        .args(&["--retries", "1"])
        .fails("perhaps stored: part 1 of 1 of 0.folded");
    let advice: Vec<_> = stderr.split('`').nth(1).unwrap().split(' ').collect();
    Push::one_line(&server).args(&advice).succeeds();
    assert_eq!(total_ns(&server), 99 * PERIOD_NS);
}
