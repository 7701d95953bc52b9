//! The profiles of one interval, one for each series.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::routing::Routing;
use crate::export::{Labels, Resource};
use crate::profile::{LabelLimiter, Meta, Profile, StackIndex};
use crate::sampler::Route;
use crate::session::{Count, Flaw, FlawCounts, Lost, ProfileBuilder, ShownStack, Stats};

/// Anyone can name a program, and each series costs memory here and in the server.
pub const MAX_SERIES: usize = 2048;
/// A window ends early once its new stacks have had this many addresses.
const MAX_ADDRESSES: usize = 1 << 20;
/// A series that has had no labelled sample for this long may have new label values again.
const MAX_LIMITER_IDLE: Duration = Duration::from_hours(1);

/// A named stack. It outlives windows, and is interned once in each profile that counts it.
pub struct WindowedStack {
    shown: ShownStack,
    /// The window that `indices` refers to.
    window: u64,
    /// The stack's index in each profile that has it, by that profile's position.
    indices: Vec<(usize, StackIndex)>,
}

impl WindowedStack {
    pub fn new(shown: ShownStack) -> Self {
        Self {
            shown,
            window: 0,
            indices: Vec::new(),
        }
    }
}

#[derive(Default)]
pub struct Windows {
    /// The number of the open window.
    window: u64,
    /// The position in `profiles` of each series.
    positions: HashMap<Labels, usize>,
    profiles: Vec<(Resource, ProfileBuilder)>,
    /// Bounds the sample labels of each series over all windows, with the time of its last use.
    limiters: HashMap<Labels, (LabelLimiter, Instant)>,
    /// Counts a sample once, however many series it is in.
    counts: FlawCounts,
    addresses: usize,
    overflowed: u64,
}

pub struct Closed<P> {
    pub profiles: P,
    pub stats: Stats,
    /// The samples that are not under their own labels, for lack of room.
    pub overflowed: u64,
}

impl Windows {
    pub fn add(&mut self, routing: &Routing, stack: &mut WindowedStack, count: &Count) {
        if count.weight == 0 {
            return;
        }
        if std::mem::replace(&mut stack.window, self.window) != self.window {
            stack.indices.clear();
        }
        let (mut used, mut overflowed) = (Vec::new(), false);
        for series in routing.series.iter() {
            let fits =
                self.profiles.len() < MAX_SERIES || self.positions.contains_key(&series.labels);
            overflowed |= !fits && series.overflow != series.labels;
            let position = match fits {
                true => self.open(&series.labels, series.container_id.as_deref()),
                false => self.open(&series.overflow, None),
            };
            if used.contains(&position) {
                continue;
            }
            used.push(position);
            let (series, builder) = &mut self.profiles[position];
            let known = stack.indices.iter().find(|known| known.0 == position);
            let index = known.map(|known| known.1).unwrap_or_else(|| {
                let mut labels = Vec::new();
                if !count.sample.labels.is_empty() {
                    let now = Instant::now();
                    let known = self.limiters.entry(series.labels.clone());
                    let (limiter, used) = known.or_insert_with(|| (LabelLimiter::default(), now));
                    (labels, *used) = (limiter.admit(count.sample.labels.iter()), now);
                }
                let index = builder.intern_labelled(&stack.shown.locations, labels);
                stack.indices.push((position, index));
                if count.route != Route::Counted {
                    self.addresses += count.sample.user.len() + count.sample.kernel.len();
                }
                index
            });
            builder.profile.add_to(index, count.weight);
        }
        if !used.is_empty() && !routing.is_repeat {
            (self.counts).add(count.weight, Some(count.route), &stack.shown.flaws);
        }
        self.overflowed += count.weight * u64::from(overflowed);
    }

    pub fn add_lost(&mut self, labels: &Labels, lost: Lost) {
        let position = self.open(labels, None);
        self.profiles[position].1.add_lost(lost.weight);
        self.counts.add(lost.weight, None, &[Flaw::Lost(lost.loss)]);
    }

    pub fn is_full(&self) -> bool {
        self.addresses >= MAX_ADDRESSES
    }

