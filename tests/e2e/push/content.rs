//! What is stored is what the files say.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::Command;
use std::time::SystemTime;

use super::{PERIOD_NS, Push, distinct_stacks, total_ns};
use crate::support::pyroscope::Pyroscope;
use crate::support::{succeed, text};

fn seconds_ago(seconds: u64) -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - seconds
}

#[test]
fn ninety_nine_samples_are_a_second_and_the_assumptions_are_said() {
    let server = Pyroscope::start();
    let stderr = Push::one_line(&server).succeeds();
    assert_eq!(
        server.stacks(),
        BTreeMap::from([("a;b".into(), 999_999_990)])
    );
    for said in [
        "1.000 s of CPU",
        "samples",
        "99 Hz",
        "now",
        "service_name=\"a\"",
    ] {
        assert!(stderr.contains(said), "{stderr}");
    }
    assert_eq!(Push::one_line(&server).args(&["-q"]).succeeds(), "");
}

#[test]
fn options_give_the_unit_and_the_rate() {
    for (options, period_ns) in [
        (["-F", "1000"], 1_000_000),
        (["--unit", "ns"], 1),
        (["--unit", "us"], 1_000),
        (["--unit", "ms"], 1_000_000),
    ] {
        let server = Pyroscope::start();
        let stderr = Push::one_line(&server).args(&options).succeeds();
        assert!(!stderr.contains("Hz"), "{stderr}");
        assert_eq!(server.profiles()[0].period_ns, period_ns);
        assert_eq!(total_ns(&server), 99 * period_ns);
    }
}

#[test]
fn an_absurd_cpu_time_draws_a_warning() {
    let minute = ["--from", "now-1m"];
    for (content, options, is_absurd) in [
        ("a 10101010", &[][..], true),
        ("a 10101010", &["-F", "99"], true),
        ("a 10101010", &["--unit", "ns"], false),
        ("a 10101010", &["--unit", "samples"], false),
        ("a 1000000", &[], false),
        ("a 1000000000", &minute, true),
        ("a 10101010", &minute, false),
    ] {
        let push = Push::new(&Pyroscope::start().url, &[content]).args(&["-q"]);
        let stderr = push.args(options).succeeds();
        let warns = stderr.contains("hours of CPU time") && stderr.contains("--unit ns");
        assert_eq!(warns, is_absurd, "{content} {options:?}: {stderr}");
    }
}

#[test]
fn options_give_the_time() {
    let (server, start) = (Pyroscope::start(), seconds_ago(100));
    let [from, until] = [start, start + 30].map(|time| time.to_string());
    Push::one_line(&server)
        .args(&["--from", &from, "--until", &until])
        .succeeds();
    let stored = &server.profiles()[0];
    assert_eq!(
        (stored.time_ns, stored.duration_ns),
        (start * 1_000_000_000, 30_000_000_000)
    );
    Push::one_line(&server)
        .args(&["--from", &until, "--until", &from])
        .fails("is before --from");
    let stderr = Push::one_line(&server)
        .args(&["--from", "now-2h"])
        .fails("ingestion window");
    assert!(stderr.contains("1 h ago"), "{stderr}");
}

#[test]
fn a_file_as_people_save_it_arrives_from_stdin_with_its_names() {
    let server = Pyroscope::start();
    let content = "\u{feff}t;Worker 1\t2\r\n\r\nt;[NET 0];read_[k] 3\r\nt;Worker 1 5\r\n[lost] 1";
    let mut push = Push::new(&server.url, &[]).file("in", content);
    push.command
        .stdin(File::open(push.dir.path().join("in")).unwrap());
    push.succeeds();
    let expected = [("t;Worker 1", 7), ("t;[NET 0];read_[k]", 3), ("[lost]", 1)];
    assert_eq!(
        server.stacks(),
        expected.map(|(s, n)| (s.to_owned(), n * PERIOD_NS)).into()
    );
    assert_eq!(server.profiles()[0].labels["service_name"], "t");
}

#[test]
fn a_long_name_and_a_deep_stack_are_shortened_with_the_leaf_kept() {
    let server = Pyroscope::start();
    let deep: Vec<_> = (0..1500).map(|i| format!("f{i}")).collect();
    let content = format!("{} 1\napp;{} 2\n", deep.join(";"), "é".repeat(35_000));
    let stderr = Push::new(&server.url, &[&content]).succeeds();
    assert_eq!(stderr.matches("shortened 1 stack ").count(), 2, "{stderr}");
    let stored = &server.profiles()[0];
    let [(frames, _), (long, _)] = &stored.stacks[..] else {
        panic!("{} stacks", stored.stacks.len());
    };
    assert_eq!(frames[..2], ["f0", "[truncated]"]);
    assert_eq!(frames[2..], deep[502..]);
    assert_eq!(long[1], format!("{0}…{0}", "é".repeat(16_383)));
    assert_eq!(stored.labels["service_name"], "ebprof");
    assert_eq!(total_ns(&server), 3 * PERIOD_NS);
}

#[test]
fn many_stacks_are_split_at_the_limit() {
    for (stacks, parts) in [(16_000, 1), (16_001, 2)] {
        let server = Pyroscope::start();
        // Few names, so that the count of stacks is what splits.
        let content: String = (0..stacks)
            .map(|i| format!("a{};b{} 1\n", i / 128, i % 128))
            .collect();
        Push::new(&server.url, &[&content]).succeeds();
        assert_eq!(server.profiles().len(), parts);
        assert_eq!(total_ns(&server), stacks * PERIOD_NS);
    }
}

