use std::fs::File;
use std::sync::Arc;

use super::OutputFormat::{Folded, Text};
use super::{drive, sampled, task};
use crate::elf::{Binary, FileOffset};
use crate::process::{Backing, Mapping};
use crate::sampler::Sample;
use crate::unwind::Cut;

const LEAF: &str = concat!(module_path!(), "::leaf");
const ROOT: &str = concat!(module_path!(), "::root");

/// It calls nothing, so nothing is inlined into it.
#[inline(never)]
fn leaf() -> u32 {
    0x1eaf
}

#[inline(never)]
fn root() -> u32 {
    0x7007
}

fn address(function: fn() -> u32) -> u64 {
    function as usize as u64
}

/// A sample of this test program, `offset` bytes into `leaf`, as if `root` had called it.
fn in_leaf(tgid: u32, offset: u64) -> Sample {
    let maps = procfs::process::Process::myself().unwrap().maps().unwrap();
    let code = maps
        .iter()
        .find(|map| (map.address.0..map.address.1).contains(&address(leaf)))
        .unwrap();
    let binary = Binary::new(File::open("/proc/self/exe").unwrap(), "/bin/w".into(), None);
    let mut sample = task(tgid, "w;1");
    Arc::make_mut(&mut sample.space.mappings).insert(Mapping {
        start: code.address.0,
        end: code.address.1,
        offset: FileOffset(code.offset),
        backing: Backing::File(binary.into()),
    });
    sample.user = [address(leaf) + offset, address(root) + 1].into();
    sample
}

fn cut(sample: Sample) -> Sample {
    Sample {
        cut: Some(Cut::NoRule),
        ..sample
    }
}

#[test]
fn each_mode_has_its_own_lines() {
    let (leaf, root) = (address(leaf), address(root) + 1);
    let samples = [(in_leaf(1, 0), 2)];
    for (key, expected) in [
        (
            "kstack, ustack",
            format!(", \n    {LEAF}+0\n    {ROOT}+1\n"),
        ),
        (
            "ustack(perf, 1)",
            format!("\n\t{leaf:x} {LEAF}+0 (/bin/w)\n"),
        ),
        ("ustack(raw)", format!("\n{leaf:x}\n{root:x}\n")),
        (
            &format!("func, usym({root}), usym(16), len(ustack)"),
            format!("{LEAF}, {ROOT}, 0x10, 2"),
        ),
    ] {
        let output = sampled(&format!("{{ @[{key}] = count() }}"), Text, &samples).output;
        assert_eq!(output, format!("\n\n@[{expected}]: 2\n"));
    }
    let output = sampled("{ print(ustack(1)) }", Text, &samples).output;
    assert_eq!(output, format!("\n        {LEAF}+0\n\n\n\n"));
}

#[test]
fn addresses_and_processes_are_keys_in_text_but_not_in_folded_lines() {
    let samples = [(in_leaf(1, 0), 1), (in_leaf(1, 1), 2), (in_leaf(2, 1), 4)];
    let rest = "{ @[ustack] = count() }";
    assert_eq!(
        sampled(rest, Text, &samples).output.matches("@[").count(),
        3
    );
    assert_eq!(
        sampled(rest, Folded, &samples).output,
        format!("{ROOT};{LEAF} 7\n")
    );
    let greatest = sampled("{ @[ustack] = max(pid) }", Folded, &samples).output;
    assert_eq!(
        greatest,
        format!("# ebprof type=value unit=count 0\n{ROOT};{LEAF} 2\n")
    );
}

#[test]
fn a_missing_root_is_marked_unless_the_limit_was_reached() {
    let samples = [(cut(in_leaf(1, 0)), 1)];
    let marked = sampled("{ @[ustack(3)]++ }", Text, &samples);
    assert!(
        marked.output.ends_with("+1\n    [truncated]\n]: 1\n"),
        "{marked:?}"
    );
    assert!(
        marked.notices[0].starts_with("1 sample (100.0%) truncated"),
        "{marked:?}"
    );
    let limited = sampled("{ @[ustack(2)]++ }", Text, &samples);
    assert!(
        limited.output.ends_with("+1\n]: 1\n") && limited.notices.is_empty(),
        "{limited:?}"
    );
    let folded = sampled("{ @[ustack(folded)]++ }", Text, &samples);
    assert_eq!(folded.output, format!("[truncated];{ROOT};{LEAF} 1\n"));
}

