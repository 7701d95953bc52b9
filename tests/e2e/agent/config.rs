//! A config is checked whole, at the start and at each reload.

use std::path::Path;
use std::process::Command;

use super::node::{Endpoint, Node, assert_jobs};
use crate::support::pyroscope::Pyroscope;
use crate::support::scene::assert_fails;
use crate::support::{ebprof, succeed, text};

fn agent(node: &Node, arguments: &str) -> Command {
    node.inside(ebprof().arg("agent").args(arguments.split_whitespace()))
}

#[test]
fn a_bad_config_is_refused_with_its_line() {
    let node = Node::new();
    for (table, line, cause) in [
        ("", "intervall = '15s'", "unknown key"),
        ("", "interval = '15 parsecs'", "expected a time"),
        ("", "queue_max = 'lots'", "expected a size"),
        ("", "url = 'localhost:4040'", "http"),
        ("", "frequency = 99 99", ""),
        ("[[target]]", "cmdline = 'java ('", "unclosed group"),
        ("[[target]]", "exclude_pod = '[a'", "bad regex"),
        ("[[target]]", "interval = '15s'", "unknown key"),
        ("[[target]]", "labels = { 9a = 'x' }", "valid name"),
    ] {
        let config = format!("\u{feff}output_dir = 'out'\r\n\r\n{table}\r\n{line}\r\n");
        node.write("agent.toml", &config);
        for arguments in ["--config agent.toml --check", "--config agent.toml"] {
            let output = agent(&node, arguments).output().unwrap();
            let stderr = text(&output.stderr);
            assert_eq!(output.status.code(), Some(2), "{stderr}");
            for part in ["agent.toml, line 4", &format!("4 | {line}"), cause] {
                assert!(stderr.contains(part), "no {part} in {stderr}");
            }
        }
    }
    assert!(!node.scene.path("out").exists());
}

#[test]
fn it_refuses_to_start_without_a_destination_or_its_process() {
    let node = Node::new();
    assert_fails(&mut agent(&node, ""), 2, "--output-dir");
    assert_fails(&mut agent(&node, "--output-dir out -p 9999"), 2, "9999");
    assert_fails(&mut agent(&node, "--config absent"), 2, "absent");
}

#[test]
fn a_reload_reroutes_at_a_boundary_and_a_bad_one_changes_nothing() {
    let (node, endpoint) = (Node::new(), Endpoint::new());
    let (old, new) = (Pyroscope::start(), Pyroscope::start());
    let config = |server: &Pyroscope, service: &str, cmdline: &str| {
        format!(
            "url = '{}'\nlisten = '{}'\nfrequency = 499\n\
             [[target]]\nservice = '{service}'\ncmdline = '{cmdline}'",
            server.url, endpoint.0
        )
    };
    let mut agent = node.agent_with(&config(&old, "before", "job-"));
    node.job("first", 0.1);
    agent.reload(&config(&new, "never", "job-("), "reload failed");
    assert!(agent.log().contains("6 | cmdline = 'job-('"));
    node.job("second", 0.1);
    agent.reload(&config(&old, "after", "job-"), "reloaded");
    node.job("third", 0.1);
    for result in ["ok", "failed"] {
        let series = format!("ebprof_reloads_total{{result=\"{result}\"}}");
        assert_eq!(endpoint.metric(&series), 1.0);
    }
    agent.stop();
    assert_jobs(&old, &[("before", "first second"), ("after", "third")]);
    assert!(new.requests().is_empty());
}

#[test]
fn the_config_of_the_first_release_still_opens() {
    let node = Node::new();
    node.write("secret", "hush\n");
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
                   -keyout ca.key -out ca.pem";
    succeed(&mut node.inside(Command::new("openssl").args(request.split(' '))));
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/agent/0.1.toml");
    let basic = std::fs::read_to_string(path).unwrap();
    let bearer = basic.replace("auth_user = \"agent\"\npassword_file", "token_file");
    assert_ne!(basic, bearer);
    for config in [basic, bearer] {
        node.write("agent.toml", &config);
        let said = text(&succeed(&mut agent(&node, "--config agent.toml --check")).stderr);
        assert!(said.contains("3 targets at 49 Hz, every 20s"), "{said}");
    }
}
