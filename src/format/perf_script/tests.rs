use proptest::prelude::*;

use crate::format::Options;
use crate::format::testing::{convert, folded, parse, refusal, seeded};
use crate::profile::Unit;

const CHAIN: &str = "\tffffffff81ee9324 read_zero+0x44 ([kernel.kallsyms])
\t           f79cd step+0xd (inlined)
\t    7f00000011cd Ljava/Map;::get+0x3 (/tmp/perf-7.map)
\t            11cd [unknown] (/lib/libz.so (deleted))
\t            1080 main+0x20 (/bin/w)
  w.c:7

";
const STACK: &str = "main;[libz.so];Ljava/Map:::get_[j];step;read_zero_[k]";

#[test]
fn a_clock_s_periods_are_nanoseconds() {
    let profile = parse(&format!("w 7 1.000000:   10101010 cpu-clock:u:\n{CHAIN}").repeat(2));
    assert_eq!(
        folded(&profile),
        format!("# ebprof type=cpu unit=nanoseconds rate=99Hz 0\nw;{STACK} 20202020\n")
    );
    assert_eq!(
        (profile.meta.sample_type.unit, profile.meta.frequency_hz),
        (Unit::Nanoseconds, Some(99))
    );
}

#[test]
fn one_event_is_read_and_other_periods_are_not_counts() {
    let text = "  w 7 1.000000: 50 page-faults:  11cd f+0x1 (/w)\n  w 7 1.100000: 900 cycles:u:  11cd g (/w)\n";
    let (stacks, warnings) = convert(text, &Options::default());
    assert_eq!(stacks, "w;g 1\n");
    assert!(warnings.contains("skipped 1 of other events"));
    let options = Options {
        event: Some("page-faults".into()),
        periods: true,
        ..Options::default()
    };
    assert_eq!(
        convert(text, &options).0,
        "# ebprof type=page-faults unit=count 0\nw;f 50\n"
    );
}

#[test]
fn a_blank_line_under_a_header_does_not_split_the_sample() {
    let profile = parse(&format!(
        "w 7 cycles:\n\n{CHAIN}w 7 cycles:\n\nw 7 cycles:\n"
    ));
    assert_eq!(folded(&profile), format!("w 2\nw;{STACK} 1\n"));
}

#[test]
fn rust_escapes_are_decoded_and_inlined_java_methods_are_frames() {
    let text = "w 7 cycles:
\t    7f00000011cd Lshop/Cart;::total->Lshop/Item;::price+0x3 (/tmp/perf-7.map)
\t            11cd _$LT$pool..Slab$LT$T$GT$$GT$::drop::h0123456789abcdef+0x4 (/bin/w)
\t            1080 Ptr::operator->+0x20 (/bin/w)
";
    let stack =
        "w;Ptr::operator->;<pool::Slab<T>>::drop;Lshop/Cart:::total_[j];Lshop/Item:::price_[j]";
    assert_eq!(folded(&parse(text)), format!("{stack} 1\n"));
}

#[test]
fn the_rate_of_cycles_comes_from_the_times_of_each_thread() {
    let samples = (0..60).map(|i| {
        // Two threads run at once, and both sleep for a second now and then.
        let seconds = 5.0 + f64::from(i / 20) + f64::from(i / 2) / 4000.0;
        format!("w {} {seconds:.6}: 750000 cycles:\n{CHAIN}", 7 + i % 2)
    });
    assert_eq!(
        parse(&String::from_iter(samples)).meta.frequency_hz,
        Some(4000)
    );
}

#[test]
fn a_broken_frame_is_refused() {
    assert!(refusal("w 7 cycles:\n\twhat\n").contains("line 2: `what` is not a frame"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_thread_name_survives_any_fields(
        name in "[at\\[][a1 :/\\]é]{0,8}[a1\\]]",
        ids in " (7|  7/8)( \\[001\\])?",
        event in "(|        250 )cycles:",
    ) {
        let profile = parse(&format!("{name}{ids} 12.000001: {event}\n{CHAIN}"));
        let root = profile.frame(profile.stacks().next().unwrap().0[0]);
        prop_assert_eq!(profile.string(root.name), name);
        let rest = format!(";{STACK} 1\n");
        prop_assert!(folded(&profile).ends_with(&rest));
    }

    #[test]
    fn no_text_panics(text in "w 1 e:\n(1|1\\.000:|e:|\n|\t|é| |\\(|\\)|#){0,30}") {
        if let Err(error) = crate::format::read(&mut text.as_bytes(), "test") {
            prop_assert!(crate::error::remedy(&error).is_some());
        }
    }
}