#[test]
fn an_unnamed_frame_is_an_address_and_is_reported() {
    let sample = Sample {
        user: [0x1234].into(),
        ..task(1, "w")
    };
    let outcome = sampled("{ @[ustack(perf)]++ }", Text, &[(sample, 1)]);
    assert_eq!(outcome.output, "\n\n@[\n\t1234 0x1234 ([unknown])\n]: 1\n");
    assert_eq!(
        outcome.notices,
        ["1 sample (100.0%) with frames whose mapping is not known"]
    );
}

#[test]
fn folded_lines_have_one_order_and_nothing_beside_them() {
    let samples = [(
        Sample {
            kernel: [16].into(),
            ..in_leaf(1, 0)
        },
        3,
    )];
    for key in [
        "comm, ustack(folded), kstack",
        "kstack(folded), comm, ustack",
    ] {
        let rest = format!(r#"{{ @[{key}]++; @other = count(); printf("text\n") }}"#);
        let output = sampled(&rest, Text, &samples).output;
        let is_in_order =
            output.starts_with(&format!("w:1;{ROOT};{LEAF};[")) && output.ends_with("]_[k] 3\n");
        assert!(is_in_order && output.lines().count() == 1, "{output}");
    }
}

#[test]
fn a_sample_without_frames_counts_as_the_other_side() {
    let samples = [(task(1, "w"), 2)];
    assert_eq!(
        sampled("{ @[kstack(folded)]++ }", Text, &samples).output,
        "[user] 2\n"
    );
    assert_eq!(
        sampled("{ @[ustack(folded), comm]++ }", Text, &samples).output,
        "w;[kernel] 2\n"
    );
}

#[test]
fn names_outlive_their_file() {
    let outcome = drive("profile:hz:99 { @[ustack]++ }", Text, |interpreter| {
        let sample = in_leaf(1, 0);
        let Backing::File(binary) = sample.space.mappings.as_slice()[0].backing.clone() else {
            panic!("the mapping is of a file");
        };
        interpreter
            .run(0, Some(&sample), &mut Default::default(), 1)
            .unwrap();
        drop(sample);
        assert_eq!(Arc::strong_count(&binary), 1);
    });
    assert!(outcome.output.contains(LEAF), "{outcome:?}");
}

#[test]
fn demangling_can_be_turned_off() {
    let source = "config = { cpp_demangle = 0 } profile:hz:99 { print(func) }";
    let outcome = drive(source, Text, |interpreter| {
        interpreter
            .run(0, Some(&in_leaf(1, 0)), &mut Default::default(), 1)
            .unwrap()
    });
    assert!(
        outcome.output.starts_with('_') && outcome.output.contains("4leaf"),
        "{outcome:?}"
    );
}

#[test]
fn folded_lines_say_what_the_program_counted() {
    for (program, fields) in [
        ("profile:hz:99 { @[comm] = count(); }", ""),
        (
            "profile:hz:49 { @[comm]++; }",
            "type=cpu unit=samples rate=49Hz",
        ),
        (
            "profile:ms:2 { @[comm] = count(); }",
            "type=cpu unit=samples rate=500Hz",
        ),
        (
            "profile:s:3 { @[comm] = count(); }",
            "type=ticks unit=count",
        ),
        (
            "software:faults:10 { @[comm] = count(); }",
            "type=faults unit=samples",
        ),
        (
            "profile:hz:99 { @[comm] = sum(cpu + 1); }",
            "type=value unit=count",
        ),
        (
            "profile:hz:99, profile:hz:49 { @[comm]++; }",
            "type=value unit=count",
        ),
    ] {
        let outcome = super::drive(
            program,
            crate::script::OutputFormat::Folded,
            |interpreter| {
                interpreter
                    .run(0, Some(&task(7, "app")), &mut Default::default(), 2)
                    .unwrap();
            },
        );
        let header = match fields {
            "" => String::new(),
            fields => format!("# ebprof {fields} 0\n"),
        };
        assert_eq!(outcome.output, header + "app 2\n", "{program}");
    }
}
