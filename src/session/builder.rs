//! Makes a profile from deliveries. Each sample ends up in one stack, or is counted as dropped.

use super::frames::{Frames, root_first};
use super::tally::{Flaw, Tally};
use super::{Backlog, Notice, Recording, Side, View};
use crate::profile::{self, FrameId, FrameKind, Meta, Profile, SampleType};
use crate::sampler::{Delivery, Sample};
use crate::symbolize;

#[derive(Debug)]
pub struct Builder {
    view: View,
    frames: Frames,
    profile: Profile,
    tally: Tally,
    /// The stack in hand, and what is wrong with it.
    stack: Vec<FrameId>,
    flaws: Vec<Flaw>,
}

impl Builder {
    pub fn new(view: View) -> Self {
        let options = symbolize::Options {
            inline: view.inline,
            lines: view.lines,
            mangled: false,
            sources: view.sources.clone(),
        };
        let frames = Frames::new(options, view.jvm_attach);
        Self::empty(view, frames)
    }

    /// For deliveries of this type.
    pub fn of_type(mut self, sample_type: SampleType) -> Self {
        self.profile.meta.sample_type = sample_type;
        self
    }

    /// Says that the fallback took the samples, which changes some remedies.
    pub fn note_fallback(&mut self) {
        self.tally.stats.sampler = "perf";
    }

    /// An empty builder that shares this one's symbols.
    pub fn sibling(&self) -> Self {
        Self::empty(self.view.clone(), self.frames.sibling())
            .of_type(self.profile.meta.sample_type.clone())
    }

    /// What deliveries pass through on their way to this builder or a sibling.
    pub fn backlog<T>(&self) -> Backlog<T> {
        Backlog::new(&self.frames)
    }

    fn empty(view: View, frames: Frames) -> Self {
        Self {
            view,
            frames,
            profile: Profile::new(Meta::default()),
            tally: Tally::default(),
            stack: Vec::new(),
            flaws: Vec::new(),
        }
    }

    pub fn add(&mut self, delivery: &Delivery) {
        self.stack.clear();
        self.flaws.clear();
        let (weight, route) = match *delivery {
            Delivery::Lost { weight, loss, .. } => {
                self.push(profile::LOST);
                self.flaws.push(Flaw::Lost(loss));
                (weight, None)
            }
            Delivery::Samples {
                ref sample, weight, ..
            } if self.view.drop_empty && sample.user.is_empty() && sample.kernel.is_empty() => {
                return self.tally.drop_samples(weight);
            }
            Delivery::Samples {
                ref sample,
                weight,
                route,
            } => {
                self.push_task(sample);
                self.push_user(sample);
                self.push_kernel(sample);
                (weight, Some(route))
            }
        };
        // The stack of a wait comes ahead of its time, which may never count.
        if weight > 0 {
            self.profile.add(&self.stack, weight);
            self.tally.add(weight, route, &mut self.flaws);
        }
    }

    /// What was wrong with the delivery that was added last.
    pub fn last_flaws(&self) -> &[Flaw] {
        &self.flaws
    }

    /// The runtimes' advice that neither this nor a sibling has returned before.
    pub fn take_advice(&self) -> Vec<Notice> {
        self.frames.take_advice()
    }

    pub fn finish(mut self, meta: Meta) -> Recording {
        self.profile.meta = meta;
        let mut notices = self.tally.notices(
            &self.frames.files_without_symbols(&self.profile),
            &self.profile.meta.sample_type,
        );
        let debuginfod = self.view.sources.debuginfod;
        notices.extend(debuginfod.and_then(|d| d.trouble()).map(|what| Notice {
            what,
            remedy: "check the server, or raise --debuginfod-timeout or DEBUGINFOD_MAXSIZE".into(),
        }));
        Recording {
            profile: self.profile,
            notices,
            stats: self.tally.stats,
            failure: None,
        }
    }

    fn push(&mut self, name: &str) {
        self.stack
            .push(self.profile.named_frame(name, FrameKind::User));
    }

    fn push_task(&mut self, sample: &Sample) {
        let process = sample.process_name.text();
        match self.view.show_pid {
            true => self.push(&format!("{process}-{}", sample.tgid)),
            false => self.push(&process),
        }
        if self.view.threads {
            self.push(&sample.thread_name.text());
        }
    }

    fn push_user(&mut self, sample: &Sample) {
        if self.view.side == Side::Kernel && sample.has_user_stack {
            return self.push(profile::USER_SIDE);
        }
        let glosses = self.frames.gloss(sample);
        let (user, cut) = glosses.kept(&sample.user, sample.cut);
        if let Some(cut) = cut {
            self.push(profile::TRUNCATED);
            self.flaws.push(Flaw::Cut(cut));
        }
        let native = root_first(user).map(|(depth, address)| (address, glosses.at(depth)));
        for (address, gloss) in [(0, Some(glosses.above_root()))].into_iter().chain(native) {
            let mappings = &sample.space.mappings;
            let naming =
                self.frames
                    .user(mappings, address, gloss, &mut self.profile, &mut self.stack);
            self.flaws.extend(naming.unnamed.map(Flaw::Unnamed));
        }
    }

    fn push_kernel(&mut self, sample: &Sample) {
        if self.view.side == Side::User && sample.in_kernel {
            return self.push(profile::KERNEL_SIDE);
        }
        if sample.kernel_cut {
            self.push(profile::TRUNCATED);
            self.flaws.push(Flaw::KernelCut);
        }
        for (_, address) in root_first(&sample.kernel) {
            let naming = self
                .frames
                .kernel(address, &mut self.profile, &mut self.stack);
            self.flaws.extend(naming.unnamed.map(Flaw::Unnamed));
            if self.profile.meta.sample_type.is_off_cpu() && self.is_at_scheduler() {
                break;
            }
        }
    }

    /// What the scheduler has called in a wait's stack is the tracepoint and our own program.
    fn is_at_scheduler(&self) -> bool {
        let leaf = self.stack.last().map(|&id| self.profile.frame(id).name);
        leaf.is_some_and(|name| self.profile.string(name).split('.').next() == Some("__schedule"))
    }
}
