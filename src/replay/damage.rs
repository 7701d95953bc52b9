//! Damages the fixtures, as a hostile or a corrupt process could. The C code must still end and stay
//! in its arrays: build.rs has a debug build trap at an index that is out of bounds.

use std::fmt::Debug;

use fastrand::Rng;

use super::fixture::{Fixture, Hex};
use super::run::{self, Found};
use super::{CASES, check_once};
use crate::runtime;
use crate::shared::{
    CUT_BAD_RETURN, CUT_NONE, CUT_TOO_DEEP, LIST_TOO_DEEP, MAX_RUNTIME_FRAMES, MAX_USER_FRAMES,
    PAGE_BYTES,
};
use crate::sys::walkers::{Target, Walkers};

const ROUNDS: u64 = 1000;
/// How far into its struct a link may lie.
const MAX_LINK_OFFSET_BYTES: usize = 128;
/// Far more than the bounds of any walker or lister allow.
const MAX_READS: usize = 1 << 20;
/// A damaged length may add the bytes that follow a name, but no more than a reader allows.
const MAX_NAME_BYTES: usize = 64 << 10;

/// The words that lead somewhere: addresses in the captured memory, and return addresses.
fn plausible_words(fixture: &Fixture) -> Vec<u64> {
    let runs = fixture.memory.0.iter();
    let data = runs.flat_map(|(start, bytes)| (start.0..start.0 + bytes.0.len() as u64).step_by(8));
    let stored = fixture
        .memory
        .0
        .values()
        .flat_map(|bytes| bytes.0.as_chunks().0);
    let stored = stored.map(|word| u64::from_ne_bytes(*word));
    data.chain(stored)
        .chain(fixture.frames.iter().map(|frame| frame.0.0))
        .collect()
}

fn damaged_word(random: &mut Rng, old: u64, plausible: &[u64]) -> u64 {
    match random.u8(..8) {
        0 => 0,
        1 => u64::MAX - random.u64(..16),
        2 => random.u64(..),
        3 => old ^ 1 << random.u32(..64),
        4 => old.wrapping_add_signed(8 * random.i64(-16..16)),
        _ => plausible[random.usize(..plausible.len())],
    }
}

fn damage(fixture: &mut Fixture, random: &mut Rng, plausible: &[u64]) {
    let one_in = 4 << random.u32(..7);
    let mut damage_word = |word: &mut u64| {
        if random.u32(..one_in) == 0 {
            *word = damaged_word(random, *word, plausible);
        }
    };
    let registers = fixture
        .registers
        .iter_mut()
        .chain([&mut fixture.thread_pointer]);
    registers.for_each(|Hex(word)| damage_word(word));
    let runs = fixture.memory.0.values_mut();
    for bytes in runs.flat_map(|bytes| bytes.0.as_chunks_mut().0) {
        let mut word = u64::from_ne_bytes(*bytes);
        damage_word(&mut word);
        *bytes = word.to_ne_bytes();
    }
    fixture.memory.0.retain(|_, _| random.u32(..one_in) != 0);
}

struct Damaged<'a> {
    fixture: &'a Fixture,
    /// If there are any, these words fill all other memory and every address has a rule, so that
    /// walks go on for long.
    filler: &'a [u64],
    random: Rng,
    reads: usize,
}

impl<'a> Damaged<'a> {
    fn new(fixture: &'a Fixture, filler: &'a [u64], random: Rng) -> Self {
        Self {
            fixture,
            filler,
            random,
            reads: 0,
        }
    }
}

impl Target for Damaged<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> bool {
        // A panic here aborts the tests. Nothing else would end a loop in C.
        self.reads += 1;
        assert!(self.reads < MAX_READS && bytes.len() as u64 <= PAGE_BYTES);
        let is_read = self.fixture.read(address, bytes);
        if !is_read && !self.filler.is_empty() {
            for part in bytes.chunks_mut(8) {
                let word = self.filler[self.random.usize(..self.filler.len())];
                part.copy_from_slice(&word.to_ne_bytes()[..part.len()]);
            }
        }
        is_read || !self.filler.is_empty()
    }

    fn find_rule(&mut self, address: u64, wants_site: bool) -> u64 {
        let rules = &self.fixture.rules;
        if !self.filler.is_empty() && !wants_site && !rules.contains_key(&Hex(address)) {
            // This is the rule of the leaf, which leads to a caller.
            return self.fixture.find_rule(self.fixture.frames[0].0.0, false);
        }
        self.fixture.find_rule(address, wants_site)
    }
}

