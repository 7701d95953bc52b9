//! How often `ebprof gate` is right, on runs of about 0.1 s, and how long it takes.

use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use crate::scenario;
use crate::table::{self, Spread};
use crate::tool::Tool;

pub const NAME: &str = "gate";
const MAX_TIME: &str = "10s";
/// Each run of the benchmark stands for this many gates of each kind.
const GATES_PER_RUN: u16 = 20;
/// Each change, with the percentages that `stages.c` takes.
const CHANGES: [(&str, &str); 3] = [
    ("unchanged", "100 100"),
    ("all 10% slower", "100 110"),
    ("`parse` 30% slower", "130 100"),
];

pub fn run(runs: u16) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let (directory, flags) = (directory.path(), ["-O1".to_owned()]);
    scenario::build("stages.c", &flags, directory)?;
    let gates = runs * GATES_PER_RUN;
    println!(
        "\n{NAME}: {gates} gates of each kind, --max-time {MAX_TIME}, half with a busy neighbour\n"
    );
    table::print_head([
        "pass",
        "fail",
        "no verdict",
        "`parse` named first",
        "seconds to a verdict",
    ]);
    for (change, percents) in CHANGES {
        let mut reports = Vec::new();
        for trial in 0..gates {
            let neighbour =
                (trial % 2 == 1).then(|| scenario::start("shares.c", &flags, &[], directory));
            let _neighbour = neighbour.transpose()?;
            let mut gate: Command = Tool::Ebprof.command();
            gate.args([
                "gate",
                "--max-time",
                MAX_TIME,
                "-o",
                "gate.json",
                "./stages 1300 100 100",
            ]);
            gate.arg(format!("./stages 1300 {percents}"))
                .current_dir(directory)
                .output()?;
            let report = directory.join("gate.json");
            reports.push(serde_json::from_slice::<Value>(&std::fs::read(&report)?)?);
            std::fs::remove_file(report)?;
        }
        let count = |test: &dyn Fn(&Value) -> bool| {
            reports.iter().filter(|it| test(it)).count().to_string()
        };
        let verdicts =
            ["pass", "regression", "undecided"].map(|name| count(&|it| it["verdict"] == name));
        let named = count(&|it| it["causes"][0]["function"] == "parse");
        let seconds = Spread::of(reports.iter().filter_map(|it| it["seconds"].as_f64()));
        table::print_row(change, verdicts.into_iter().chain([named, seconds.show(1)]));
    }
    Ok(())
}
