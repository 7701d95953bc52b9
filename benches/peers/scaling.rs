//! How ebprof's cost grows with ten times the duration, the processes or the distinct stacks.

use anyhow::Result;

use crate::measure::Cost;
use crate::table::{self, Spread};
use crate::tool::Tool;
use crate::{scenario, whole};

pub const NAME: &str = "scaling";

/// Returns the shell script and the sampling rate for a given size of the workload.
type Case = fn(u32) -> (String, u32);

/// Each case has its smaller size, the unit of that size, and its script.
const CASES: [(u32, &str, Case); 3] = [
    (3, "seconds", |n| (format!("../shares {n}"), 999)),
    (100, "processes", |n| {
        (format!("../spawner {n} 0.005 0 ../short_job"), 999)
    }),
    (1000, "distinct stacks", |n| ("../distinct 1 30".into(), n)),
];

pub fn run(runs: u16) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let inner = directory.path().join("work");
    std::fs::create_dir(&inner)?;
    for workload in ["shares.c", "spawner.c", "short_job.c", "distinct.c"] {
        scenario::build(workload, &["-O2".to_owned()], directory.path())?;
    }
    println!("\n{NAME}: ebprof alone; medians of {runs} runs\n");
    table::print_head([
        "CPU (s)",
        "tenfold",
        "ratio",
        "peak (MB)",
        "tenfold",
        "ratio",
    ]);
    for (amount, unit, case) in CASES {
        let mut costs = [Vec::new(), Vec::new()];
        for _ in 0..runs {
            for (costs, (script, hz)) in costs.iter_mut().zip([amount, 10 * amount].map(case)) {
                costs.push(whole::profile(Tool::Ebprof, &script, false, hz, &inner)?);
            }
        }
        let cells = |figure: fn(&Cost) -> f64, decimals| {
            let [once, tenfold] = [0, 1].map(|at| Spread::of(costs[at].iter().map(figure)));
            let ratio = tenfold.ratio(once);
            [once.show(decimals), tenfold.show(decimals), ratio]
        };
        let cells = [cells(|c| c.cpu_seconds, 3), cells(|c| c.peak_mb, 1)];
        table::print_row(&format!("{amount} {unit}"), cells.concat());
    }
    Ok(())
}
