//! Compares what ebprof, bpftrace and perf cost on the same process. `docs/benchmarks.md` has the
//! method. Needs root.

mod measure;
mod scenario;
mod tool;
mod whole;

use anyhow::Context;
use clap::Parser;

use measure::{Cost, Job};
use scenario::Scenario;
use tool::Tool;

#[derive(Parser)]
struct Args {
    /// Names of files in benches/scenarios, without .json, or `whole` [default: all]
    scenarios: Vec<String>,
    /// How often each tool runs
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// `cargo bench` passes this.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

struct Row {
    heading: &'static str,
    decimals: usize,
    figure: fn(&Cost) -> f64,
}

const fn row(heading: &'static str, decimals: usize, figure: fn(&Cost) -> f64) -> Row {
    Row {
        heading,
        decimals,
        figure,
    }
}

const ROWS: [Row; 5] = [
    row("CPU (s)", 3, |cost| cost.cpu_seconds),
    row("peak memory (MB)", 1, |cost| cost.peak_mb),
    row("BPF maps (MB)", 1, |cost| cost.bpf_maps_mb),
    row("stop to output (ms)", 0, |cost| cost.stop_ms),
    row("samples", 0, |cost| cost.samples),
];

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let mut names = if args.scenarios.is_empty() {
        Scenario::names()?
    } else {
        args.scenarios.clone()
    };
    names.retain(|name| name != whole::NAME);
    let scenarios = names
        .into_iter()
        .map(Scenario::load)
        .collect::<anyhow::Result<Vec<_>>>()?;
    let kernel = rustix::system::uname();
    let cpus = std::thread::available_parallelism()?;
    println!("Linux {}, {cpus} CPUs", kernel.release().to_string_lossy());
    for tool in &Tool::ALL[..3] {
        let version = tool.command().arg("--version").output();
        let version = version.with_context(|| format!("cannot run {}", tool.name()))?;
        print!("{}", String::from_utf8_lossy(&version.stdout));
    }
    for scenario in &scenarios {
        println!(
            "\n{}: {}; {} s at {} Hz; medians of {} runs\n",
            scenario.name, scenario.description, scenario.seconds, scenario.frequency_hz, args.runs
        );
        print_table(&compare(scenario, args.runs)?, tools(scenario));
    }
    if args.scenarios.is_empty() || args.scenarios.iter().any(|name| name == whole::NAME) {
        whole::run()?;
    }
    Ok(())
}

/// Each with the cheapest options that give whole stacks, where it has such.
fn tools(scenario: &Scenario) -> [Tool; 3] {
    let perf = if scenario.frame_pointers {
        Tool::PerfFp
    } else {
        Tool::PerfDwarf
    };
    [Tool::Ebprof, Tool::Bpftrace, perf]
}

/// The tools take turns, so that a change in the machine's load meets them all.
fn compare(scenario: &Scenario, runs: u16) -> anyhow::Result<[Vec<Cost>; 3]> {
    let directory = tempfile::tempdir()?;
    let workload = scenario.start(directory.path())?;
    let job = Job {
        pid: workload.child.id(),
        frequency_hz: scenario.frequency_hz,
        directory: directory.path(),
    };
    let wait = || std::thread::sleep(std::time::Duration::from_secs(scenario.seconds));
    let mut costs: [Vec<Cost>; 3] = Default::default();
    for _ in 0..runs {
        for (tool, costs) in tools(scenario).into_iter().zip(&mut costs) {
            costs.push(measure::run(tool, job, wait)?);
        }
    }
    Ok(costs)
}

/// In Markdown, for the docs.
fn print_table(costs: &[Vec<Cost>; 3], tools: [Tool; 3]) {
    let line = |heading: &str, cells: [String; 5]| {
        let cells = cells.map(|cell| format!(" {cell:>17} |")).concat();
        println!("| {heading:<19} |{cells}");
    };
    let [ours, first, second] = tools.map(|tool| tool.name().to_owned());
    let [to_first, to_second] = [&first, &second].map(|peer| format!("{ours} / {peer}"));
    line("", [ours, first, second, to_first, to_second]);
    line("---", ["---:"; 5].map(String::from));
    for row in ROWS {
        let medians = costs.each_ref().map(|costs| median(costs, row.figure));
        let [ours, first, second] = medians.map(|value| format!("{value:.0$}", row.decimals));
        let [to_first, to_second] = [medians[1], medians[2]].map(|peer| match peer > 0.0 {
            true => format!("{:.2}", medians[0] / peer),
            false => "-".to_owned(),
        });
        line(row.heading, [ours, first, second, to_first, to_second]);
    }
}

fn median(costs: &[Cost], figure: fn(&Cost) -> f64) -> f64 {
    let mut values: Vec<f64> = costs.iter().map(figure).collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
