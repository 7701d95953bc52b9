//! Finds the growth of resident memory that BPF did not see, as when khugepaged fills a huge page.
//!
//! Each process has a ceiling: the size that it was last seen to have, plus what BPF has counted
//! since. The size is read before a harvest to test it, and after the harvest to lower it. So a fault
//! during the harvest is never taken for growth without one.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Delivery, Facts, Interval, Marker, Route, Sample, TaskName};
use crate::process;

/// The kernel's count of pages lags by a batch on each CPU.
const MIN_SLACK_BYTES: u64 = 2 << 20;
const MIN_BATCH_PAGES: u64 = 32;

#[derive(Debug)]
struct Watched {
    /// What its growth is delivered as.
    sample: Arc<Sample>,
    /// `None` until the size has been read.
    ceiling_bytes: Option<u64>,
    before_bytes: u64,
}

#[derive(Debug)]
pub struct Growth {
    probe: usize,
    slack_bytes: u64,
    processes: HashMap<u32, Watched>,
    checked_ns: u64,
}

impl Growth {
    /// The processes in `tgids` are watched from now on, and any other from its first fault.
    pub fn new(probe: usize, tgids: &[u32]) -> Self {
        let cpus = crate::perf::online_cpus().len() as u64;
        let mut growth = Self {
            probe,
            slack_bytes: MIN_SLACK_BYTES
                .max(2 * cpus * MIN_BATCH_PAGES.max(2 * cpus) * procfs::page_size()),
            processes: HashMap::default(),
            checked_ns: crate::perf::now_ns(),
        };
        for (&tgid, stat) in tgids
            .iter()
            .filter_map(|tgid| Some((tgid, process::stat(*tgid)?)))
        {
            let mut name = TaskName::default();
            name.0
                .iter_mut()
                .zip(stat.comm.bytes())
                .for_each(|(to, byte)| *to = byte);
            growth
                .watch(&Sample {
                    tgid,
                    process_name: name,
                    ..Sample::default()
                })
                .ceiling_bytes = process::anonymous_bytes(tgid);
        }
        growth
    }

    /// Notes what BPF has counted.
    pub fn add(&mut self, deliveries: &[Delivery]) {
        for delivery in deliveries {
            match delivery {
                _ if delivery.probe() != self.probe => {}
                Delivery::Samples { sample, weight, .. } => {
                    let ceiling = &mut self.watch(sample).ceiling_bytes;
                    *ceiling = ceiling.map(|bytes| bytes + weight);
                }
                // It may be anybody's, and is in the profile already.
                Delivery::Lost { .. } => self.processes.clear(),
            }
        }
    }

    fn watch(&mut self, like: &Sample) -> &mut Watched {
        let sample = || {
            Arc::new(Sample {
                tgid: like.tgid,
                facts: Facts {
                    probe: self.probe,
                    ..Facts::default()
                },
                process_name: like.process_name,
                thread_name: like.process_name,
                marker: Some(Marker::NoFault),
                identity: like.identity.clone(),
                incarnation: like.incarnation,
                ..Sample::default()
            })
        };
        let new = || Watched {
            sample: sample(),
            ceiling_bytes: None,
            before_bytes: 0,
        };
        let watched = self.processes.entry(like.tgid).or_insert_with(new);
        if (watched.sample.process_name, watched.sample.incarnation)
            != (like.process_name, like.incarnation)
        {
            watched.sample = sample();
        }
        watched
    }

    pub fn before_harvest(&mut self) {
        for (&tgid, watched) in &mut self.processes {
            watched.before_bytes = process::anonymous_bytes(tgid).unwrap_or(0);
        }
    }

    /// The harvest's deliveries must have been added.
    pub fn after_harvest(&mut self, out: &mut Vec<Delivery>) {
        let interval = Interval::advance(&mut self.checked_ns);
        self.processes.retain(|&tgid, watched| {
            let after = process::anonymous_bytes(tgid);
            let mut ceiling = watched.ceiling_bytes.or(after).unwrap_or(u64::MAX);
            let weight = watched.before_bytes.saturating_sub(ceiling);
            if weight > self.slack_bytes {
                ceiling += weight;
                let (sample, route) = (watched.sample.clone(), Route::Sent);
                out.push(Delivery::Samples {
                    sample,
                    weight,
                    route,
                    interval,
                });
            }
            watched.ceiling_bytes = after.map(|after| after.min(ceiling));
            after.is_some()
        });
    }
}
