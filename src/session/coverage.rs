//! Notices the changes to a machine after which the kernel takes fewer samples, without a word.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Notice;
use crate::error::remedy;
use crate::perf;
use crate::sampler::Options;

/// Clones share their findings.
#[derive(Clone, Debug)]
pub struct Coverage(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    /// At the last look. A CPU loses its events when it goes offline, and a new one has none.
    online: BTreeSet<u32>,
    /// `None` once the kernel's limit has been found below it.
    highest_hz: Option<u32>,
    notices: Vec<Notice>,
}

impl Coverage {
    /// To be called before the events are opened.
    pub fn new(options: &Options) -> Self {
        let rates = options.probes.iter().map(|p| p.trigger.frequency_hz());
        Self(Arc::new(Mutex::new(State {
            online: perf::online_cpus(),
            highest_hz: rates.flatten().max(),
            notices: Vec::new(),
        })))
    }

    pub fn check(&self) {
        let mut state = self.lock();
        let online = perf::online_cpus();
        // An empty list is a failure to read it.
        if !online.is_empty() {
            let before = std::mem::replace(&mut state.online, online.clone());
            let new = Vec::from_iter(online.difference(&before).map(u32::to_string));
            if !new.is_empty() && !before.is_empty() {
                state.notices.push(Notice {
                    what: format!("CPU {} came online, and is not sampled", new.join(", ")),
                    remedy: "start ebprof again: it samples the CPUs that are online at its start"
                        .into(),
                });
            }
        }
        // The kernel lowers its limit by itself when samples take too long.
        if let Some(Err(error)) = state.highest_hz.map(perf::check_frequency) {
            state.highest_hz = None;
            state.notices.push(Notice {
                what: format!(
                    "the kernel's limit fell while recording, so samples may be missing: {error}"
                ),
                remedy: remedy(&error).unwrap_or_default().into(),
            });
        }
    }

    /// What has been found since the last call.
    pub fn take_notices(&self) -> Vec<Notice> {
        self.check();
        std::mem::take(&mut self.lock().notices)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
