//! Writes the warnings about what a comparison could not detect and what it had to assume. No
//! warning quotes a function's name.

use super::Settings;
use super::blame::ChangeDetector;
use super::table::{BASE, NEW, Run, StackTable};
use crate::profile::{DEFAULT_FREQUENCY_HZ, Unit};

pub const PROPORTIONAL_RISE: &str = "some shares rose in step with most of the profile, perhaps only because \
    something else got faster; for a fixed workload, --absolute tells which";
pub const RENAMED: &str = "the sides have different root frames, which were taken for one program";

/// This many samples are over 11 days of CPU time at 99 Hz, but only 0.1 s if the counts are really
/// nanoseconds.
const IMPLAUSIBLE_SAMPLES: f64 = 1e8;

/// Returns the samples that each side needs for the function with the noisiest self value, rounded
/// up to two digits.
pub fn samples_needed(detector: &ChangeDetector, settings: &Settings) -> Option<u64> {
    if settings.threshold == 0.0 {
        return None;
    }
    let judged = detector.candidates.iter().filter(|c| !c.is_excluded);
    let values = judged
        .map(|candidate| candidate.own.means[BASE])
        .chain([0.0]);
    let needed = values
        .filter_map(|value| {
            detector
                .noise
                .samples_needed(&detector.scale, value, settings.threshold / 100.0)
        })
        .max_by(f64::total_cmp)?;
    let step = 10f64.powf(needed.log10().floor() - 1.0).max(1.0);
    Some(((needed / step).ceil() * step) as u64)
}

pub fn warnings(
    table: &StackTable,
    detector: &ChangeDetector,
    settings: &Settings,
    needed: Option<u64>,
) -> Vec<String> {
    let threshold = settings.threshold;
    let judged = detector.candidates.iter().filter(|c| !c.is_excluded);
    let widest = 100.0
        * judged
            .map(|c| detector.noise.margin(&c.own))
            .fold(0.0, f64::max);
    let any = |test: &dyn Fn(&Run) -> bool| table.runs.iter().any(test);
    let mut warnings = Vec::new();
    if let Some(needed) = needed {
        warnings.push(format!(
            "too few samples to be sure of seeing a change of {threshold}% of the profile: that \
             needs about {needed} a side, and noise now reaches {widest:.1}%; record for longer or \
             at a higher rate"
        ));
    } else if widest > threshold {
        warnings.push(format!(
            "the runs vary enough to hide a change of {widest:.1}% of the profile; add runs, or \
             use a quieter machine"
        ));
    }
    let lost = table
        .runs
        .iter()
        .map(|run| 100.0 * run.lost / (run.lost + run.samples));
    let lost = lost.fold(0.0, f64::max);
    if lost >= threshold {
        warnings.push(format!(
            "a run lost {lost:.1}% of its samples, which are taken to be like the rest"
        ));
    }
    let truncation = 100.0 * detector.truncation.abs();
    if truncation >= threshold {
        warnings.push(format!(
            "truncated stacks differ by {truncation:.1}% of the profile, which can hide as large a \
             change in a total"
        ));
    }
    if any(&|run| run.meta.sample_type.unit == Unit::Samples && run.samples >= IMPLAUSIBLE_SAMPLES)
    {
        warnings.push(
            "the counts are too large to be samples, so noise may pass for a change; if they are \
             time, give --unit and -F"
                .to_owned(),
        );
    }
    if any(&|run| matches!(&run.meta.sample_type.unit, Unit::Other(unit) if unit != "count"))
        && [BASE, NEW]
            .iter()
            .any(|&side| table.side(side).count() == 1)
    {
        warnings.push(
            "the weights do not say how many samples they came from, so noise may pass for a \
             change; repeat --base and --new"
                .to_owned(),
        );
    }
    let rates_matter = settings.absolute && any(&|run| run.meta.frequency_hz.is_some());
    if any(&|run| {
        !run.meta.sample_type.is_off_cpu()
            && run.meta.weight_ns().is_some()
            && run.meta.frequency_hz.is_none()
            && (rates_matter || run.meta.sample_type.unit != Unit::Samples)
    }) {
        warnings.push(format!(
            "a profile does not give its sampling rate, so {DEFAULT_FREQUENCY_HZ} Hz is assumed; \
             give it with -F"
        ));
    }
    if settings.absolute
        && [BASE, NEW]
            .iter()
            .all(|&side| table.side(side).count() == 1)
    {
        warnings.push(
            "with one run a side, a slower machine looks like slower code; repeat --base and --new"
                .to_owned(),
        );
    }
    warnings
}
