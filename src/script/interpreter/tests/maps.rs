use super::OutputFormat::{Folded, Json, Text};
use super::{begin, drive, sampled, task};

const EVERY_KIND: &str = r#"
    @k[-1, "a"] = 2; @k[3, "b"] = -1; @c = count(); clear(@c); @m = min(3); @m = min(7);
    @x = max(3); @x = max(7); @s[1] = stats(4); @s[1] = stats(7); @a = avg(4); @a = avg(9);
    @t = "x"; @u = sum(-3); @e[1] = 1; delete(@e[1]);"#;

const HISTOGRAMS: &str = "
    @h = hist(-1); @h = hist(2); @h = hist(3); @g[1] = hist(1000); @z = hist(1); zero(@z);
    @l = lhist(5000, 0, 2048, 1024); @l = lhist(-1, 0, 2048, 1024);";

#[test]
fn every_kind_of_map_prints_as_text() {
    assert_eq!(
        begin(EVERY_KIND, Text),
        "\n\n@a: 6\n\n@c: 0\n\n@k[3, b]: -1\n@k[-1, a]: 2\n@m: 3\n\
         @s[1]: count 2, average 5, total 11\n\n@t: x\n@u: -3\n@x: 7\n"
    );
}

#[test]
fn every_kind_of_map_prints_as_json() {
    let expected = r#"{"type": "attached_probes", "data": {"probes": 1}}


{"type": "stats", "data": {"@a": 6}}
{"type": "map", "data": {"@c": 0}}
{"type": "map", "data": {"@k": {"3,b": -1, "-1,a": 2}}}
{"type": "map", "data": {"@m": 3}}
{"type": "stats", "data": {"@s": {"1": {"count": 2, "average": 5, "total": 11}}}}
{"type": "map", "data": {"@t": "x"}}
{"type": "map", "data": {"@u": -3}}
{"type": "map", "data": {"@x": 7}}
"#;
    assert_eq!(begin(EVERY_KIND, Json), expected);
}

#[test]
fn histograms_run_from_the_first_bucket_to_the_last() {
    let row = |label: &str, count: u32, marks| {
        format!("{label:<16}{count:>8} |{:<52}|\n", "@".repeat(marks))
    };
    let expected = [
        "\n\n@g[1]: \n",
        &row("[512, 1K)", 1, 52),
        "\n@h: \n",
        &row("(..., 0)", 1, 26),
        &row("[0]", 0, 0),
        &row("[1]", 0, 0),
        &row("[2, 4)", 2, 52),
        "\n@l: \n",
        &row("(..., 0)", 1, 52),
        &row("[0, 1K)", 0, 0),
        &row("[1K, 2K)", 0, 0),
        &row("[2K, ...)", 1, 52),
        "\n@z: \n\n",
    ];
    assert_eq!(begin(HISTOGRAMS, Text), expected.concat());

    let json = begin(HISTOGRAMS, Json);
    for data in [
        r#"{"@g": {"1": [{"min": 512, "max": 1023, "count": 1}]}}"#,
        r#"{"@l": [{"max": -1, "count": 1}, {"min": 0, "max": 1023, "count": 0}, {"min": 1024, "max": 2047, "count": 0}, {"min": 2048, "count": 1}]}"#,
        r#"{"@z": []}"#,
    ] {
        assert!(
            json.contains(&format!("{{\"type\": \"hist\", \"data\": {data}}}\n")),
            "{json}"
        );
    }
    assert!(begin("@ = hist(1 << 62)", Text).contains("[4194304T, 8388608T)"));
}

#[test]
fn print_keeps_the_top_and_divides() {
    let body = "@[1] = 10; @[2] = 35; @[3] = 20; print(@, 2, 10); zero(@); @m = min(1); zero(@m); @m = min(5)";
    assert_eq!(
        begin(body, Text),
        "@[3]: 2\n@[2]: 3\n\n\n@[1]: 0\n@[2]: 0\n@[3]: 0\n@m: 5\n"
    );
}

#[test]
fn a_weight_equals_as_many_runs() {
    let body = "{ @c[comm] = count(); @p++; @q -= pid; @s = sum(pid); @a = avg(pid); @t = stats(pid);
        @h = hist(pid); @l = lhist(pid, 0, 10, 2); @lo = min(pid); @hi = max(pid); @v[comm] = pid }";
    let counted = sampled(body, Text, &[(task(3, "a"), 3), (task(8, "b"), 1)]).output;
    let singly = [(3, "a"), (3, "a"), (3, "a"), (8, "b")].map(|(pid, name)| (task(pid, name), 1));
    assert_eq!(counted, sampled(body, Text, &singly).output);
    assert!(
        counted.contains("@t: count 4, average 4, total 17\n"),
        "{counted}"
    );
}

#[test]
fn there_is_no_limit_on_keys() {
    let samples = Vec::from_iter((0..10_000).map(|pid| (task(pid, "a"), 1)));
    let output = sampled("{ @[pid] = count() }", Text, &samples).output;
    assert_eq!(output.matches("]: 1\n").count(), samples.len());
}

#[test]
fn lost_samples_are_printed_once_between_clears() {
    let source = "profile:hz:99 { @[comm] = count() } interval:s:1 { print(@); clear(@) }";
    let outcome = drive(source, Folded, |interpreter| {
        interpreter
            .run(0, Some(&task(1, "a")), &mut Default::default(), 3)
            .unwrap();
        interpreter.lose(1);
        interpreter.fire(1).unwrap();
        interpreter
            .run(0, Some(&task(1, "b")), &mut Default::default(), 6)
            .unwrap();
    });
    assert_eq!(outcome.output, "[lost] 1\na 3\nb 6\n");
    assert!(
        outcome.notices[0].starts_with("1 sample (10.0%) lost"),
        "{outcome:?}"
    );
}

#[test]
fn negative_folded_lines_are_reported() {
    let outcome = drive("BEGIN { @[1] = -1; @[2] = 5 }", Folded, |_| ());
    assert_eq!(outcome.output, "# ebprof type=value unit=count 0\n2 5\n");
    assert!(outcome.notices[0].contains("negative"), "{outcome:?}");
}
