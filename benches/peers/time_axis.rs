//! What the time axis adds to the CPU time of a recording.

use std::path::Path;

use anyhow::Result;

use crate::measure::{Cost, Spawned};
use crate::scenario;
use crate::table::{self, Spread};
use crate::tool::Tool;

pub const NAME: &str = "time-axis";
const SECONDS: &str = "30";

/// Each has its heading, its workload with its arguments, and the options of the recording.
const CASES: [(&str, &str, &[&str], &[&str]); 2] = [
    ("three stacks", "shares.c", &[], &[]),
    ("1,024 stacks", "distinct.c", &["600", "10"], &["-F", "999"]),
];

pub fn run(runs: u16) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let directory = directory.path();
    println!("\n{NAME}: ebprof's CPU (s) in {SECONDS} s; medians of {runs} runs\n");
    table::print_head(["folded", "pprof", "ratio"]);
    for (heading, workload, arguments, options) in CASES {
        let arguments = Vec::from_iter(arguments.iter().map(ToString::to_string));
        let workload = scenario::start(workload, &["-O2".into()], &arguments, directory)?;
        let mut seconds = [Vec::new(), Vec::new()];
        for _ in 0..runs {
            for (seconds, file) in seconds.iter_mut().zip(["out.folded", "out.pprof"]) {
                seconds.push(cpu_seconds(&workload, options, &directory.join(file))?);
            }
        }
        let [without, with] = seconds.map(Spread::of);
        table::print_row(
            heading,
            [without.show(3), with.show(3), with.ratio(without)],
        );
    }
    Ok(())
}

/// pprof always has source lines, so the folded output is given them too.
fn cpu_seconds(workload: &Spawned, options: &[&str], output: &Path) -> Result<f64> {
    let (mut command, mut cost) = (Tool::Ebprof.command(), Cost::default());
    let pid = workload.child.id().to_string();
    command.args(["record", "-q", "--lines", "-d", SECONDS, "-p", &pid]);
    Spawned::new(command.args(options).arg("-o").arg(output))?.wait_and_measure(&mut cost)?;
    Ok(cost.cpu_seconds)
}
