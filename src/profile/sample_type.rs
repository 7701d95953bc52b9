//! What the weights of a profile measure: a name and a unit, as in pprof's `cpu/nanoseconds`.

use std::borrow::Cow;
use std::fmt;

/// The limit on the length of a name or a unit. They come from files, and end up in titles,
/// messages and labels.
const MAX_CHARS: usize = 64;
const PROBE_PROVIDERS: &str = "tracepoint uprobe uretprobe kprobe kretprobe software hardware";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SampleType {
    name: Cow<'static, str>,
    pub unit: Unit,
}

impl SampleType {
    /// Ticks of a clock that runs while a thread is on a CPU.
    pub const CPU: Self = Self {
        name: Cow::Borrowed("cpu"),
        unit: Unit::Samples,
    };
    /// The measured time for which threads were blocked.
    pub const OFF_CPU: Self = Self {
        name: Cow::Borrowed("offcpu"),
        unit: Unit::Microseconds,
    };

    /// All of each thread's time: running, runnable and blocked.
    pub const WALL: Self = Self {
        name: Cow::Borrowed("wall"),
        unit: Unit::Microseconds,
    };

    /// The bytes by which resident anonymous memory grew.
    pub fn memory() -> Self {
        Self::new("memory", Unit::parse("bytes"))
    }

    /// Counts the events of the probe `name`, or adds up its value `weight`. Servers take only
    /// letters, digits and `_` in the name of a type.
    pub fn of_probe(name: &str, weight: Option<&str>) -> Self {
        let parts = name
            .split(':')
            .map(|part| part.rsplit('/').next().unwrap_or(part));
        let name = Vec::from_iter(parts).join("_").replace('*', "any");
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        Self::new(&name, Unit::parse(weight.unwrap_or("count")))
    }

    /// Creates a sample type. Other tools' names for CPU and off-CPU time are normalized to
    /// ebprof's own.
    pub fn new(name: &str, unit: Unit) -> Self {
        let name = match &*word(name).to_ascii_lowercase().replace(['-', '_'], "") {
            "cpu" | "cputime" | "oncpu" | "processcpu" | "cpuclock" | "taskclock" | "itimer"
            | "ctimer" => Self::CPU.name,
            "offcpu" | "offcputime" => Self::OFF_CPU.name,
            "" => "unknown".into(),
            _ => word(name).into(),
        };
        Self { name, unit }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether `name`, from a user, means this type.
    pub fn is_named(&self, name: &str) -> bool {
        self.name == Self::new(name, Unit::Samples).name || self.to_string() == name
    }

    /// Whether this is CPU time. Some tools count cycles under the name `cpu`, which is not.
    pub fn is_cpu(&self) -> bool {
        self.name == Self::CPU.name && !matches!(self.unit, Unit::Other(_))
    }

    pub fn is_off_cpu(&self) -> bool {
        self.name == Self::OFF_CPU.name && !matches!(self.unit, Unit::Other(_))
    }

    pub fn is_wall(&self) -> bool {
        self.name == Self::WALL.name && !matches!(self.unit, Unit::Other(_))
    }

    pub fn is_memory(&self) -> bool {
        self.name == "memory" && self.unit.name() == "bytes"
    }

    pub fn is_probe(&self) -> bool {
        let provider = self.name.split_once('_').map(|(provider, _)| provider);
        provider.is_some_and(|provider| PROBE_PROVIDERS.split(' ').any(|known| known == provider))
    }

    /// What is measured, as a sentence would name it.
    pub fn description(&self) -> String {
        match self {
            _ if self.is_cpu() => "CPU time".to_owned(),
            _ if self.is_off_cpu() => "off-CPU time".to_owned(),
            _ if self.is_wall() => "wall-clock time".to_owned(),
            _ if self.is_memory() => "memory growth".to_owned(),
            _ => self.to_string(),
        }
    }

    /// Returns the words that follow a weight in text, such as "samples".
    pub fn weight_name(&self) -> String {
        match self.unit.name() {
            _ if self.is_cpu() => self.unit.symbol().to_owned(),
            _ if self.is_off_cpu() => format!("{} blocked", self.unit.symbol()),
            _ if *self == Self::WALL => "µs of wall-clock time".to_owned(),
            _ if self.is_memory() => "bytes of memory growth".to_owned(),
            "count" if self.is_probe() => "events".to_owned(),
            "count" => self.name().to_owned(),
            unit => format!("{unit} of {}", self.name),
        }
    }
}

impl Default for SampleType {
    fn default() -> Self {
        Self::CPU
    }
}

impl fmt::Display for SampleType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.name, self.unit.name())
    }
}

/// The unit of a profile's weights.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    /// One sample, which stands for a time if the profile has a rate.
    Samples,
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Seconds,
    /// A unit that is not a time, such as `bytes` or `count`.
    Other(String),
}

impl Unit {
    pub fn parse(name: &str) -> Self {
        match &*name.to_ascii_lowercase() {
            "samples" | "sample" => Self::Samples,
            "nanoseconds" | "nanosecond" | "ns" => Self::Nanoseconds,
            "microseconds" | "microsecond" | "us" | "µs" => Self::Microseconds,
            "milliseconds" | "millisecond" | "ms" => Self::Milliseconds,
            "seconds" | "second" | "s" => Self::Seconds,
            "" => Self::Other("count".to_owned()),
            _ => Self::Other(word(name)),
        }
    }

    /// The unit's full name, as pprof spells it.
    pub fn name(&self) -> &str {
        match self {
            Self::Samples => "samples",
            Self::Nanoseconds => "nanoseconds",
            Self::Microseconds => "microseconds",
            Self::Milliseconds => "milliseconds",
            Self::Seconds => "seconds",
            Self::Other(name) => name,
        }
    }

    fn symbol(&self) -> &str {
        match self {
            Self::Nanoseconds => "ns",
            Self::Microseconds => "µs",
            Self::Milliseconds => "ms",
            Self::Seconds => "s",
            _ => self.name(),
        }
    }

    /// The unit's length, if it is a unit of time.
    pub fn nanoseconds(&self) -> Option<u64> {
        match self {
            Self::Nanoseconds => Some(1),
            Self::Microseconds => Some(1_000),
            Self::Milliseconds => Some(1_000_000),
            Self::Seconds => Some(1_000_000_000),
            Self::Samples | Self::Other(_) => None,
        }
    }
}

/// Makes one short word that needs no quoting in any output.
fn word(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-.:/%".contains(c);
    format!("{text:.MAX_CHARS$}").replace(|c| !is_plain(c), "_")
}
