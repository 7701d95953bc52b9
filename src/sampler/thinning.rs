//! Keeps the fallback's clocks out of step with a periodic workload.
//!
//! The kernel cannot change the period of a clock that a thread has inherited. So these clocks run
//! faster than was asked, by a ratio that no simple fraction comes near, and a random choice of
//! their ticks is dropped.

use crate::perf;

/// The continued fraction [1; 5, 1, 1, 1, ...]. Like the golden ratio, it spreads the ticks evenly
/// over any cycle that is a simple fraction or multiple of the period.
const SPEED_UP: f64 = 1.177_998_211_118_482;
/// How strongly a shortfall of one sample raises the chance that a tick is kept.
const FEEDBACK: f64 = 0.05;

#[derive(Debug)]
pub struct Thinning {
    tick_ns: u64,
    /// The part of the ticks that become samples.
    kept: f64,
    /// The samples that were due, less those that were kept.
    owed: f64,
    random: fastrand::Rng,
}

impl Thinning {
    pub fn new(period_ns: u64, random: fastrand::Rng) -> Self {
        let faster_ns = (period_ns as f64 / SPEED_UP) as u64;
        let faster_hz = 1_000_000_000u64.div_ceil(faster_ns.max(1)) as u32;
        // Above its limit the kernel would drop ticks without a word.
        let tick_ns = perf::check_frequency(faster_hz).map_or(period_ns, |()| faster_ns);
        Self {
            tick_ns,
            kept: tick_ns as f64 / period_ns as f64,
            owed: 0.0,
            random,
        }
    }

    pub fn tick_ns(&self) -> u64 {
        self.tick_ns
    }

    /// Whether the next tick becomes a sample.
    pub fn keeps(&mut self) -> bool {
        let keeps = self.random.f64() < self.kept + FEEDBACK * self.owed;
        self.owed += self.kept - f64::from(u8::from(keeps));
        keeps
    }

    /// How many samples this many ticks stand for.
    pub fn samples(&self, ticks: u64) -> u64 {
        (ticks as f64 * self.kept).round() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_of_one_period_gets_its_share_and_the_total_is_kept() {
        const PERIOD_NS: u64 = 10_000_000;
        for seed in 0..50 {
            let mut thinning = Thinning::new(PERIOD_NS, fastrand::Rng::with_seed(seed));
            let ticks = (0..2000 * PERIOD_NS).step_by(thinning.tick_ns() as usize);
            let samples = Vec::from_iter(ticks.filter(|_| thinning.keeps()));
            let early = samples
                .iter()
                .filter(|&t| t % PERIOD_NS < PERIOD_NS * 3 / 10);
            assert!(samples.len().abs_diff(2000) <= 6, "{}", samples.len());
            assert!(early.count().abs_diff(600) < 40);
        }
    }
}
