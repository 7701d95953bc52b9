use super::*;
use crate::format::testing::parse;
use crate::profile::Unit;

pub fn settings() -> Settings {
    Settings {
        threshold: 1.0,
        absolute: false,
        include: Vec::new(),
        exclude: Vec::new(),
    }
}

/// Commas separate the lines of a profile.
fn runs(base: &[&str], new: &[&str], settings: &Settings) -> Comparison {
    let mut table = StackTable::default();
    for (side, texts) in [(BASE, base), (NEW, new)] {
        for text in texts {
            table
                .add(side, &parse(&text.replace(',', "\n")), "test")
                .unwrap();
        }
    }
    compare(&mut table, settings).unwrap()
}

fn pair(base: &str, new: &str) -> Comparison {
    runs(&[base], &[new], &settings())
}

pub fn named(findings: &[Finding]) -> Vec<&str> {
    findings.iter().map(|finding| &*finding.function).collect()
}

const BEFORE: &str = "m;a;f 1000,m;b 3000,m;c 3000,m;d 3000";
const AFTER: &str = "m;a;f 2000,m;b 3000,m;c 3000,m;d 3000";

#[test]
fn the_callee_is_blamed_and_the_rest_is_no_improvement() {
    let result = pair(BEFORE, AFTER);
    assert_eq!(named(&result.regressions), ["f"]);
    assert_eq!(result.regressions[0].path, ["m", "a", "f"]);
    assert!(result.improvements.is_empty());
}

#[test]
fn an_improvement_passes_though_it_raises_other_shares() {
    let result = pair(AFTER, BEFORE);
    assert_eq!(named(&result.improvements), ["f"]);
    assert_eq!(named(&result.displaced), ["b", "c", "d"]);
    assert!(!result.regressed);
    // In recordings of a fixed length, the others may as well have got slower.
    let result = pair(AFTER, "m;a;f 1100,m;b 3300,m;c 3300,m;d 3300");
    assert!(
        result.regressed
            && result
                .warnings
                .iter()
                .any(|w| w == notes::PROPORTIONAL_RISE)
    );
}

#[test]
fn a_rise_spread_over_many_callees_goes_to_their_caller() {
    let profile = |each: u32| {
        let callees: String = (0..50).map(|i| format!("m;x;y;g{i} {each},")).collect();
        callees + "m;x;z 500,m;w 8500"
    };
    assert_eq!(named(&pair(&profile(20), &profile(32)).regressions), ["y"]);
}

#[test]
fn recursion_counts_once_and_new_and_vanished_functions_count() {
    let result = pair(
        "m;w 8000,m;w;old 1000,m;v 1000",
        "m;w 8000,m;v 1000,m;f;g;f;f 1000",
    );
    let [found] = &result.regressions[..] else {
        panic!("{result:?}")
    };
    assert_eq!((found.status, found.total.new.round()), ("new", 10.0));
    assert_eq!(result.improvements[0].status, "vanished");
}

#[test]
fn a_rise_must_pass_both_the_threshold_and_the_noise() {
    assert!(!pair("a 100000,b 900000", "a 109000,b 891000").regressed);
    assert!(pair("a 100000,b 900000", "a 110000,b 890000").regressed);
    assert_eq!(
        pair("a 100000,b 900000", "a 110000,b 890000").samples_needed,
        None
    );
    let few = pair("a 10,b 90", "a 20,b 80");
    assert!(!few.regressed && few.samples_needed > Some(10_000));
    assert!(!pair("a 1,b 999999", "a 1,b 49").regressed);
}

#[test]
fn names_of_another_build_cause_no_alarm() {
    let result = pair(
        "old-12;f.isra.0 5000,old-12;old+0x10 5000,sh;exec 2",
        "new-7;f;f.cold 5000,new-9;new+0x48 5000",
    );
    assert!(!result.regressed && result.improvements.is_empty());
}

#[test]
fn lost_and_truncated_samples_are_reported_and_not_blamed() {
    let result = pair("p;m;f 6000,p;[truncated];f 4000", "p;m;f 10000,[lost] 5000");
    assert!(!result.regressed && result.improvements.is_empty());
    let warnings = result.warnings.concat();
    assert!(warnings.contains("lost 33.3%") && warnings.contains("differ by 40.0%"));
}

#[test]
fn runs_that_disagree_widen_the_interval() {
    let new = ["a 1500,b 8500"; 3];
    assert!(runs(&["a 1000,b 9000"; 3], &new, &settings()).regressed);
    let unsteady = ["a 400,b 9600", "a 1000,b 9000", "a 1600,b 8400"];
    assert!(!runs(&unsteady, &new, &settings()).regressed);
    assert!(!runs(&["a 10,b 90"; 3], &["a 15,b 85"; 3], &settings()).regressed);
}

#[test]
fn only_absolute_sees_everything_get_slower() {
    let (base, new) = ("m;a 5000,m;b 5000", "m;a 6000,m;b 6000");
    assert!(!pair(base, new).regressed);
    let result = runs(
        &[base],
        &[new],
        &Settings {
            absolute: true,
            ..settings()
        },
    );
    assert_eq!(named(&result.regressions), ["a", "b"]);
    assert_eq!(result.regressions[0].own.change.round(), 10.0);
}

