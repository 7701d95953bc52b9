//! HotSpot writes a perf map only when it is asked, and then of the code that it has at that moment.
//!
//! So a sample with an unknown address waits for a map that was asked for after it was taken. The
//! asking is done by a thread, one request at a time and with a rest between two.

mod attach;
mod flags;

use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use super::FrameOverrides;
use super::process_tmp::ProcessTmp;
use crate::elf::Binary;
use crate::perf::now_ns;
use crate::process::{Backing, Mappings};
use attach::Failure;
use flags::{Flags, Library};

const SECOND_NS: u64 = 1_000_000_000;
/// A JVM's compilers wait while it writes the map. It rests this many times as long as that took,
const REST_FACTOR: u64 = 50;
/// and for a time in this range.
const REST_NS: Range<u64> = SECOND_NS / 4..30 * SECOND_NS;
/// When a profile is due, this part of the rest will do.
const URGENT_DIVISOR: u64 = 10;
/// A JVM reuses addresses, so even known ones are trusted only this long beyond the rest.
const TRUST_NS: u64 = 5 * SECOND_NS;
/// A JVM that cannot take a signal after this long never will.
const MAX_START_NS: u64 = 10 * SECOND_NS;
const RETRY_NS: u64 = 60 * SECOND_NS;
/// A launcher is a `main` that calls one function, so it has few dynamic symbols.
const MAX_LAUNCHER_STRING_BYTES: usize = 64 << 10;

pub struct Jvm {
    pub keeps_frame_pointers: bool,
    tmp: Option<Arc<ProcessTmp>>,
    flags: Flags,
    found_ns: u64,
    /// Why the last request failed, or none is made.
    failure: Option<Failure>,
    request: Option<Request>,
    /// When the last request that was answered was made.
    asked_ns: u64,
    /// When the last request ended, and how long to rest from then.
    ended_ns: u64,
    rest_ns: u64,
    /// Whether it is still wanted. A request holds the lock while its trigger file exists.
    is_wanted: Arc<Mutex<bool>>,
}

struct Request {
    asked_ns: u64,
    /// Gives the time that writing the map took.
    thread: JoinHandle<Result<Duration, Failure>>,
}

impl Jvm {
    /// `None` if the process is no HotSpot JVM. It must have run generated code, as its flags are
    /// settled only by then.
    pub fn find(
        mappings: &Mappings,
        tmp: Option<&Arc<ProcessTmp>>,
        may_attach: bool,
    ) -> Option<Self> {
        let library = mappings
            .as_slice()
            .iter()
            .find_map(|mapping| match &mapping.backing {
                Backing::File(binary) if binary.path().ends_with("libjvm.so") => {
                    Library::new(binary, mapping)
                }
                _ => None,
            })?;
        let mut flags = tmp
            .map(|tmp| Flags::read(tmp.tgid, &library))
            .unwrap_or_default();
        flags.is_embedded = !(mappings.as_slice().iter())
            .any(|mapping| matches!(&mapping.backing, Backing::File(file) if is_launcher(file)));
        Some(Self {
            keeps_frame_pointers: flags.preserve_frame_pointer,
            failure: match tmp {
                _ if !may_attach => Some(Failure::TurnedOff),
                None => Some(Failure::Gone),
                _ if flags.disable_attach_mechanism => Some(Failure::Disabled),
                _ if flags.is_too_old => Some(Failure::TooOld),
                _ => None,
            },
            tmp: tmp.cloned(),
            flags,
            found_ns: now_ns(),
            request: None,
            asked_ns: 0,
            ended_ns: 0,
            rest_ns: 0,
            is_wanted: Arc::new(Mutex::new(true)),
        })
    }

    /// Whether the map's file is the JVM's to write at our request, and not to be read otherwise.
    pub fn is_answering(&self) -> bool {
        self.request.is_some() || self.failure.is_none()
    }

    /// If a new map has been written: from the request before to its own.
    pub fn take_answer(&mut self) -> Option<Range<u64>> {
        let request = self
            .request
            .take_if(|request| request.thread.is_finished())?;
        let outcome = request.thread.join().unwrap_or(Err(Failure::Silent));
        self.ended_ns = now_ns();
        let outcome = match outcome {
            Err(Failure::Starting) if self.ended_ns > self.found_ns + MAX_START_NS => {
                Err(Failure::Deaf)
            }
            other => other,
        };
        self.rest_ns = match outcome {
            Ok(took) => (took.as_nanos() as u64 * REST_FACTOR).clamp(REST_NS.start, REST_NS.end),
            Err(Failure::Starting) => REST_NS.start,
            Err(_) => RETRY_NS,
        };
        self.failure = outcome.err();
        outcome.ok()?;
        Some(std::mem::replace(&mut self.asked_ns, request.asked_ns)..request.asked_ns)
    }

