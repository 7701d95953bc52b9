//! Measures the HTML page of a large profile: its size, and how fast Chromium draws and zooms it.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

use crate::table::{self, Spread};

pub const NAME: &str = "page";
const MEASURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/web/test/measure.js");
const STACKS: usize = 100_000;
const FUNCTIONS: u64 = 20_000;

/// A name, and how many functions each function calls. Fewer calls make a stack cheaper to store.
const SHAPES: [(&str, u64); 3] = [
    ("4 callees each", 4),
    ("32 callees each", 32),
    ("random frames", FUNCTIONS),
];

pub fn run(runs: u16) -> anyhow::Result<()> {
    println!(
        "\n{NAME}: {STACKS} distinct stacks of 16 to 48 frames from {FUNCTIONS} functions; \
         medians of {runs} runs\n"
    );
    table::print_head([
        "size (MB)",
        "drawn after (ms)",
        "slowest zoom (ms)",
        "CPU to draw (ms)",
        "CPU to zoom (ms)",
    ]);
    let directory = tempfile::tempdir()?;
    let [input, page] = ["stacks.folded", "page.html"].map(|name| directory.path().join(name));
    for (name, callees) in SHAPES {
        generate(&input, callees)?;
        let mut convert = Command::new(env!("CARGO_BIN_EXE_ebprof"));
        convert.args(["convert", "-q", "-o"]).args([&page, &input]);
        ensure!(convert.status()?.success(), "{convert:?} failed");
        let mut node = Command::new("node");
        node.arg(MEASURE).arg(&page).arg(runs.to_string());
        let output = (node.stderr(Stdio::inherit()).output()).context("cannot run node")?;
        ensure!(output.status.success(), "{node:?} failed");
        let times = String::from_utf8(output.stdout)?;
        let times: Result<Vec<f64>, _> = times.split_whitespace().map(str::parse).collect();
        let times = times?;
        let figures = [0, 1, 2, 3]
            .map(|column| Spread::of(times.iter().copied().skip(column).step_by(4)).show(0));
        let size = format!("{:.2}", page.metadata()?.len() as f64 / 1e6);
        table::print_row(name, [size].into_iter().chain(figures));
    }
    Ok(())
}

/// Writes walks through a random call graph. The outer calls have few choices, as in a real program.
fn generate(path: &Path, callees: u64) -> anyhow::Result<()> {
    let (mut file, mut seen) = (BufWriter::new(File::create(path)?), HashSet::new());
    let mut random = fastrand::Rng::with_seed(1);
    while seen.len() < STACKS {
        let mut function = 0;
        let stack = Vec::from_iter((1..random.u8(16..=48)).map(|depth| {
            let call = random.u64(..if depth < 6 { 2 } else { callees });
            function = fastrand::Rng::with_seed(function * FUNCTIONS + call).u64(..FUNCTIONS);
            function
        }));
        let name = |n| format!("app::module_{}::function_{n:08x}", n % 97);
        let text = Vec::from_iter(stack.iter().map(name)).join(";");
        if seen.insert(stack) {
            writeln!(file, "app;{text} {}", random.u8(1..10))?;
        }
    }
    Ok(file.flush()?)
}
