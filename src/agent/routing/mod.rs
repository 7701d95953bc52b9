//! Finds the series that a process's samples belong to, and remembers them until it execs or exits.

mod pins;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::target::{Subject, Target};
use crate::process::{Identity, Node, Place};
use crate::pyroscope::{Labels, SERVICE_LABEL};
use crate::sampler::Sample;
pub use pins::Pins;

/// What a series may have besides its service and the user's labels.
pub const ADDED_LABELS: [&str; 4] = ["hostname", "container", "namespace", "pod"];
/// The service of lost samples, unless there is only one that they can have belonged to.
const LOST_SERVICE: &str = "ebprof-lost";
/// The service of the processes whose own series a window has no room for.
const OTHER_SERVICE: &str = "ebprof-other";
/// How often missing names are looked for, how long samples wait for them, and when a container
/// is taken to have none.
const ASK_EVERY: Duration = Duration::from_secs(1);
const WAIT_FOR_NAMES: Duration = Duration::from_secs(10);
const GIVE_UP_ON_NAMES: Duration = Duration::from_mins(5);
/// As `docker ps` shows it.
const SHORT_ID_DIGITS: usize = 12;

#[derive(Debug, PartialEq, Eq)]
pub struct Series {
    pub labels: Labels,
    /// For a window that is full. These depend on the target alone.
    pub overflow: Labels,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// No two have the same labels. There may be none, while a name could yet change that.
    To(Rc<[Series]>),
    /// The same, but names are expected, for which the sample had better wait.
    Early(Rc<[Series]>),
    /// It matches nothing, until it execs.
    Ignore,
    /// It was gone before it could be told whether it is a target.
    Unidentified,
}

struct Known {
    /// Also keeps the address, which is the key, from being used again.
    identity: Weak<Identity>,
    verdict: Verdict,
    first_seen: Instant,
    ask_again: Option<Instant>,
}

pub struct Router {
    targets: Vec<Target>,
    lost: Labels,
    pub pins: Pins,
    node: Node,
    known: HashMap<*const Identity, Known>,
}

impl Router {
    pub fn new(targets: Vec<Target>, common: Labels, pins: Pins, host_root: PathBuf) -> Self {
        let mut lost = match targets.as_slice() {
            [only] => only.labels.clone(),
            _ => common,
        };
        lost.offer(SERVICE_LABEL, LOST_SERVICE);
        Self {
            targets,
            lost,
            pins,
            node: Node::new(host_root),
            known: HashMap::default(),
        }
    }

    /// The series of the samples that never arrived, and whose process is therefore not known.
    pub fn lost(&self) -> &Labels {
        &self.lost
    }

    pub fn route(&mut self, sample: &Sample, now: Instant) -> Verdict {
        let Some(identity) = &sample.identity else {
            return self.judge(sample, &Place::default(), Duration::ZERO).0;
        };
        let first_seen = match self.known.get(&Arc::as_ptr(identity)) {
            Some(known) if known.ask_again.is_none_or(|then| now < then) => {
                return known.verdict.clone();
            }
            Some(known) => known.first_seen,
            None => now,
        };
        let place = self.node.place(identity);
        let (verdict, is_final) = self.judge(sample, &place, now - first_seen);
        let known = Known {
            identity: Arc::downgrade(identity),
            verdict: verdict.clone(),
            first_seen,
            ask_again: (!is_final).then(|| now + ASK_EVERY),
        };
        self.known.insert(Arc::as_ptr(identity), known);
        verdict
    }

    /// Forgets the processes of which no sample can come any more.
    pub fn sweep(&mut self) {
        self.known
            .retain(|_, known| known.identity.strong_count() > 0);
    }

    /// Also says whether the verdict is final. `age` is the time since the first sample.
    fn judge(&self, sample: &Sample, place: &Place, age: Duration) -> (Verdict, bool) {
        let subject = Subject {
            pid: self.pins.holds(sample.tgid).then_some(sample.tgid),
            identity: sample.identity.as_deref(),
            place,
        };
        let mut all: Vec<Series> = Vec::new();
        for target in self.targets.iter().filter(|t| t.matches(&subject)) {
            let series = series(target, sample, place);
            if all.iter().all(|other| other.labels != series.labels) {
                all.push(series);
            }
        }
        let may_match = self.targets.iter().any(|t| t.may_match(&subject));
        let is_open = may_match && subject.awaits_names() && age < GIVE_UP_ON_NAMES;
        let verdict = match (is_open, all.is_empty()) {
            (true, _) if age < WAIT_FOR_NAMES => Verdict::Early(all.into()),
            (false, true) if subject.identity.is_some() => Verdict::Ignore,
            (false, true) if may_match => Verdict::Unidentified,
            _ => Verdict::To(all.into()),
        };
        (verdict, !is_open)
    }
}

fn series(target: &Target, sample: &Sample, place: &Place) -> Series {
    let (mut labels, mut overflow) = (target.labels.clone(), target.labels.clone());
    let task = sample.process_name.text();
    let program = sample.identity.as_ref().map_or(&task, |i| &i.program);
    let id = place.container_id.as_deref();
    let short_id = id.and_then(|id| id.get(..SHORT_ID_DIGITS));
    // The first that is valid stands, and so the user's before any of these.
    for (name, value) in [
        (SERVICE_LABEL, place.container.as_deref()),
        (SERVICE_LABEL, Some(program.as_str())),
        (SERVICE_LABEL, Some(OTHER_SERVICE)),
        ("container", place.container.as_deref().or(short_id)),
        ("namespace", place.namespace.as_deref()),
        ("pod", place.pod.as_deref()),
    ] {
        if let Some(value) = value {
            labels.offer(name, &value.replace(crate::error::is_unprintable, "?"));
        }
    }
    overflow.offer(SERVICE_LABEL, OTHER_SERVICE);
    Series { labels, overflow }
}
