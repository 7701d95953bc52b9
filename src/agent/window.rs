//! The profiles of one interval. Each has its own frames, and all share the symbols.

use foldhash::HashMap;

use super::routing::Routing;
use crate::profile::{Meta, Profile};
use crate::pyroscope::Labels;
use crate::sampler::{Delivery, Route};
use crate::session::{Builder, Flaw, Notice, Stats, Tally};

/// Anyone can name a program, and each series costs memory here and a request to the server.
pub const MAX_SERIES: usize = 1024;
/// A window ends early once its new stacks have had this many addresses.
const MAX_ADDRESSES: usize = 1 << 20;

pub struct Windows {
    /// Stays empty, and keeps the symbols from one window to the next.
    pattern: Builder,
    open: HashMap<Labels, Builder>,
    /// Counts a sample once, however many series it is in.
    tally: Tally,
    addresses: usize,
    overflowed: u64,
}

pub struct Closed<P> {
    pub profiles: P,
    pub stats: Stats,
    /// What no earlier window has said.
    pub advice: Vec<Notice>,
    /// The samples that are not under their own labels, for lack of room.
    pub overflowed: u64,
}

impl Windows {
    pub fn new(pattern: Builder) -> Self {
        Self {
            pattern,
            open: HashMap::default(),
            tally: Tally::default(),
            addresses: 0,
            overflowed: 0,
        }
    }

    pub fn add(&mut self, routing: &Routing, delivery: &Delivery) {
        let mut used: Vec<&Labels> = Vec::new();
        let (mut flaws, mut overflowed) = (Vec::new(), false);
        for series in routing.series.iter() {
            let fits = self.open.len() < MAX_SERIES || self.open.contains_key(&series.labels);
            let labels = if fits {
                &series.labels
            } else {
                &series.overflow
            };
            overflowed |= *labels != series.labels;
            if !used.contains(&labels) {
                used.push(labels);
                flaws = self.build(labels, delivery);
            }
        }
        if let Delivery::Samples {
            sample,
            weight,
            route,
        } = delivery
            && !used.is_empty()
        {
            if !routing.is_repeat {
                self.tally.add(*weight, Some(*route), &mut flaws);
            }
            self.overflowed += weight * u64::from(overflowed);
            if *route != Route::Counted {
                self.addresses += used.len() * (sample.user.len() + sample.kernel.len());
            }
        }
    }

    /// `delivery` is a loss of `weight` samples.
    pub fn add_lost(&mut self, labels: &Labels, delivery: &Delivery, weight: u64) {
        let mut flaws = self.build(labels, delivery);
        self.tally.add(weight, None, &mut flaws);
    }

    pub fn is_full(&self) -> bool {
        self.addresses >= MAX_ADDRESSES
    }

    /// Ends the window, and opens the next.
    pub fn close(&mut self, meta: Meta) -> Closed<impl Iterator<Item = (Labels, Profile)> + use<>> {
        self.addresses = 0;
        let builders = std::mem::take(&mut self.open).into_iter();
        Closed {
            profiles: builders
                .map(move |(labels, builder)| (labels, builder.finish(meta.clone()).profile)),
            advice: self.pattern.take_advice(),
            stats: std::mem::take(&mut self.tally).stats,
            overflowed: std::mem::take(&mut self.overflowed),
        }
    }

    fn build(&mut self, labels: &Labels, delivery: &Delivery) -> Vec<Flaw> {
        let builder = match self.open.get_mut(labels) {
            Some(builder) => builder,
            None => self
                .open
                .entry(labels.clone())
                .or_insert(self.pattern.sibling()),
        };
        builder.add(delivery);
        builder.last_flaws().to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::routing::Series;
    use crate::pyroscope::SERVICE_LABEL;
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
            targets: Vec::new(),
        }
    }

    fn to(series: &[Series]) -> Routing {
        Routing {
            series: series.into(),
            is_repeat: false,
        }
    }

    #[test]
    fn series_are_bounded_and_no_sample_is_lost_or_doubled_for_it() {
        let mut windows = Windows::new(Builder::new(View::default()));
        let delivery = Delivery::Samples {
            sample: Default::default(),
            weight: 3,
            route: Route::Counted,
        };
        for i in 0..MAX_SERIES {
            windows.add(
                &to(&[series(&format!("a{i}")), series(&format!("b{i}"))]),
                &delivery,
            );
        }
        windows.add(&to(&[]), &delivery);
        let closed = windows.close(Meta::default());
        let late = 3 * MAX_SERIES as u64 / 2;
        assert_eq!((closed.stats.samples, closed.overflowed), (2 * late, late));
        let totals: HashMap<_, _> = closed.profiles.map(|(l, p)| (l, p.total())).collect();
        assert_eq!(totals.len(), MAX_SERIES + 1);
        assert_eq!(totals[&series("a0").labels], 3);
        assert_eq!(totals[&series("a0").overflow], late);
        assert_eq!(windows.close(Meta::default()).profiles.count(), 0);
    }
}
