//! Recordings, as the tools that consume each format read them.

use std::process::Command;

use crate::support::folded::Folded;
use crate::support::{ebprof, succeed, text, workload};

#[test]
fn awkward_program_names_and_their_totals_survive_inferno() {
    let dir = tempfile::tempdir().unwrap();
    let built = workload::build("shares.c", &dir.path().join("shares"), &["-O1"]);
    for (name, shown) in [
        ("[NET 0]", "[NET 0]"),
        ("Worker 1", "Worker_1"),
        ("a;b", "a:b"),
        ("# t", "#_t"),
        ("t", "t"),
    ] {
        let program = dir.path().join(name);
        std::fs::hard_link(&built, &program).unwrap();
        let mut record = ebprof();
        record
            .args(["record", "-F", "499", "--"])
            .arg(program)
            .arg("0.1");
        let folded = succeed(&mut record).stdout;
        let total = Folded::parse(&folded).total();

        let mut svg = Vec::new();
        inferno::flamegraph::from_reader(&mut Default::default(), &folded[..], &mut svg).unwrap();
        let root = format!("<title>{shown} ({total} samples, 100.00%)</title>");
        assert!(text(&svg).contains(&root), "{}", text(&folded));
    }
}

#[test]
fn the_real_pprof_finds_lines_and_binaries_in_a_recording() {
    let dir = tempfile::tempdir().unwrap();
    let flags = [
        "-O1",
        "-g",
        "-fno-omit-frame-pointer",
        "-Wl,--build-id=0x0123456789abcdef",
    ];
    let program = workload::build("shares.c", &dir.path().join("shares"), &flags);
    let file = dir.path().join("out.pb.gz");
    let mut record = ebprof();
    record.args(["record", "-F", "250", "-o"]).arg(&file);
    succeed(record.arg("--").arg(&program).arg("0.3"));
    // Whatever pprof shows now came from the profile.
    std::fs::remove_file(&program).unwrap();

    let raw = text(&succeed(Command::new("go").args(["tool", "pprof", "-raw"]).arg(file)).stdout);
    let mapping = format!("{} 0123456789abcdef", program.display());
    for expected in [
        "Period: 4000000\n",
        "samples/count cpu/nanoseconds",
        "Time: ",
        &mapping,
    ] {
        assert!(raw.contains(expected), "{expected} is not in {raw}");
    }
    let has_line = |row: &str| row.contains(" main ") && !row.contains("shares.c:0");
    assert!(
        raw.lines()
            .any(|row| row.contains("shares.c:") && has_line(row)),
        "{raw}"
    );
}
