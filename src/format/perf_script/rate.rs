//! Finds the sampling rate from the samples' times, for text that has neither `--header` nor a
//! clock's periods. While a thread runs, its samples are one period apart.

use foldhash::HashMap;

const MAX_GAPS: usize = 4096;
const MIN_GAPS: usize = 10;
/// How far from the median a gap may be, and still count as one period.
const TOLERANCE: f64 = 0.1;

#[derive(Default)]
pub struct RateEstimate {
    /// The time of each task's last sample.
    last: HashMap<String, f64>,
    gaps: Vec<f64>,
}

impl RateEstimate {
    pub fn add_sample(&mut self, task: &str, seconds: f64) {
        if self.gaps.len() < MAX_GAPS
            && self.last.len() < MAX_GAPS
            && let Some(before) = self.last.insert(task.to_owned(), seconds)
        {
            self.gaps.push(seconds - before);
        }
    }

    /// Returns the rate, or `None` unless most gaps between samples agree.
    pub fn hz(&mut self) -> Option<u32> {
        self.gaps.sort_unstable_by(f64::total_cmp);
        let median = *self.gaps.get(self.gaps.len() / 2)?;
        let is_period = |gap: &&f64| (*gap / median - 1.0).abs() <= TOLERANCE;
        let periods: Vec<f64> = self.gaps.iter().filter(is_period).copied().collect();
        let hz = (periods.len() as f64 / periods.iter().sum::<f64>()).round();
        let is_steady = periods.len() >= MIN_GAPS && 2 * periods.len() > self.gaps.len();
        (is_steady && (1.0..=1e6).contains(&hz)).then_some(hz as u32)
    }
}
