//! Counts each sample once when a map was printed several times.
//!
//! The text does not say whether the map was cleared in between. If it was not, no count ever
//! falls, and the last print has every key.

use std::collections::BTreeMap;

use super::parse::{Map, Print};
use crate::format::{Prints, text};

type Counts = BTreeMap<usize, u64>;

/// The count of each of the map's keys.
pub fn counts(
    map: &Map,
    given: Option<Prints>,
    warnings: &mut Vec<String>,
) -> anyhow::Result<Vec<u64>> {
    let mut totals = vec![0; map.keys.len()];
    let mut warning = None;
    for run in map.prints.chunk_by(|a, b| a.run == b.run) {
        let prints = run.iter().map(merged).collect::<anyhow::Result<Vec<_>>>()?;
        let last = prints.len() - 1;
        let (kept, guess) = match given {
            Some(Prints::Sum) => (&prints[..], None),
            Some(Prints::Last) => (&prints[last..], None),
            None if last == 0 => (&prints[..], None),
            None if only_grows(&prints) => (
                &prints[last..],
                Some("the last print holds the earlier ones, so only it counts"),
            ),
            None if prints[last] == prints[last - 1] => (
                &prints[..last],
                Some("the prints are added up, but for the last, which repeats the one before"),
            ),
            None => (
                &prints[..],
                repeats_a_key(&prints)
                    .then_some("the prints are added up, as if it was cleared after each"),
            ),
        };
        if let Some(guess) = guess.filter(|_| warning.is_none()) {
            warning = Some(format!(
                "line {}: {} is printed again; {guess}\n\
                 help: say which is right with --prints sum or --prints last",
                run[1].line,
                text::excerpt(&map.name)
            ));
        }
        for (&key, &count) in kept.iter().flatten() {
            text::add_to_total(&mut totals[key], count)?;
        }
    }
    warnings.extend(warning);
    Ok(totals)
}

fn merged(print: &Print) -> anyhow::Result<Counts> {
    let mut counts = Counts::new();
    for &(key, count) in &print.entries {
        text::add_to_total(counts.entry(key).or_default(), count)?;
    }
    Ok(counts)
}

/// Whether no count falls and the last print has every key. A print in between may lack keys,
/// because `print(@, 10)` shows only the largest.
fn only_grows(prints: &[Counts]) -> bool {
    let mut seen = Counts::new();
    let mut entries = prints.iter().flatten();
    entries.all(|(&key, &count)| seen.insert(key, count).is_none_or(|before| before <= count))
        && prints.last().is_some_and(|last| last.len() == seen.len())
}

fn repeats_a_key(prints: &[Counts]) -> bool {
    let mut seen = Counts::new();
    prints
        .iter()
        .flatten()
        .any(|(&key, &count)| seen.insert(key, count).is_some())
}