#[test]
fn long_names_are_split_by_size_and_sent_under_the_rate_limit() {
    let server = Pyroscope::start();
    let stacks = (0..60).map(|i| (format!("app;{i}{}", "x".repeat(53_000)), PERIOD_NS));
    let stacks: BTreeMap<_, _> = stacks.collect();
    let content: String = stacks.keys().map(|stack| format!("{stack} 1\n")).collect();
    Push::new(&server.url, &[&content]).succeeds();
    assert_eq!(server.profiles().len(), 4);
    assert!(server.stacks() == stacks);
}

#[test]
fn files_runs_and_hosts_with_the_same_service_and_time_are_all_stored() {
    let (server, time) = (Pyroscope::start(), seconds_ago(60).to_string());
    let same = ["--service", "shop", "--until", &time];
    Push::new(&server.url, &["a 1", "a 1", "b 2"])
        .args(&same)
        .succeeds();
    Push::new(&server.url, &["a 8"]).args(&same).succeeds();
    assert_eq!(total_ns(&server), 12 * PERIOD_NS);

    let mut elsewhere = Push::new(&server.url, &["a 8"]).args(&same);
    let mut unshare = Command::new("unshare");
    let rename = "hostname elsewhere && exec \"$@\"";
    unshare
        .args(["--uts", "sh", "-c", rename, "sh"])
        .current_dir(&elsewhere.dir);
    unshare
        .arg(elsewhere.command.get_program())
        .args(elsewhere.command.get_args());
    unshare
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap());
    elsewhere.command = unshare;
    elsewhere.succeeds();
    assert_eq!(server.profiles()[4].labels["hostname"], "elsewhere");
    assert_eq!(total_ns(&server), 20 * PERIOD_NS);
}

#[test]
fn the_files_of_one_command_are_all_stored_in_one_series() {
    for options in [&[][..], &["--label", "upload=cron"]] {
        let server = Pyroscope::start();
        Push::new(&server.url, &["a 1", "a 1", "a;b 2"])
            .args(options)
            .succeeds();
        assert_eq!(total_ns(&server), 4 * PERIOD_NS);
        let profiles = server.profiles();
        assert!(profiles.iter().all(|p| p.labels == profiles[0].labels));
    }
}

#[test]
fn labels_come_from_the_options_before_the_environment() {
    let server = Pyroscope::start();
    Push::one_line(&server)
        .args(&["--label", "env=a=b,c", "--label", "hostname=web"])
        .env("PYROSCOPE_APPLICATION_NAME", "shop")
        .env("PYROSCOPE_LABELS", "env=dev, zone:é,")
        .succeeds();
    let labels = &server.profiles()[0].labels;
    let values = ["service_name", "env", "zone", "hostname"].map(|name| &labels[name]);
    assert_eq!(values, ["shop", "a=b,c", "é", "web"]);
}

#[test]
fn bad_options_and_files_are_refused_before_anything_is_sent() {
    let server = Pyroscope::start();
    for (args, cause) in [
        (&["--label", "a-b=1"][..], "`a-b` is not a valid name"),
        (&["--label", "1a=1"], "`1a` is not a valid name"),
        (&["--label", "a b=1"], "`a b` is not a valid name"),
        (&["--label", "__name__=x"], "is reserved"),
        (&["--label", "a="], "has no value"),
        (&["--label", "a"], "has no `=`"),
        (
            &["--service", "x", "--label", "service_name=y"],
            "given twice",
        ),
        (&["--tenant", "a|b"], "not a tenant ID"),
        (&["missing"], "cannot open missing"),
        (
            &["bad"],
            "cannot read bad: line 2: `a;b` does not end in a count",
        ),
    ] {
        Push::one_line(&server)
            .file("bad", "a 1\na;b\n")
            .args(args)
            .fails(cause);
    }
    Push::new(&server.url, &["\n", "a 0\n"]).fails("no samples in 0.folded, 1.folded");
    assert_eq!(server.requests().len(), 0);
}

#[test]
fn the_real_pprof_reads_what_was_sent() {
    let server = Pyroscope::start();
    let content =
        "app;main;Vec<T>::push 30\napp;main;read_[k] 10\n".to_owned() + &distinct_stacks(2);
    Push::new(&server.url, &[&content])
        .args(&["-F", "100"])
        .succeeds();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &server.profiles()[0].raw).unwrap();
    let mut pprof = Command::new("go");
    let output = succeed(
        pprof
            .args(["tool", "pprof", "-top", "-unit=ms"])
            .arg(file.path()),
    );
    let table = text(&output.stdout);
    assert!(
        table.contains("Type: cpu") && table.contains("of 420ms total"),
        "{table}"
    );
    for expected in [["300ms", "300ms", "Vec<T>::push"], ["0", "400ms", "main"]] {
        let mut rows = table
            .lines()
            .map(|row| row.split_whitespace().collect::<Vec<_>>());
        assert!(
            rows.any(|row| row.len() == 6 && [row[0], row[3], row[5]] == expected),
            "{table}"
        );
    }
}
