//! What a program can ask about its sample or, in a probe that has none, about ebprof itself.

use std::path::Path;
use std::time::Duration;

use super::run::Run;
use super::value::{Label, Text, Value};
use crate::perf::now_ns;
use crate::process::Cgroup;
use crate::script::program::{Builtin, Space};
use crate::sys::local_time;

impl Run<'_, '_> {
    pub fn builtin(&mut self, builtin: Builtin) -> Value {
        let sample = self.sample;
        let facts = sample.map(|sample| &sample.facts);
        let now = || facts.map_or_else(now_ns, |facts| facts.time_ns);
        Value::unsigned(match builtin {
            Builtin::Pid => sample
                .map_or_else(std::process::id, |sample| sample.tgid)
                .into(),
            Builtin::Tid => facts
                .map_or_else(std::process::id, |facts| facts.tid)
                .into(),
            Builtin::Uid => facts
                .map_or_else(|| rustix::process::getuid().as_raw(), |facts| facts.uid)
                .into(),
            Builtin::Gid => facts
                .map_or_else(|| rustix::process::getgid().as_raw(), |facts| facts.gid)
                .into(),
            Builtin::Cpu => facts.map_or_else(
                || rustix::thread::sched_getcpu() as u64,
                |facts| facts.cpu.into(),
            ),
            Builtin::Cgroup => facts
                .map(|facts| facts.cgroup)
                .or_else(own_cgroup)
                .unwrap_or(0),
            Builtin::Nsecs => now(),
            Builtin::Elapsed => now().saturating_sub(self.state.started_ns),
            Builtin::Cpid => self.state.cpid.into(),
            Builtin::Usermode => sample.is_some_and(|sample| !sample.in_kernel).into(),
            Builtin::Rand => fastrand::u32(..).into(),
            Builtin::Probe => return Value::Text(Text::own(&self.probe.name)),
            Builtin::Func => return Value::Text(Text::foreign(self.leaf_function())),
            Builtin::Comm => {
                let name = sample.map_or_else(own_name, |sample| sample.thread_name.text());
                return Value::Text(Text::foreign(&name));
            }
        })
    }

    pub fn register(&self, register: u8) -> u64 {
        let slot = self.state.registers[self.index]
            .iter()
            .position(|&used| used == register);
        let value = self
            .sample
            .zip(slot)
            .and_then(|(sample, slot)| sample.facts.registers.get(slot));
        value.copied().unwrap_or(0)
    }

    pub fn symbol(&mut self, space: Space, address: u64) -> Value {
        let owner = self.sample.filter(|_| space == Space::User);
        let text = match self.state.stacks.function(space, owner, address) {
            (name, true) => Text::foreign(name),
            _ if address == 0 => Text::own("0"),
            _ => Text::own(&format!("{address:#x}")),
        };
        let pid = owner.map_or(0, |sample| sample.tgid);
        Value::Label(
            Label {
                number: address,
                pid,
                text,
            }
            .into(),
        )
    }

    /// `time_ns` is on the clock of `nsecs`. `%f` is bpftrace's addition for microseconds.
    pub fn timestamp(&self, format: &str, time_ns: u64) -> Value {
        let time = self.state.clock_origin + Duration::from_nanos(time_ns);
        let microseconds = format!("{:06}", time.subsec_micros());
        let parts = Vec::from_iter(
            format
                .split("%%")
                .map(|part| part.replace("%f", &microseconds)),
        );
        let text = Text::own(&local_time::format(&parts.join("%%"), time.as_secs()));
        Value::Label(
            Label {
                number: time_ns,
                pid: 0,
                text,
            }
            .into(),
        )
    }

    fn leaf_function(&mut self) -> &str {
        let Some(sample) = self.sample else {
            return "";
        };
        let (space, stack) = match sample.in_kernel {
            true => (Space::Kernel, &sample.kernel),
            false => (Space::User, &sample.user),
        };
        match stack.first() {
            Some(&leaf) => self.state.stacks.function(space, Some(sample), leaf).0,
            None => crate::format::UNKNOWN,
        }
    }
}

fn own_name() -> String {
    let name = rustix::thread::name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

fn own_cgroup() -> Option<u64> {
    let lines = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let unified = lines.lines().find(|line| line.starts_with("0::"))?;
    Some(Cgroup::find(Path::new(unified)).ok()?.id)
}
