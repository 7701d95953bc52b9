//! The stand-in refuses what Pyroscope refuses, with the same status. With
//! `EBPROF_TEST_PYROSCOPE_URL` set, the running server gets the same requests.

use std::time::SystemTime;

use prost::encoding::{bytes, uint64};

use crate::support::pyroscope::Pyroscope;
use crate::support::pyroscope::real::{RealServer, post};

/// A message with these fields, by number.
fn message(numbers: &[(u32, u64)], blobs: &[(u32, &[u8])]) -> Vec<u8> {
    let mut out = Vec::new();
    for (field, number) in numbers {
        uint64::encode(*field, number, &mut out);
    }
    for (field, blob) in blobs {
        bytes::encode(*field, &blob.to_vec(), &mut out);
    }
    out
}

/// A pprof message with one sample. Fields that are appended to it add to it or override it.
fn profile(minutes_ahead: i64) -> Vec<u8> {
    let now_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64;
    let time_ns = (now_ns + minutes_ahead * 60_000_000_000) as u64;
    let cpu = message(&[(1, 1), (2, 2)], &[]);
    let line = message(&[(1, 1)], &[]);
    message(
        &[(9, time_ns), (12, 1)],
        &[
            (1, &cpu),
            (11, &cpu),
            (2, &message(&[(1, 1), (2, 5)], &[])),
            (3, &message(&[(1, 1), (7, 1)], &[])),
            (4, &message(&[(1, 1), (2, 1)], &[(4, &line)])),
            (5, &message(&[(1, 1), (2, 3)], &[])),
            (6, b""),
            (6, b"cpu"),
            (6, b"nanoseconds"),
            (6, b"main"),
        ],
    )
}

fn request(profile: &[u8], more_labels: &[(&str, &str)]) -> Vec<u8> {
    let labels = [("__name__", "process_cpu"), ("service_name", "ebprof-test")];
    let mut series = message(&[], &[(2, &message(&[], &[(1, profile)]))]);
    for (name, value) in labels.iter().chain(more_labels) {
        let pair = message(&[], &[(1, name.as_bytes()), (2, value.as_bytes())]);
        series.extend(message(&[], &[(1, &pair)]));
    }
    message(&[], &[(1, &series)])
}

fn cases() -> Vec<(&'static str, Vec<u8>, u16)> {
    let with = |field, blob: &[u8], times| {
        let more = message(&[], &[(field, blob)]).repeat(times);
        request(&[profile(0), more].concat(), &[])
    };
    let labelled = |labels: &[(&str, &str)]| request(&profile(0), labels);
    let names: Vec<_> = (0..29).map(|i| format!("l{i}")).collect();
    let labels: Vec<_> = names.iter().map(|name| (&**name, "v")).collect();
    let sample = message(&[(1, 1), (2, 5)], &[]);
    let two_values = message(&[(1, 1), (2, 5), (2, 5)], &[]);
    vec![
        ("no profile", Vec::new(), 400),
        ("not pprof", request(b"a;b 1", &[]), 500),
        ("59 min ago", request(&profile(-59), &[]), 200),
        ("61 min ago", request(&profile(-61), &[]), 400),
        ("9 min ahead", request(&profile(9), &[]), 200),
        ("12 min ahead", request(&profile(12), &[]), 400),
        ("16,000 samples", with(2, &sample, 15_999), 200),
        ("16,001 samples", with(2, &sample, 16_000), 400),
        ("two values", with(2, &two_values, 1), 400),
        ("function 0", with(5, &message(&[(2, 3)], &[]), 1), 400),
        ("invalid UTF-8", with(6, b"\xff", 1), 400),
        ("3 MB", with(6, &[b'x'; 50_000], 60), 429),
        ("5 MB", with(6, &[b'x'; 50_000], 100), 400),
        ("30 labels", labelled(&labels[1..]), 200),
        ("31 labels", labelled(&labels), 400),
        ("a label twice", labelled(&[("a", "1"), ("a", "2")]), 400),
        ("longest value", labelled(&[("a", &"v".repeat(2048))]), 200),
        ("longer value", labelled(&[("a", &"v".repeat(2049))]), 400),
        ("long name", labelled(&[(&"n".repeat(1025), "v")]), 400),
    ]
}

#[track_caller]
fn assert_statuses(base: &str) {
    let cases = cases();
    let expected: Vec<_> = cases.iter().map(|case| (case.0, case.2)).collect();
    let url = format!("{base}/push.v1.PusherService/Push");
    let status = |body| post(&url, "application/proto", body).0;
    let statuses: Vec<_> = cases.iter().map(|case| (case.0, status(&case.1))).collect();
    assert_eq!(statuses, expected);
    assert_eq!(post(&url, "text/plain", b"a 1").0, 415);
}

#[test]
fn the_stand_in_gives_the_expected_statuses() {
    assert_statuses(&Pyroscope::start().url);
}

#[test]
#[ignore = "needs a running Pyroscope"]
fn a_running_pyroscope_gives_the_same_statuses() {
    assert_statuses(&RealServer::from_env().url);
}
