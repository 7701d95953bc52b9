//! `ebprof push --otlp`, and the labels of samples by both protocols.

use std::fs;
use std::process::Command;

use super::{PERIOD_NS, Push};
use crate::support::pyroscope::otlp::gunzip;
use crate::support::pyroscope::{Pyroscope, Reply};
use crate::support::scene::Scene;
use crate::support::{ebprof, succeed, text};

const MIXED: &str = "app;main;f (/a.py);read_[k] 3\napp;a.B.run_[j];g (/a.rb) 4\n";

impl Push {
    fn otlp(server: &Pyroscope, files: &[&str]) -> Self {
        Self::with(&["--otlp", &server.url], files)
    }
}

/// Returns the server that was sent a recording of `shares`, and that program's build ID.
fn push_a_recording() -> (Pyroscope, String) {
    let (scene, server) = (Scene::new(), Pyroscope::start());
    let notes = text(&succeed(Command::new("readelf").arg("-n").arg(scene.shares())).stdout);
    let build_id = notes.split("Build ID: ").nth(1).unwrap().lines().next();
    succeed(&mut scene.ebprof("record -F 999 -o a.pb.gz -- ./shares 0.2"));
    let arguments = format!("push a.pb.gz --otlp {} --label env=test", server.url);
    succeed(&mut scene.ebprof(&arguments));
    (server, build_id.unwrap().to_owned())
}

#[test]
fn both_protocols_carry_the_same_stacks_and_otlp_their_types() {
    let (pyroscope, receiver) = (Pyroscope::start(), Pyroscope::start());
    let push = Push::otlp(&receiver, &[MIXED]).args(&["--url", &pyroscope.url]);
    let attributes = "k8s.cluster.name=far%20east,service.name=lost";
    push.env("OTEL_RESOURCE_ATTRIBUTES", attributes).succeeds();
    assert_eq!(receiver.stacks(), pyroscope.stacks());
    assert_eq!(super::total_ns(&receiver), 7 * PERIOD_NS);
    let [profile] = &receiver.profiles()[..] else {
        panic!()
    };
    assert_eq!(profile.type_id, "samples:count:cpu:nanoseconds");
    assert_eq!(profile.labels["service.name"], "app");
    assert_eq!(profile.labels["k8s.cluster.name"], "far east");
    let host = &pyroscope.profiles()[0].labels["hostname"];
    assert_eq!(&profile.labels["host.name"], host);
    for (frame, frame_type) in [
        ("f (/a.py)", "cpython"),
        ("g (/a.rb)", "ruby"),
        ("a.B.run_[j]", "jvm"),
        ("read_[k]", "kernel"),
    ] {
        let expected = format!("profile.frame.type={frame_type}");
        assert_eq!(profile.frame_attributes[frame], expected);
    }
    assert_eq!(profile.frame_attributes["app"], "");
}

#[test]
fn native_frames_have_their_build_id() {
    let (server, build_id) = push_a_recording();
    let expected = format!("profile.frame.type=native process.executable.build_id.gnu={build_id}");
    assert_eq!(server.profiles()[0].frame_attributes["spin"], expected);
}

#[test]
fn other_sample_types_keep_their_values() {
    for (header, type_id, value) in [
        ("offcpu unit=microseconds", "off_cpu:nanoseconds::", 5000),
        ("space unit=bytes", "space:bytes:space:bytes", 5),
    ] {
        let server = Pyroscope::start();
        Push::otlp(&server, &[&format!("# ebprof type={header} 0\na;b 5\n")]).succeeds();
        assert_eq!(server.profiles()[0].type_id, type_id);
        assert_eq!(super::total_ns(&server), value);
    }
}

#[test]
fn a_bare_option_follows_the_variables_and_each_server_gets_only_its_own_secrets() {
    let (pyroscope, receiver) = (Pyroscope::start(), Pyroscope::start());
    let push = |options: &[&str]| {
        let headers = "api-key=hush%21,Authorization=Api-Token%20quiet,X-Scope-OrgID=theirs";
        Push::with(&["--otlp"], &[MIXED])
            .file("token", "of-the-option")
            .args(options)
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &receiver.url)
            .env("OTEL_EXPORTER_OTLP_HEADERS", headers)
            .env("PYROSCOPE_SERVER_ADDRESS", &pyroscope.url)
            .env("PYROSCOPE_AUTH_TOKEN", "of-pyroscope")
    };
    let sent_to = |server: &Pyroscope| {
        let headers = server.requests().pop().unwrap().headers;
        let names = ["authorization", "x-scope-orgid", "api-key"];
        Vec::from_iter(names.iter().flat_map(|&name| headers.get(name).cloned())).join(",")
    };
    push(&[]).succeeds();
    assert_eq!(sent_to(&receiver), "Api-Token quiet,theirs,hush!");
    assert!(pyroscope.requests().is_empty());
    push(&["--token-file", "token", "--tenant", "ours"]).succeeds();
    assert_eq!(sent_to(&receiver), "Bearer of-the-option,ours,hush!");
    push(&["--token-file", "token", "--tenant", "ours", "--url"]).succeeds();
    assert_eq!(sent_to(&receiver), "Api-Token quiet,theirs,hush!");
    assert_eq!(sent_to(&pyroscope), "Bearer of-the-option,ours");

    let own_url = format!("{}/as/it/is", receiver.url);
    (push(&[]).env("OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT", &own_url)).fails("404");
    assert_eq!(receiver.requests().pop().unwrap().line, "POST /as/it/is");
    (push(&[]).env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")).fails("only over HTTP");
    receiver.script(&[Reply::Error(401, "hush! and quiet are wrong")]);
    push(&[]).fails("*** and *** are wrong");
}