    /// Whether a sample of `time_ns` has nothing to wait for. Asks for a map if one is due.
    pub fn is_ready(&mut self, time_ns: u64, has_unknown: bool, is_urgent: bool) -> bool {
        let trust_ns = if has_unknown {
            0
        } else {
            TRUST_NS + self.rest_ns
        };
        let is_fresh = self.asked_ns > 0 && time_ns <= self.asked_ns + trust_ns;
        if is_fresh || self.failure.is_some_and(Failure::is_final) {
            return true;
        }
        let is_sound = matches!(self.failure, None | Some(Failure::Starting));
        let rest_ns = self.rest_ns
            / if is_urgent && is_sound {
                URGENT_DIVISOR
            } else {
                1
            };
        if self.request.is_none() && now_ns() >= self.ended_ns + rest_ns {
            self.ask();
        }
        !is_sound
    }

    fn ask(&mut self) {
        let (tmp, flags, is_wanted) = (self.tmp.clone(), self.flags, self.is_wanted.clone());
        let ask = move || attach::write_map(&*tmp.ok_or(Failure::Gone)?, flags, &is_wanted);
        let asked_ns = now_ns();
        match thread::Builder::new().name("ebprof-jvm".into()).spawn(ask) {
            Ok(thread) => self.request = Some(Request { asked_ns, thread }),
            Err(_) => {
                (self.failure, self.ended_ns, self.rest_ns) =
                    (Some(Failure::Silent), asked_ns, RETRY_NS)
            }
        }
    }

    /// Says why some code has no name.
    pub fn explain(&self, out: &mut FrameOverrides) {
        let is_late = self.request.is_some().then_some(Failure::Silent);
        if let Some((why, remedy)) = self.failure.or(is_late).map(Failure::explain) {
            out.advise(
                format!("some Java methods have no name: {why}"),
                remedy.into(),
            );
        }
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        *self.is_wanted.lock() = false;
    }
}

/// Whether it is `java` or another of the JDK's tools. That their library, libjli.so, is loaded
/// proves nothing: `-javaagent` loads it into any program.
fn is_launcher(binary: &Binary) -> bool {
    let mentions = binary.lazy_section(".dynstr").is_some_and(|mut section| {
        let strings = section.prefix(MAX_LAUNCHER_STRING_BYTES);
        let mut names = strings.split(|&byte| byte == 0);
        strings.len() < MAX_LAUNCHER_STRING_BYTES && names.any(|name| name == b"JLI_Launch")
    });
    mentions && binary.export("JLI_Launch").is_none()
}

/// `int java.util.HashMap.size()` becomes `java.util.HashMap.size`. `None` for a stub's name.
pub fn tidy(raw: &str) -> Option<String> {
    let (head, _) = raw.split_once('(')?;
    let (_, method) = head
        .split_once(' ')
        .filter(|(_, method)| method.contains('.'))?;
    // A hidden class has its address in its name, and before Java 21 a lambda has a serial number.
    let Some((class, rest)) = method.split_once("/0x") else {
        return Some(method.into());
    };
    let lambda = class
        .find("$$Lambda$")
        .map(|at| &class[..at + "$$Lambda".len()]);
    let rest = rest.trim_start_matches(|c: char| c.is_ascii_hexdigit());
    Some(format!("{}{rest}", lambda.unwrap_or(class)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_types_and_addresses() {
        for (raw, tidied) in [
            (
                "java.lang.Object java.util.HashMap.get(java.lang.Object)",
                Some("java.util.HashMap.get"),
            ),
            (
                "void A$$Lambda$1/0x00007f9714000a08.run()",
                Some("A$$Lambda.run"),
            ),
            (
                "void A$$Lambda/0x000000003c040210.run()",
                Some("A$$Lambda.run"),
            ),
            ("int[] A.lambda$main$0(int, long)", Some("A.lambda$main$0")),
            ("StubRoutines (1)", None),
            ("Interpreter", None),
        ] {
            assert_eq!(tidy(raw).as_deref(), tidied);
        }
    }
}
