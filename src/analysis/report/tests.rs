use std::time::Duration;

use proptest::prelude::*;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::*;
use crate::format::testing::{awkward_profile, parse, seeded};

const TABLE: Query<'_> = Query::Functions(Order::Own);
const ALL: Limits = Limits {
    rows: usize::MAX,
    min_percent: 0.0,
    depth: usize::MAX,
};

fn text(profile: &Profile, query: Query<'_>, limits: Limits, style: Style) -> String {
    let mut out = Vec::new();
    let report = Report::new(profile, query, limits);
    report.write_text(style, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn json(profile: &Profile, query: Query<'_>, limits: Limits) -> Value {
    let mut out = Vec::new();
    let report = Report::new(profile, query, limits);
    report.write_json(&mut out).unwrap();
    serde_json::from_slice(&out).unwrap()
}

/// A profile of two seconds at 100 Hz.
fn timed(folded: &str) -> Profile {
    let mut profile = parse(folded);
    profile.meta.frequency_hz = Some(100);
    profile.meta.duration = Some(Duration::from_secs(2));
    profile
}

#[test]
fn recursion_counts_once_and_names_stay_text() {
    let profile = parse("app;f;g;f 6\napp;f;f_[k] 3\napp;\x1b[2J 1");
    assert_eq!(
        text(&profile, TABLE, Limits { rows: 3, ..ALL }, Style::default()),
        "10 samples in 5 functions; showing the top 3\n\n\
         \x20 self%   self   total%  total  function\n\
         \x2060.00%      6   90.00%      9  f\n\
         \x2030.00%      3   30.00%      3  f_[k]\n\
         \x2010.00%      1   10.00%      1  ?[2J\n"
    );
}

#[test]
fn callers_lead_by_total() {
    let table = json(
        &parse("app;b 1\napp;a 1"),
        Query::Functions(Order::Total),
        ALL,
    );
    let names = table["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| &row["name"]);
    assert_eq!(Vec::from_iter(names), ["app", "a", "b"]);
}

#[test]
fn a_tree_indents_only_at_forks_and_says_what_it_left_out() {
    let profile = timed("app;main;a;x;y 100\napp;main;a;z 1\napp;main;b;y 98\nother 1");
    let limits = Limits {
        min_percent: 1.0,
        ..ALL
    };
    assert_eq!(
        text(&profile, Query::Tree, limits, Style::default()),
        "200 samples; 2.000 s in all, 1.00 cores for 2.0 s

 total%  seconds  cores    self%  function, then what it calls
 99.50%    1.990  0.995    0.00%  app
 99.50%    1.990  0.995    0.00%  main
 50.50%    1.010  0.505    0.00%  ├ a  [+1: 0.50%]
 50.00%    1.000  0.500    0.00%  │ x
 50.00%    1.000  0.500   50.00%  │ y
 49.00%    0.980  0.490    0.00%  └ b
 49.00%    0.980  0.490   49.00%    y
  0.50%    0.010  0.005    0.00%  [+1]

[+N] stands for N branches that are left out.
--min-share 0 --depth 0 -n 0 shows 2 rows more.
"
    );
}

#[test]
fn a_very_deep_tree_costs_no_stack_and_its_lines_stay_short() {
    let forks = String::from_iter((1..200).map(|depth| format!("{}g 1\n", "f;".repeat(depth))));
    let profile = parse(&format!("{forks}{}f 1", "f;".repeat(50_000)));
    let tree = text(&profile, Query::Tree, ALL, Style::default());
    assert!(tree.lines().count() > 50_000 && tree.lines().all(|line| line.width() < 100));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_pruned_tree_accounts_for_all_weight(
        profile in awkward_profile(), rows in 1..9_usize, depth in 0..4_usize, min_percent in 0.0..50.0,
    ) {
        let tree = json(&profile, Query::Tree, Limits { rows, min_percent, depth });
        let weight = |amount: &Value| amount["weight"].as_u64().unwrap();
        let lines = tree["rows"].as_array().unwrap();
        let sum: u64 = lines.iter().map(|row| weight(&row["self"]) + weight(&row["pruned"])).sum();
        prop_assert_eq!(sum + weight(&tree["pruned"]), profile.total());
        prop_assert!(lines.len() <= rows);
        prop_assert!(lines.iter().all(|row| row["depth"].as_u64() <= Some(depth as u64)));
    }

    #[test]
    fn every_view_fits_the_terminal(
        folded in "((([a漢]{1,30}::){0,2}[ab]{1,2};){1,6}(poll;__x64_sys_poll_\\[k\\]|c) [1-9]\n){1,12}",
        width in 60..120_usize,
    ) {
        let style = Style { width: Some(width), color: false, seconds: true };
        let regex = Regex::new("c").unwrap();
        for query in [TABLE, Query::Waits, Query::Tree, Query::Callers(&regex)] {
            let text = text(&timed(&folded), query, ALL, style);
            prop_assert!(text.lines().all(|line| line.width() <= width), "{}", text);
        }
    }
}