/// Runs all of the fixture's C code and reads the names, and checks what no damage may change.
fn run_within_bounds(walkers: &mut Walkers, mut target: Damaged<'_>, round: impl Debug) -> Found {
    let (fixture, walker) = (target.fixture, &target.fixture.walker);
    walkers.copy_stacks(walker.stage(), run::thread(fixture, walker), &mut target);
    let found = run::walk_and_list(walkers, fixture, &mut target);

    assert!(found.native.len() <= MAX_USER_FRAMES, "{round:?}");
    assert!(found.runtime.len() <= MAX_RUNTIME_FRAMES, "{round:?}");
    assert!(found.cut <= CUT_BAD_RETURN, "{round:?}");
    for frame in &found.runtime {
        assert!(
            usize::from(frame.depth) < found.native.len().max(1),
            "{round:?}"
        );
        assert!(fixture.stages().any(|stage| stage.has(frame)), "{round:?}");
    }
    for stage in fixture.stages() {
        if let Some(process) = runtime::restore(stage.stage(), &stage.offsets.0) {
            for call in found.calls().filter(|call| stage.has(call)) {
                run::read_names(&*process, &fixture.memory, call);
            }
        }
    }
    found
}

#[test]
fn walkers_and_listers_end_within_their_bounds_on_damaged_threads() {
    // One draft serves all rounds, as it serves all samples of a CPU.
    let mut walkers = Walkers::default();
    let mut too_deep = 0;
    for case in CASES {
        let whole = Fixture::load(case.name);
        let plausible = plausible_words(&whole);
        let mut cut = 0;
        for seed in 0..ROUNDS {
            let (mut fixture, mut random) = (whole.clone(), Rng::with_seed(seed));
            damage(&mut fixture, &mut random, &plausible);
            let one_word = [random.u64(..)];
            let filler: &[u64] = match seed % 4 {
                0 => &plausible,
                1 => &one_word,
                _ => &[],
            };
            let target = Damaged::new(&fixture, filler, random);
            let found = run_within_bounds(&mut walkers, target, (case.name, seed));
            cut += u64::from(found.cut != CUT_NONE);
            too_deep += u64::from(found.cut == CUT_TOO_DEEP);
        }
        assert!(
            cut > ROUNDS / 20,
            "{}: the damage cut only {cut} walks",
            case.name
        );
        // Nothing that the damage left in the draft's caches may affect a later sample.
        check_once(case, &whole, &mut walkers);
    }
    println!("{too_deep} walks reached the limit");
    assert!(too_deep > 0);
}

/// Each word in turn points at or a little below itself, as a link to its own struct would.
#[test]
fn a_list_that_leads_back_to_itself_ends_at_the_limit() {
    let (mut walkers, mut too_deep) = (Walkers::default(), 0);
    for case in CASES {
        let whole = Fixture::load(case.name);
        if whole.lister.is_none() {
            continue;
        }
        let mut fixture = whole.clone();
        for (start, bytes) in &whole.memory.0 {
            for at in (0..bytes.0.len().saturating_sub(7)).step_by(8) {
                for below in (0..=at.min(MAX_LINK_OFFSET_BYTES)).step_by(8) {
                    let link = start.0 + (at - below) as u64;
                    let run = fixture.memory.0.get_mut(start).unwrap();
                    run.0[at..at + 8].copy_from_slice(&link.to_ne_bytes());
                    let target = Damaged::new(&fixture, &[], Rng::with_seed(0));
                    let found =
                        run_within_bounds(&mut walkers, target, (case.name, start, at, below));
                    too_deep += u64::from(found.list_flags & LIST_TOO_DEEP != 0);
                }
                fixture.memory.0.insert(*start, bytes.clone());
            }
        }
    }
    println!("{too_deep} lists reached the limit");
    assert!(too_deep > 0);
}

/// The calls are those of the whole thread, as when memory changes between a sample and its naming.
#[test]
fn names_are_bounded_or_refused_if_one_word_changes_after_the_sample() {
    let mut walkers = Walkers::default();
    for case in CASES {
        let mut fixture = Fixture::load(case.name);
        let Some(lister) = fixture.lister.clone() else {
            continue;
        };
        let found = run::walk_and_list(&mut walkers, &fixture, &mut &fixture);
        let calls = Vec::from_iter(found.calls().filter(|call| lister.has(call)));
        let (plausible, mut random) = (plausible_words(&fixture), Rng::with_seed(0));
        let (mut named, mut refused) = (0, 0);
        for (start, whole) in fixture.memory.0.clone() {
            for (index, word) in whole.0.as_chunks().0.iter().enumerate() {
                let word = damaged_word(&mut random, u64::from_ne_bytes(*word), &plausible);
                let run = fixture.memory.0.get_mut(&start).unwrap();
                run.0.as_chunks_mut().0[index] = word.to_ne_bytes();
                let process = runtime::restore(lister.stage(), &lister.offsets.0).unwrap();
                for call in &calls {
                    let Some(names) = run::read_names(&*process, &fixture.memory, call) else {
                        refused += 1;
                        continue;
                    };
                    let len_bytes: usize = names.iter().map(|(name, _)| name.len()).sum();
                    assert!(len_bytes < MAX_NAME_BYTES, "{}: {names:?}", case.name);
                    named += 1;
                }
                fixture.memory.0.insert(start, whole.clone());
            }
        }
        assert!(refused > 0 && named > refused, "{}", case.name);
    }
}
