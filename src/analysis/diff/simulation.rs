//! Measures false alarms and power on seeded, simulated recordings.

use fastrand::Rng;

use super::table::Run;
use super::tests::{named, settings};
use super::*;

const LEAVES: u32 = 300;
const CALLERS: u32 = 30;
const SAMPLES: usize = 10_000;
const TRIALS: usize = 300;

/// Leaf 0 has `share`, and the others share the rest by Zipf's law. Each leaf's time varies from
/// run to run with a relative standard deviation of `jitter`.
fn record(table: &mut StackTable, side: usize, share: f64, jitter: f64, rng: &mut Rng) {
    let zipf = |leaf: u32| 1.0 / f64::from(leaf + 1);
    let rest = (1.0 - share) / (1..LEAVES).map(zipf).sum::<f64>();
    let (mut samples, run) = (0.0, table.runs.len());
    for leaf in 0..LEAVES {
        let normal =
            (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
        let share = if leaf == 0 { share } else { rest * zipf(leaf) };
        // Poisson arrivals, which are multinomial given their total.
        let (mut time, mut count) = (SAMPLES as f64 * share * (1.0 + jitter * normal), -1.0);
        while time >= 0.0 {
            time += (1.0 - rng.f64()).ln();
            count += 1.0;
        }
        let stack = vec![LEAVES + CALLERS, LEAVES + leaf % CALLERS, leaf];
        table.stacks.entry(stack).or_default().push((run, count));
        samples += count;
    }
    table.runs.push(Run {
        side,
        samples,
        lost: 0.0,
        total: samples,
        meta: Default::default(),
    });
}

/// Runs `TRIALS` comparisons. Returns how many report a regression, and how many report leaf 0.
fn trials(runs: usize, jitter: f64, new_share: f64) -> (usize, usize) {
    let mut rng = Rng::with_seed(1);
    let mut table = StackTable::default();
    table
        .names
        .extend((0..=LEAVES + CALLERS).map(|i| format!("f{i}")));
    let (mut alarms, mut caught) = (0, 0);
    for _ in 0..TRIALS {
        table.runs.clear();
        table.stacks.clear();
        for _ in 0..runs {
            record(&mut table, BASE, 0.10, jitter, &mut rng);
            record(&mut table, NEW, new_share, jitter, &mut rng);
        }
        let result = compare(&mut table, &settings()).unwrap();
        alarms += usize::from(result.regressed);
        caught += usize::from(named(&result.regressions).contains(&"f0"));
    }
    println!(
        "{runs} runs, jitter {jitter}, 0.1 to {new_share}: {alarms} alarms, {caught} named, of {TRIALS}"
    );
    (alarms, caught)
}

#[test]
fn sampling_noise_is_quiet_and_a_rise_is_caught() {
    assert!(trials(1, 0.0, 0.10).0 * 100 <= TRIALS);
    assert!(trials(1, 0.0, 0.13).1 * 100 >= 95 * TRIALS);
}

#[test]
fn several_runs_absorb_variation_that_fools_a_single_pair() {
    assert!(trials(1, 0.05, 0.10).0 * 100 > TRIALS);
    assert!(trials(5, 0.05, 0.10).0 * 100 <= TRIALS);
    assert!(trials(5, 0.05, 0.13).1 * 2 > TRIALS);
}
