//! What is known of one process's generated code, and when it is read again.

use std::fs::Metadata;
use std::sync::Arc;

use super::dump::Dump;
use super::perf_map::{PerfMap, Times};
use super::table::CodeTable;
use crate::perf::now_ns;
use crate::process::{AddressSpace, Backing, Mappings};
use crate::profile::FrameKind;
use crate::runtime::java::{self, Jvm};
use crate::runtime::node::V8Names;
use crate::runtime::process_tmp::{ProcessTmp, Refusal};
use crate::runtime::{Frame, FrameOverrides, Subject};
use crate::unwind::Cut;

/// A delivery's samples were taken about this long before it, on average.
const SAMPLE_AGE_NS: u64 = 80_000_000;

pub struct Process {
    pub space: AddressSpace,
    /// As of the last sweep.
    pub had_ended: bool,
    tmp: Option<Arc<ProcessTmp>>,
    table: CodeTable,
    /// Whether its names were dropped for good, to make room.
    is_evicted: bool,
    map: PerfMap,
    refusal: Option<Refusal>,
    dump: Option<Dump>,
    jvm: Option<Jvm>,
    node: V8Names,
    /// When the last read began, and when the next may.
    read_ns: u64,
    next_read_ns: u64,
}

impl Process {
    pub fn new(subject: &Subject<'_>, time_ns: u64) -> Self {
        Self {
            space: subject.space.without_mappings(),
            had_ended: false,
            tmp: ProcessTmp::find(subject.tgid, time_ns).map(Arc::new),
            table: CodeTable::default(),
            is_evicted: false,
            map: PerfMap::default(),
            refusal: None,
            dump: None,
            jvm: None,
            node: V8Names::default(),
            read_ns: 0,
            next_read_ns: 0,
        }
    }

    /// Whether `space` is this process's. The agent's two samplers each know it by another life,
    /// and so does one sampler after it has lost records.
    pub fn continues_in(&mut self, space: &AddressSpace) -> bool {
        if self.space.is_same_life(space) {
            return true;
        }
        let is_same = self.space.is_same_exec(space)
            && self.tmp.as_ref().is_some_and(|tmp| !tmp.is_pid_reused());
        if is_same && !space.has_ended() {
            self.space = space.without_mappings();
        }
        is_same
    }

    pub fn len_bytes(&self) -> usize {
        self.table.len_bytes()
    }

    pub fn evict(&mut self) {
        (self.table, self.is_evicted) = (CodeTable::default(), true);
    }

    /// Leaves its files alone for this long, from the start of the last read.
    pub fn rest(&mut self, duration_ns: u64) {
        self.next_read_ns = self.next_read_ns.max(self.read_ns + duration_ns);
    }

    pub fn is_resting(&self) -> bool {
        now_ns() < self.next_read_ns
    }

    /// Reads what has been written up to `time_ns`. Gives the nanoseconds that it took.
    pub fn update(&mut self, mappings: &Mappings, time_ns: u64, jvm_attach: bool) -> u64 {
        self.had_ended = false;
        if self.is_evicted {
            return 0;
        }
        if let Some(jvm) = self.jvm.as_mut().filter(|_| self.dump.is_none()) {
            let (answer, is_answering) = (jvm.take_answer(), jvm.is_answering());
            if let Some(span) = answer {
                self.map.rewind();
                // Code that is in neither map came and went unseen, so the new names are the likelier.
                self.read_map(|_| Times {
                    new_since_ns: span.start,
                    old_until_ns: span.end,
                });
            }
            if is_answering {
                return 0;
            }
        }
        let began_ns = now_ns();
        if self.read_ns >= time_ns || began_ns < self.next_read_ns {
            return 0;
        }
        if self.jvm.is_none() {
            self.jvm = Jvm::find(mappings, self.tmp.as_ref(), jvm_attach);
        }
        if self.dump.is_none() {
            self.dump = self.find_dump(mappings);
        }
        let last_ns = std::mem::replace(&mut self.read_ns, began_ns);
        match &mut self.dump {
            Some(dump) => drop(dump.read(&mut self.table, last_ns)),
            None => self.read_map(|metadata| times_of_lines(metadata, last_ns)),
        }
        now_ns() - began_ns
    }

    pub fn is_ready(&mut self, subject: &Subject<'_>, time_ns: u64, is_urgent: bool) -> bool {
        if self.is_evicted {
            return true;
        }
        let Some(jvm) = self.jvm.as_mut().filter(|_| self.dump.is_none()) else {
            return self.read_ns >= time_ns;
        };
        let most = if jvm.keeps_frame_pointers {
            usize::MAX
        } else {
            1
        };
        let is_known = |(_, address)| self.table.name(address, u64::MAX).is_some();
        let has_unknown = !generated(subject).take(most).all(is_known);
        jvm.is_ready(time_ns, has_unknown, is_urgent)
    }

