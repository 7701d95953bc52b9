//! A recording's time axis, and how the formats carry it.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use crate::fallback::without_btf;
use crate::support::folded::Folded;
use crate::support::pyroscope::Pyroscope;
use crate::support::scene::Scene;
use crate::support::{ebprof, succeed, text, workload};

type Stacks = BTreeMap<Vec<String>, u64>;

fn folded(scene: &Scene, arguments: &str) -> Folded {
    Folded::parse(&succeed(&mut scene.ebprof(&format!("convert {arguments}"))).stdout)
}

fn sum(parts: impl IntoIterator<Item = Folded>) -> Stacks {
    let mut stacks = Stacks::new();
    for (stack, weight) in parts.into_iter().flat_map(|part| part.stacks) {
        *stacks.entry(stack).or_default() += weight;
    }
    stacks
}

/// Cuts `file` at each of `cuts_ms`, which must rise.
#[track_caller]
fn assert_slices_add_up(scene: &Scene, file: &str, cuts_ms: &[u64]) {
    let mut ranges = vec![String::new()];
    for cut in cuts_ms {
        *ranges.last_mut().unwrap() += &format!(" --until {cut}ms");
        ranges.push(format!("--from {cut}ms"));
    }
    let slices = ranges
        .iter()
        .map(|it| folded(scene, &format!("{file} {it}")));
    assert_eq!(sum(slices), sum([folded(scene, file)]), "{ranges:?}");
}

/// Records `spike` to `f.pprof`. Returns the options that select from `from` to `until` seconds
/// after the spike's start, by the workload's own clock.
fn record_spike(
    scene: &Scene,
    mut ebprof: Command,
    arguments: &str,
) -> impl Fn(f64, f64) -> String + use<> {
    workload::build("spike.c", &scene.path("spike"), &["-O0"]);
    ebprof.args(["record", "-o", "f.pprof"]);
    ebprof
        .args(arguments.split(' '))
        .current_dir(scene.path(""));
    let began: f64 = text(&succeed(&mut ebprof).stdout).trim().parse().unwrap();
    move |from, until| format!("--from {:.3} --until {:.3}", began + from, began + until)
}

/// The report on a part of `f.pprof`.
fn during(scene: &Scene, range: &str) -> String {
    text(&succeed(&mut scene.ebprof(&format!("report f.pprof -n 0 --sort total {range}"))).stdout)
}

/// The function's row in a report, or `usize::MAX` if it has none.
fn rank(report: &str, function: &str) -> usize {
    let is_its = |row: &str| row.split_whitespace().last() == Some(function);
    report.lines().position(is_its).unwrap_or(usize::MAX)
}

/// A sample may be one bucket from its time. So the spike leads its own slice, and is absent from
/// those that keep one bucket away.
fn assert_spike_is_found(ebprof: Command, arguments: &str) -> Scene {
    let scene = Scene::new();
    let range = record_spike(&scene, ebprof, arguments);
    let report = |from, until| during(&scene, &range(from, until));
    let inside = report(0.0, 0.2);
    assert!(rank(&inside, "burst") < rank(&inside, "steady"), "{inside}");
    for outside in [report(-9.0, -0.2), report(0.4, 9.0)] {
        assert_ne!(rank(&outside, "steady"), usize::MAX, "{outside}");
        assert_eq!(rank(&outside, "burst"), usize::MAX, "{outside}");
    }
    assert_slices_add_up(&scene, "f.pprof", &[1, 700, 1450, 1451, 2222]);
    scene
}

#[test]
fn a_spike_is_found_by_its_time_and_slices_add_up() {
    let scene = assert_spike_is_found(ebprof(), "-F 999 -- ./spike 2.5 1.4");
    let server = Pyroscope::start();
    succeed(&mut scene.ebprof(&format!("push --url {} f.pprof", server.url)));
    let total_ns = folded(&scene, "f.pprof").total() * 1_001_001;
    assert_eq!(server.stacks().values().sum::<u64>(), total_ns);
}

#[test]
fn the_fallback_has_a_time_axis() {
    assert_spike_is_found(without_btf(), "-F 999 -- ./spike 2.5 1.4");
}

#[test]
fn a_wait_is_spread_over_the_time_that_it_lasted() {
    let scene = assert_spike_is_found(ebprof(), "--off-cpu -- ./spike 2.5 1.4 nap");
    let blocked_us = folded(&scene, "f.pprof --from 500ms --until 1s").under("steady");
    assert!((499_000..=501_000).contains(&blocked_us), "{blocked_us}");
}