#[test]
fn filters_choose_who_is_judged() {
    let only = |pattern| vec![Regex::new(pattern).unwrap()];
    assert!(
        !runs(
            &[BEFORE],
            &[AFTER],
            &Settings {
                exclude: only("^f$"),
                ..settings()
            }
        )
        .regressed
    );
    let result = runs(
        &[BEFORE],
        &[AFTER],
        &Settings {
            include: only("^a$"),
            ..settings()
        },
    );
    assert_eq!(named(&result.regressions), ["a"]);
    assert_eq!(result.regressions[0].mostly_in.as_deref(), Some("f"));
}

#[test]
fn nanoseconds_do_not_pass_for_samples() {
    let mut table = StackTable::default();
    for (side, text) in [
        (BASE, "a 100000000\nb 900000000"),
        (NEW, "a 150000000\nb 850000000"),
    ] {
        let mut profile = parse(text);
        profile.meta.sample_type.unit = Unit::Nanoseconds;
        table.add(side, &profile, "test").unwrap();
    }
    let result = compare(&mut table, &settings()).unwrap();
    assert_eq!((result.regressed, result.base.samples), (false, 99));
}

#[test]
fn the_same_code_in_two_checkouts_matches() {
    let of = |dir: &str, slow: u32| {
        format!(
            "p;<module> (/w/{dir}/a.py);f (/w/{dir}/a.py) {slow},p;<module> (/w/{dir}/a.py);g (/w/{dir}/x/b.js)_[j] 9000"
        )
    };
    let same = pair(&of("base", 1000), &of("new", 1000));
    assert!(!same.regressed && same.improvements.is_empty() && same.renames.is_empty());
    let slower = pair(&of("base", 1000), &of("new", 2000));
    assert_eq!(named(&slower.regressions), ["f (/w/new/a.py)"]);
}

#[test]
fn a_rename_passes_unless_its_place_or_its_weight_differs() {
    let result = pair(
        "m;a;b 3000,m;a 1000,m;w 6000",
        "m;x;y 3050,m;x 990,m;w 5960",
    );
    let renames = result
        .renames
        .iter()
        .map(|it| format!("{}>{}", it.base, it.new));
    assert_eq!(Vec::from_iter(renames), ["a>x", "b>y"]);
    assert!(!result.regressed && result.improvements.is_empty());
    for new in ["m;x 2000,m;w 9000", "m;w;x 1000,m;w 9000"] {
        assert_eq!(named(&pair("m;a 1000,m;w 9000", new).regressions), ["x"]);
    }
}

#[test]
fn time_that_only_moves_between_a_caller_and_its_callee_passes() {
    let (apart, inlined) = ("m;a 1000,m;a;f 3000,m;w 6000", "m;a 4000,m;w 6000");
    let wrapped = "m;a 1000,m;a;wrap;f 3000,m;w 6000";
    for (base, new, moved) in [
        (apart, inlined, "a"),
        (inlined, apart, "f"),
        (apart, wrapped, "wrap"),
    ] {
        let result = pair(base, new);
        assert_eq!(named(&result.moved), [moved]);
        assert!(!result.regressed && result.improvements.is_empty());
    }
    assert!(!pair("p;m 5000", "p;m 1000,p;m;f;g 4000").regressed);
    for (base, new, blamed) in [
        (apart, "m;a 6000,m;w 6000", &["a"][..]),
        ("p;m 10000", "p;m 10000,p;m;slow 10000", &["slow"]),
        ("p;m 8000,p;m;f 2000", "p;m 8000,p;m;f 6000", &["f"]),
        ("p;m 8000,p;m;f 2000", "p;m 16000,p;m;f 2000", &["m"]),
        (
            "m 10000,m;f 5000,m;g 5000,w 80000",
            "m 5000,m;f 10000,m;g 10000,w 80000",
            &["f", "g"],
        ),
    ] {
        assert_eq!(named(&pair(base, new).regressions), blamed, "{new}");
    }
}

#[test]
fn a_whole_run_that_is_faster_does_not_fail_on_shares() {
    for (are_whole, new, regressed) in [
        (true, "m;a 1500,m;b 6600", false),
        (false, "m;a 1500,m;b 6600", true),
        (true, "m;a 1500,m;b 8490", true),
    ] {
        let mut table = StackTable::default();
        for (side, text) in [(BASE, "m;a 1000,m;b 9000"), (NEW, new)] {
            let mut profile = parse(&text.replace(',', "\n"));
            profile.meta.is_whole_run = are_whole;
            table.add(side, &profile, "test").unwrap();
        }
        let result = compare(&mut table, &settings()).unwrap();
        assert_eq!(
            (result.regressed, result.total_change < 0.0),
            (regressed, true),
            "{new}"
        );
    }
}

#[test]
fn a_cause_is_the_function_that_stands_out_and_not_its_helper_or_what_was_inlined() {
    let base = "m;a;spin 2000,m;b;spin 6000,m;c 2000";
    for (new, expected) in [
        ("m;a;spin 2600,m;b;spin 6000,m;c 2000", &["a"][..]),
        ("m;a;spin 2600,m;b;spin 7800,m;c 2000", &["spin"]),
        ("m;a;spin 2200,m;b;spin 6600,m;c 2200", &["m"]),
        ("m;a;spin 2600,m;b;spin 6000,m;c;part 2000", &["a"]),
        ("m;a;spin 3000,m;b;spin 6000,m;c 2600", &["a", "c"]),
    ] {
        let mut table = StackTable::default();
        for (side, text) in [(BASE, base), (NEW, new)] {
            table
                .add(side, &parse(&text.replace(',', "\n")), "test")
                .unwrap();
        }
        let causes = causes(&table, |_| true);
        assert_eq!(
            Vec::from_iter(causes.iter().map(|it| &it.function)),
            expected,
            "{new}"
        );
    }
}