    /// Ends the window, and opens the next.
    pub fn close(
        &mut self,
        meta: Meta,
    ) -> Closed<impl Iterator<Item = (Resource, Profile)> + use<>> {
        let mut limiters = std::mem::take(&mut self.limiters);
        let has_room = limiters.len() <= MAX_SERIES;
        limiters.retain(|series, (_, used)| {
            self.positions.contains_key(series) || (has_room && used.elapsed() < MAX_LIMITER_IDLE)
        });
        let next = Self {
            window: self.window + 1,
            limiters,
            ..Self::default()
        };
        let ended = std::mem::replace(self, next);
        let builders = ended.profiles.into_iter();
        Closed {
            profiles: builders.map(move |(whose, builder)| (whose, builder.finish(meta.clone()))),
            stats: ended.counts.stats,
            overflowed: ended.overflowed,
        }
    }

    /// Returns the position of the series' profile, which it starts if there is none.
    fn open(&mut self, labels: &Labels, container_id: Option<&str>) -> usize {
        if let Some(&position) = self.positions.get(labels) {
            let known = &mut self.profiles[position].0.container_id;
            known.take_if(|known| Some(&**known) != container_id);
            return position;
        }
        self.positions.insert(labels.clone(), self.profiles.len());
        let resource = Resource {
            labels: labels.clone(),
            container_id: container_id.map(str::to_owned),
        };
        self.profiles.push((resource, ProfileBuilder::default()));
        self.profiles.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::routing::Series;
    use crate::export::SERVICE_LABEL;
    use crate::profile::SampleType;
    use crate::session::View;

    fn series(service: &str) -> Series {
        let [labels, overflow] = [service, "other"].map(|name| {
            let mut labels = Labels::default();
            labels.insert(SERVICE_LABEL, name).unwrap();
            labels
        });
        Series {
            labels,
            overflow,
            container_id: None,
            targets: Vec::new(),
        }
    }

    fn to(series: &[Series]) -> Routing {
        Routing {
            series: series.into(),
            is_repeat: false,
        }
    }

    fn three_samples() -> (WindowedStack, Count) {
        let count = Count {
            sample: Default::default(),
            probe: 0,
            weight: 3,
            route: Route::Counted,
            time_ns: 0,
            interval: Default::default(),
        };
        let view = View::default();
        let shown = view.show(&count.sample, &SampleType::CPU, &mut view.stack_builder());
        (WindowedStack::new(shown.unwrap()), count)
    }

    #[test]
    fn a_stack_that_was_defined_in_one_window_is_counted_in_the_next() {
        let (mut windows, (mut stack, count)) = (Windows::default(), three_samples());
        for times in [2, 1, 3] {
            for _ in 0..times {
                windows.add(&to(&[series("a"), series("b")]), &mut stack, &count);
            }
            let profiles = windows.close(Meta::default()).profiles;
            let totals = Vec::from_iter(profiles.map(|(_, profile)| profile.total()));
            assert_eq!(totals, [3 * times; 2]);
        }
    }

    #[test]
    fn series_are_bounded_and_no_sample_is_lost_or_doubled_for_it() {
        let (mut windows, (mut stack, count)) = (Windows::default(), three_samples());
        for i in 0..MAX_SERIES {
            let routing = to(&[series(&format!("a{i}")), series(&format!("b{i}"))]);
            windows.add(&routing, &mut stack, &count);
        }
        windows.add(&to(&[]), &mut stack, &count);
        let closed = windows.close(Meta::default());
        let late = 3 * MAX_SERIES as u64 / 2;
        assert_eq!((closed.stats.samples, closed.overflowed), (2 * late, late));
        let totals: HashMap<_, _> = closed
            .profiles
            .map(|(r, p)| (r.labels, p.total()))
            .collect();
        assert_eq!(totals.len(), MAX_SERIES + 1);
        assert_eq!(totals[&series("a0").labels], 3);
        assert_eq!(totals[&series("a0").overflow], late);
        assert_eq!(windows.close(Meta::default()).profiles.count(), 0);
    }
}