#[test]
fn only_what_the_protocol_allows_is_sent_again() {
    for (reply, requests, cause) in [
        (Reply::Error(503, "later"), 2, None),
        (Reply::Error(429, "slower"), 2, None),
        (Reply::StoreAndHangUp, 2, None),
        (Reply::Partial(0, "upgrade soon"), 1, None),
        (
            Reply::Partial(1, "too old"),
            1,
            Some("rejected the profile: too old"),
        ),
        (
            Reply::Error(500, "cannot convert"),
            1,
            Some("Error: cannot convert"),
        ),
        (Reply::Error(408, "slow"), 1, Some("408")),
        (Reply::Html(200), 1, Some("an HTML page")),
    ] {
        let server = Pyroscope::scripted(&[reply, Reply::Normal]);
        let push = Push::otlp(&server, &[MIXED]);
        let stderr = match cause {
            Some(cause) => push.fails(cause),
            None => push.succeeds(),
        };
        let is_warned = stderr.contains("says: upgrade soon");
        assert_eq!(is_warned, matches!(reply, Reply::Partial(0, _)), "{stderr}");
        let sent = server.requests();
        assert_eq!(sent.len(), requests, "{stderr}");
        assert!(sent.iter().all(|request| request.body == sent[0].body));
    }
}

#[test]
fn the_labels_of_samples_arrive_by_both_protocols() {
    // A pprof file with one sample of `f`, labelled http.route=/a and service_name=/a.
    let mut file = b"\x0a\x04\x08\x01\x10\x02\x12\x10\x08\x01\x10\x07\x1a\x04\x08\x04\x10\x05\
        \x1a\x04\x08\x06\x10\x05\x22\x06\x08\x01\x22\x02\x08\x01\x2a\x04\x08\x01\x10\x03"
        .to_vec();
    for string in [
        "",
        "cpu",
        "nanoseconds",
        "f",
        "http.route",
        "/a",
        "service_name",
    ] {
        file.extend([&[0x32, string.len() as u8], string.as_bytes()].concat());
    }
    let (scene, pyroscope, receiver) = (Scene::new(), Pyroscope::start(), Pyroscope::start());
    fs::write(scene.path("a.pb"), file).unwrap();
    let urls = ["--url", &pyroscope.url, "--otlp", &receiver.url];
    succeed(ebprof().arg("push").arg(scene.path("a.pb")).args(urls));
    assert_eq!(pyroscope.profiles()[0].sample_labels, ["http_route=/a"]);
    assert_eq!(receiver.profiles()[0].sample_labels, ["http.route=/a"]);
}

#[test]
#[ignore = "needs Go 1.26 and its module proxy"]
fn the_collectors_decoder_reads_the_same() {
    let (scene, (server, build_id)) = (Scene::new(), push_a_recording());
    fs::write(
        scene.path("request"),
        gunzip(&server.requests()[0].body).unwrap(),
    )
    .unwrap();
    let mut decoder = Command::new("go");
    decoder.current_dir(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/fixtures/otlp_decoder"
    ));
    let request = fs::File::open(scene.path("request")).unwrap();
    let decoded = text(&succeed(decoder.args(["run", "."]).stdin(request)).stdout);

    let (head, samples) = decoded.split_once('\n').unwrap();
    let profile = &server.profiles()[0];
    let end = format!("] samples cpu 1001001 {}", profile.time_ns);
    assert!(
        head.contains("env:test host.name:") && head.ends_with(&end),
        "{head}"
    );
    assert!(
        samples.contains(&format!(";spin|native|{build_id}")),
        "{samples}"
    );
    let stacks = samples.lines().map(|line| {
        let (frames, count) = line.split_once(" map[] ").unwrap();
        let names = frames
            .split(';')
            .map(|it| it.split('|').next().unwrap().to_owned());
        (
            Vec::from_iter(names),
            count.parse::<u64>().unwrap() * 1_001_001,
        )
    });
    assert_eq!(Vec::from_iter(stacks), profile.stacks);
}
