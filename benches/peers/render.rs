//! Compares ebprof and inferno-flamegraph at drawing a large folded file.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, ensure};

use crate::measure::{Cost, Spawned};
use crate::table::Spread;

pub const NAME: &str = "render";
/// The path at which `scripts/bench` installs inferno.
const INFERNO: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/target/peers/bin/inferno-flamegraph"
);
const DEPTH: u32 = 32;

/// Chooses the function at `depth` of the stack on `line` of the generated file.
type Shape = fn(line: u64, depth: u32) -> u64;

const SHAPES: [(&str, Shape); 3] = [
    // The stacks share their outer frames and then branch as a binary tree, in sorted order.
    ("shared prefixes", |line, depth| {
        u64::from(depth) * 2 + (line >> (DEPTH - 1 - depth) & 1)
    }),
    ("distinct stacks", |line, depth| match depth {
        0..3 => scatter(line, depth) % 4,
        _ => scatter(line, depth) % 20_000,
    }),
    ("distinct names", |line, depth| match depth {
        0..3 => scatter(line, depth) % 4,
        _ => scatter(line, depth) >> 32,
    }),
];

fn scatter(line: u64, depth: u32) -> u64 {
    fastrand::Rng::with_seed(line * u64::from(DEPTH) + u64::from(depth)).u64(..)
}

pub fn run(runs: u16) -> anyhow::Result<()> {
    println!("\n{NAME}: a folded file to a flame graph; medians of {runs} runs\n");
    println!(
        "| shape | MB | ebprof (ms) | inferno (ms) | ratio | ebprof (MB) | inferno (MB) | ratio |"
    );
    println!("|---|{}", "---:|".repeat(7));
    let directory = tempfile::tempdir()?;
    let input = directory.path().join("stacks.folded");
    for (name, shape) in SHAPES {
        for megabytes in [10, 100] {
            let total = generate(&input, shape, megabytes * 1_000_000)?;
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            for _ in 0..runs {
                let mut ebprof = Command::new(env!("CARGO_BIN_EXE_ebprof"));
                ours.push(draw(ebprof.arg("svg"), &input, total)?);
                theirs.push(draw(&mut Command::new(INFERNO), &input, total)?);
            }
            let figures: [fn(&Cost) -> f64; 2] = [|cost| cost.stop_ms, |cost| cost.peak_mb];
            let cells = figures.map(|figure| {
                let [ours, theirs] =
                    [&ours, &theirs].map(|costs| Spread::of(costs.iter().map(figure)).median);
                format!("{ours:.0} | {theirs:.0} | {:.2}", ours / theirs)
            });
            println!("| {name} | {megabytes} | {} |", cells.join(" | "));
        }
    }
    Ok(())
}

/// Writes a folded file, and returns the total of its counts. Only one line is in memory at a time,
/// because a child's peak memory starts from its parent's.
fn generate(path: &Path, shape: Shape, bytes: usize) -> anyhow::Result<u64> {
    let mut file = BufWriter::new(File::create(path)?);
    let (mut written, mut total, mut line) = (0, 0, 0);
    while written < bytes {
        let name = |depth| format!("app::module::function_{:08x}", shape(line, depth));
        let count = 1 + scatter(line, 0) / 4 % 9;
        let text = format!(
            "{} {count}\n",
            Vec::from_iter((0..DEPTH).map(name)).join(";")
        );
        file.write_all(text.as_bytes())?;
        written += text.len();
        total += count;
        line += 1;
    }
    file.flush()?;
    Ok(total)
}

/// Draws `input` with `command`. The result's `stop_ms` is the time from start to exit.
fn draw(command: &mut Command, input: &Path, total: u64) -> anyhow::Result<Cost> {
    let output = input.with_extension("svg");
    command.arg(input).stdout(File::create(&output)?);
    let (mut cost, start) = (Cost::default(), Instant::now());
    let child = Spawned::new(command).context("run scripts/bench, which installs the peers")?;
    child.wait_and_measure(&mut cost)?;
    cost.stop_ms = start.elapsed().as_secs_f64() * 1000.0;

    let expected = format!("total_samples=\"{total}\"");
    let mut tags = BufReader::new(File::open(output)?).split(b'>');
    let is_whole = tags.any(|tag| tag.is_ok_and(|tag| tag.ends_with(expected.as_bytes())));
    ensure!(is_whole, "{command:?} did not draw all {total} samples");
    Ok(cost)
}
