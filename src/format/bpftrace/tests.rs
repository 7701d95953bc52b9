use proptest::prelude::*;

use crate::format::testing::{convert, refusal, seeded};
use crate::format::{KernelStack, Options, Prints};

fn read(text: &str) -> (String, String) {
    convert(text, &Options::default())
}

#[test]
fn every_stack_mode_gives_plain_names() {
    for (frames, stack) in [
        (
            "    [inlined] step@a.c:3\n    f(int)+4@a.c:9\n    main+1",
            "main;f;step",
        ),
        (
            "\t5579ce05b18d leaf+20 (/bin/w)\n\t7f01 0x7f01 ([unknown])",
            "0x7f01;leaf",
        ),
        (
            "ffffffff81ee9324\nffffffff817d09ff",
            "0xffffffff817d09ff_[k];0xffffffff81ee9324_[k]",
        ),
    ] {
        assert_eq!(
            read(&format!("@[\n{frames}\n]: 2")),
            (format!("{stack} 2\n"), String::new())
        );
    }
}

#[test]
fn an_empty_stack_stands_for_the_other_side() {
    assert_eq!(
        read("@[\n    vfs_read+1\n]: 1\n@[]: 5").0,
        "[user] 5\nvfs_read_[k] 1\n"
    );
    assert_eq!(
        read("@[\n    main+1\n, w]: 1\n@[\n, w]: 5").0,
        "w;[kernel] 5\nw;main 1\n"
    );
}

#[test]
fn a_guess_at_the_kernel_stack_is_said_and_can_be_overridden() {
    let text = "@[\n    a+1\n, \n    b+1\n]: 1";
    assert!(read(text).1.contains("--kernel-stack"));
    let options = Options {
        kernel_stack: Some(KernelStack::Second),
        ..Options::default()
    };
    assert_eq!(
        convert(text, &options),
        ("a;b_[k] 1\n".into(), String::new())
    );
}

#[test]
fn each_sample_counts_once_however_often_it_is_printed() {
    let print = |a, b| format!("@[a]: {a}\n@[b]: {b}\n\n");
    for (text, folded) in [
        (print(1, 2).repeat(2), "a 1\nb 2\n"),
        (print(1, 2) + &print(3, 5), "a 3\nb 5\n"),
        (print(3, 5) + &print(1, 2), "a 4\nb 7\n"),
        (print(3, 5) + &print(1, 2).repeat(2), "a 4\nb 7\n"),
    ] {
        let (stacks, warnings) = read(&text);
        assert_eq!(stacks, folded);
        assert!(warnings.starts_with("line 4: @ is printed again"));
    }
    let options = Options {
        prints: Some(Prints::Sum),
        ..Options::default()
    };
    assert_eq!(convert(&print(1, 2).repeat(2), &options).0, "a 2\nb 4\n");
    let run = format!("Attaching 1 probe...\n{}", print(1, 2));
    assert_eq!(read(&run.repeat(2)).0, "a 2\nb 4\n");
}

#[test]
fn maps_stay_apart_and_what_is_skipped_is_said() {
    let text = "hello\n@c[w]: 9\n@k[\n    vfs_read+1\n]: 1\n@u[\n    main+1\n]: 2\n";
    let (stacks, warnings) = read(text);
    assert_eq!(stacks, "@k;vfs_read_[k] 1\n@u;main 2\n");
    assert!(
        ["line 1: skipped `hello`", "stacks: @c", "--map"]
            .iter()
            .all(|w| warnings.contains(w))
    );
    let options = Options {
        map: Some("@u".into()),
        ..Options::default()
    };
    assert_eq!(convert(text, &options).0, "main 2\n");
}

#[test]
fn text_that_is_cut_is_refused() {
    assert!(refusal("@[]: 1\n@[\n    f+1\n").contains("begins on line 2"));
    assert!(refusal("    f+1\n]: 1\n@[]: 1\n").contains("line 2: `]: 1` ends an entry"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_key_order_and_layout_reads_alike(
        order in Just([0, 1, 2]).prop_shuffle(),
        is_current: bool,
        user in prop::collection::vec("f[a-z]{0,4}", 0..4),
        count in 2..1000u64,
    ) {
        let stack = |frames: &[&str]| {
            let indent = if is_current { "        " } else { "    " };
            let lines: String = frames.iter().rev().map(|f| format!("{indent}{f}+{count}\n")).collect();
            if lines.is_empty() && !is_current { lines } else { format!("\n{lines}") }
        };
        let entry = |kernel: &[&str], user: &[&str], count| {
            let parts = [stack(kernel), stack(user), "[NET 0]".to_owned()];
            format!("@s[{}]: {count}\n", order.map(|part| &*parts[part]).join(", "))
        };
        let user: Vec<_> = user.iter().map(String::as_str).collect();
        let text = entry(&["do_syscall_64", "x"], &["z"], 1) + &entry(&[], &user, count);
        let line = [&["[NET 0]"], &user[..]].concat().join(";");
        let folded = format!("{line} {count}\n[NET 0];z;do_syscall_64_[k];x_[k] 1\n");
        prop_assert_eq!(read(&text), (folded, String::new()));
    }

    #[test]
    fn no_text_panics(text in "@\\[\n(@|\\[|\\]: 1|, |\n|é|0x1| |\\(|\\)|\\+1|:){0,30}") {
        if let Err(error) = crate::format::read(&mut text.as_bytes(), "test") {
            prop_assert!(crate::error::remedy(&error).is_some());
        }
    }
}