    pub fn override_frames(
        &mut self,
        subject: &Subject<'_>,
        time_ns: u64,
        out: &mut FrameOverrides,
    ) {
        let time_ns = time_ns.saturating_sub(SAMPLE_AGE_NS);
        let mut has_unnamed = false;
        for (depth, address) in generated(subject) {
            match self.table.name(address, time_ns) {
                Some(raw) => {
                    let tidied = match self.jvm {
                        Some(_) => java::tidy(raw),
                        None => self.node.tidy(raw),
                    };
                    let name = tidied.map_or_else(|| raw.clone(), Arc::from);
                    out.replace(depth, [Frame::named(name, FrameKind::Jit)]);
                }
                None => has_unnamed = true,
            }
            // rbp is then an ordinary register, and what it leads to is a caller only by chance.
            if self
                .jvm
                .as_ref()
                .is_some_and(|jvm| !jvm.keeps_frame_pointers)
            {
                out.truncate(depth + 1, Cut::NoFramePointer);
                out.advise(
                    "a Java process keeps no frame pointers".into(),
                    "start it with `java -XX:+PreserveFramePointer`".into(),
                );
                break;
            }
        }
        let lacks_map = self.table.is_empty() && self.refusal == Some(Refusal::Absent);
        let name = |address| self.table.name(address, time_ns).map(|name| &**name);
        self.node.override_frames(subject, lacks_map, name, out);
        if has_unnamed {
            self.explain(out);
        }
    }

    fn explain(&self, out: &mut FrameOverrides) {
        if let Some(jvm) = &self.jvm {
            jvm.explain(out);
        }
        let Some(tmp) = &self.tmp else {
            return out.advise(
                "a process with generated code was gone or out of reach before its map was opened"
                    .into(),
                "let it run for longer, and run ebprof as root".into(),
            );
        };
        let own = "remove it, and have the process write its own";
        let (why, remedy) = match self.refusal {
            _ if self.is_evicted || self.table.is_full() => (
                "has more names than ebprof keeps",
                "restart the process, or have it list only functions",
            ),
            None | Some(Refusal::Absent) => return,
            Some(Refusal::Irregular) => ("is ignored: it is a link, or no regular file", own),
            Some(Refusal::Foreign) => ("is ignored: the process's owner does not own it", own),
            Some(Refusal::Stale) => ("is ignored: it is older than the process", own),
            Some(Refusal::Unreadable) => ("cannot be read", "run as root"),
        };
        let (name, tgid) = (tmp.map_name(), tmp.tgid);
        out.advise(
            format!("/tmp/{name} of process {tgid} {why}"),
            remedy.into(),
        );
    }

    fn read_map(&mut self, times: impl Fn(&Metadata) -> Times) {
        if let Some(tmp) = &self.tmp {
            // Once the process is gone, a file of that name can be another's.
            // Every space ends when sampling stops.
            if self.table.is_empty() || !self.space.has_ended() || tmp.has_pid() {
                self.refusal = tmp.open_map().map(|file| self.map.adopt(file)).err();
            }
        }
        self.map.read(&mut self.table, times);
    }

    /// A runtime maps its file as executable, to tell profilers of it.
    fn find_dump(&self, mappings: &Mappings) -> Option<Dump> {
        mappings.as_slice().iter().find_map(|mapping| {
            let Backing::File(binary) = &mapping.backing else {
                return None;
            };
            let name = binary.path().file_name()?.to_str()?;
            name.strip_prefix("jit-")?.strip_suffix(".dump")?;
            let file = binary.reopen()?;
            let (metadata, tmp) = (file.metadata().ok()?, self.tmp.as_ref());
            let dump = Dump::new(file, tmp.map(|tmp| tmp.inner_pid));
            dump.filter(|_| tmp.is_none_or(|tmp| tmp.owns(&metadata)))
        })
    }
}

/// The depths and addresses of the frames in code that was generated at run time.
fn generated<'a>(subject: &Subject<'a>) -> impl Iterator<Item = (usize, u64)> + use<'a> {
    let mappings = &subject.space.mappings;
    subject
        .calls()
        .filter(|&(_, address)| mappings.is_generated(address))
}

/// Lines have no time. The last was written when the file says, and all after the read before.
fn times_of_lines(metadata: &Metadata, last_read_ns: u64) -> Times {
    let age = metadata
        .modified()
        .ok()
        .and_then(|time| time.elapsed().ok());
    let written_ns = now_ns().saturating_sub(age.unwrap_or_default().as_nanos() as u64);
    let time_ns = match last_read_ns {
        0 => 0,
        _ => written_ns
            .saturating_sub(SAMPLE_AGE_NS / 4)
            .max(last_read_ns),
    };
    Times {
        new_since_ns: time_ns,
        old_until_ns: time_ns,
    }
}
