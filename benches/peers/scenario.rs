//! A scenario: a file in `benches/scenarios` that says what to profile, and how.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

use crate::measure::Spawned;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    #[serde(skip)]
    pub name: String,
    pub description: String,
    /// A source file in `fixtures/workloads`. The program prints a line once it is busy, and runs
    /// until it is killed.
    workload: String,
    flags: Vec<String>,
    #[serde(default)]
    arguments: Vec<String>,
    pub frequency_hz: u32,
    pub seconds: f64,
    /// Whether perf gets whole stacks without DWARF.
    pub frame_pointers: bool,
    /// A bpftrace program for ebprof and bpftrace to run. `HZ` and `PID` in it are replaced.
    pub program: Option<String>,
}

impl Scenario {
    pub fn names() -> anyhow::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(Path::new(ROOT).join("benches/scenarios"))? {
            let file = entry?.file_name().display().to_string();
            names.extend(file.strip_suffix(".json").map(String::from));
        }
        names.sort();
        Ok(names)
    }

    pub fn load(name: String) -> anyhow::Result<Self> {
        let path = Path::new(ROOT).join(format!("benches/scenarios/{name}.json"));
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        let scenario = read().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { name, ..scenario })
    }

    pub fn start(&self, directory: &Path) -> anyhow::Result<Spawned> {
        start(&self.workload, &self.flags, &self.arguments, directory)
    }
}

pub fn build(workload: &str, flags: &[String], directory: &Path) -> anyhow::Result<PathBuf> {
    let source = Path::new(ROOT).join("fixtures/workloads").join(workload);
    let program = directory.join(workload).with_extension("");
    // The test VMs have no compiler, so their workloads are built beforehand.
    if let Some(prebuilt) = std::env::var_os("EBPROF_TEST_PREBUILT") {
        return Ok(Path::new(&prebuilt).join(format!("{workload} {}", flags.join(" "))));
    }
    let compiler = match workload.rsplit('.').next() {
        Some("cpp") => "g++",
        Some("rs") => "rustc",
        _ => "gcc",
    };
    let mut build = Command::new(compiler);
    build.arg(source).arg("-o").arg(&program).args(flags);
    ensure!(build.status()?.success(), "{build:?} failed");
    Ok(program)
}

/// Builds a workload in `directory` and starts it. Returns once it is busy.
pub fn start(
    workload: &str,
    flags: &[String],
    arguments: &[String],
    directory: &Path,
) -> anyhow::Result<Spawned> {
    let mut command = Command::new(build(workload, flags, directory)?);
    let mut workload = Spawned::new(command.args(arguments).stdout(Stdio::piped()))?;
    let stdout = workload.child.stdout.as_mut().context("no stdout")?;
    let length = BufReader::new(stdout).read_line(&mut String::new())?;
    ensure!(length > 0, "{command:?} ended before it was ready");
    Ok(workload)
}