/// Writes `perf script` text to `f`, with a sample of a function at each time.
fn write_perf_script(scene: &Scene, samples: &[(u64, String)]) {
    let line = |(us, function): &(u64, String)| {
        let (seconds, us) = (500 + us / 1_000_000, us % 1_000_000);
        format!("w 7 {seconds}.{us:06}: 1000 cpu-clock:\n\t            11cd {function} (/w)\n\n")
    };
    fs::write(scene.path("f"), String::from_iter(samples.iter().map(line))).unwrap();
}

#[test]
fn random_times_survive_pprof_and_any_slices_add_up() {
    let (scene, mut random) = (Scene::new(), fastrand::Rng::with_seed(1));
    // Beyond an hour the buckets are wider, and the file must say so.
    for (length_ms, bucket_ms) in [
        (900, 100),
        (60_000, 100),
        (5_000_000, 200),
        (20_000_000, 800),
    ] {
        let mut times = Vec::from_iter((0..300).map(|_| random.u64(..length_ms * 1000)));
        times.extend([0, length_ms * 1000]);
        times.sort_unstable();
        let samples = Vec::from_iter(times.iter().map(|&us| (us, format!("f{}", random.u8(..9)))));
        write_perf_script(&scene, &samples);
        succeed(&mut scene.ebprof("convert f -o once.pprof"));
        succeed(&mut scene.ebprof("convert once.pprof -o twice.pprof"));

        let mut cuts = Vec::from_iter((0..4).map(|_| random.u64(1..length_ms)));
        cuts.sort_unstable();
        cuts.dedup();
        assert_slices_add_up(&scene, "twice.pprof", &cuts);
        let range = cuts[0]..cuts[cuts.len() - 1];
        let mut expected = Stacks::new();
        for (us, function) in samples {
            if range.contains(&(us / 1000 / bucket_ms * bucket_ms)) {
                *expected.entry(vec!["w".into(), function]).or_default() += 1000;
            }
        }
        for file in ["f", "twice.pprof"] {
            let arguments = format!("{file} --from {}ms --until {}ms", range.start, range.end);
            assert_eq!(sum([folded(&scene, &arguments)]), expected, "{arguments}");
        }
    }
}

#[test]
fn speedscope_has_the_order_of_time() {
    let scene = Scene::new();
    let samples = [(0, "b"), (150_000, "a"), (160_000, "a"), (300_000, "b")];
    write_perf_script(&scene, &samples.map(|(us, name)| (us, name.to_owned())));
    let json = succeed(&mut scene.ebprof("convert f --format speedscope")).stdout;
    let json: serde_json::Value = serde_json::from_slice(&json).unwrap();
    let sampled = &json["profiles"][0];
    assert_eq!(sampled["samples"].to_string(), "[[0,1],[0,2],[0,1]]");
    assert_eq!(sampled["weights"].to_string(), "[1000,2000,1000]");
}

#[test]
fn a_slice_has_its_own_start_and_duration() {
    let scene = Scene::new();
    write_perf_script(
        &scene,
        &Vec::from_iter((0..=40).map(|n| (n * 100_000, "f".into()))),
    );
    succeed(&mut scene.ebprof("convert f --from now-64s --until now-60s -o f.pprof"));
    let pushed = |range: &str| {
        let server = Pyroscope::start();
        succeed(&mut scene.ebprof(&format!("push --url {} f.pprof {range}", server.url)));
        let stored = &server.profiles()[0];
        (stored.time_ns as i64, stored.duration_ns as i64)
    };
    let (whole, slice) = (pushed(""), pushed("--from 950ms --until 2500ms"));
    assert_eq!((slice.0 - whole.0, slice.1), (1_000_000_000, 1_500_000_000));
}

#[test]
fn times_that_are_far_apart_only_widen_the_buckets() {
    let scene = Scene::new();
    write_perf_script(&scene, &[(0, "a".into()), (u64::MAX / 2, "b".into())]);
    succeed(&mut scene.ebprof("convert f --max-memory 32MiB -o f.pprof"));
    let late = folded(&scene, "f.pprof --max-memory 32MiB --from 1s");
    assert_eq!((late.under("a"), late.under("b")), (0, 1000));
}
