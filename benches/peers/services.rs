//! The long-running programs of the soak: one for each runtime, and one with a very large binary.
//!
//! Each would use a whole core. They take turns, and are stopped in between.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rustix::process::{Pid, Signal, kill_process};

use crate::measure::Spawned;
use crate::scenario;

const WORKLOADS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/workloads");
const TURN: Duration = Duration::from_millis(220);
const TURN_EVERY: Duration = Duration::from_secs(1);
/// A runtime's process is then replaced, so that what the agent keeps of each would add up.
const TURNS_OF_A_PROCESS: u32 = 15;
const LARGE: &str = "large";
const LARGE_UNITS: usize = 400;

/// The service's name, a part of the name of the functions that do its work, and its command line.
/// `BUILT` stands for the directory of the programs that are compiled.
const PROGRAMS: [(&str, &str, &str); 8] = [
    ("python3", "spin", "/usr/bin/python3 python_work.py shares"),
    ("java", "Shares.spin", "java -cp BUILT Shares"),
    ("node", "spin", "node shares.js"),
    ("ruby", "#work", "ruby ruby_work.rb shares"),
    ("php", "spin", "php php_work.php shares"),
    ("perl", "spin", "perl perl_work.pl shares"),
    ("go_work", "main.spin", "BUILT/go_work shares 1e9"),
    (LARGE, "step_", "BUILT/large 1e9"),
];

pub struct Service {
    pub name: &'static str,
    pub function: &'static str,
    /// What its processes that have ended used, by the kernel's count.
    pub cpu_seconds: f64,
    command: Command,
    process: Option<Spawned>,
    turns: u32,
}

/// Compiles the programs that need it into `directory`.
pub fn build(directory: &Path) -> anyhow::Result<Vec<Service>> {
    let command = |line: &str| {
        let built = directory.to_string_lossy();
        let mut words = line.split(' ').map(|word| word.replace("BUILT", &built));
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).current_dir(WORKLOADS);
        // If this program's own group is orphaned with a stopped member, all of it gets SIGHUP.
        command.stdout(Stdio::null()).process_group(0);
        command
    };
    for line in [
        "javac -d BUILT Shares.java",
        "go build -o BUILT/go_work go_work.go",
        "gcc -O2 -g -c -DUNIT -o BUILT/unit.o large.c",
    ] {
        ensure!(command(line).status()?.success(), "`{line}` failed");
    }
    let mut flags = vec![directory.join("unit.o").display().to_string(); LARGE_UNITS];
    flags.extend(["-O2", "-g"].map(String::from));
    scenario::build("large.c", &flags, directory)?;
    let service = |(name, function, line)| Service {
        name,
        function,
        cpu_seconds: 0.0,
        command: command(line),
        process: None,
        turns: 0,
    };
    Ok(PROGRAMS.map(service).into())
}

/// Gives the services their turns for `length`, and then ends them.
pub fn take_turns(services: &mut [Service], length: Duration) -> anyhow::Result<()> {
    let start = Instant::now();
    for turn in (0..).take_while(|&turn| TURN_EVERY * turn < length) {
        sleep((TURN_EVERY * turn).saturating_sub(start.elapsed()));
        services[turn as usize % services.len()].take_turn()?;
    }
    services.iter_mut().try_for_each(Service::end)
}

impl Service {
    fn take_turn(&mut self) -> anyhow::Result<()> {
        let process = match self.process.take() {
            Some(process) => process,
            None => Spawned::new(&mut self.command)?,
        };
        let pid = Pid::from_child(&self.process.insert(process).child);
        kill_process(pid, Signal::CONT)?;
        sleep(TURN);
        kill_process(pid, Signal::STOP)?;
        self.turns += 1;
        if self.name != LARGE && self.turns.is_multiple_of(TURNS_OF_A_PROCESS) {
            self.end()?;
        }
        Ok(())
    }

    fn end(&mut self) -> anyhow::Result<()> {
        if let Some(process) = self.process.take() {
            self.cpu_seconds += process.kill_and_measure()?;
        }
        Ok(())
    }
}
