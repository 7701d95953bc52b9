//! Recognizes the text of tools whose formats ebprof does not read, so that a refusal can name it.
//!
//! Much of that text has lines that end in a number, and would otherwise pass for folded stacks.

use super::{is_decimal, is_hex};
use crate::error::with_help;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ForeignFormat {
    format: &'static str,
    remedy: &'static str,
}

impl ForeignFormat {
    pub fn refusal(self) -> anyhow::Error {
        let cause = format!("it is {}, which ebprof does not read", self.format);
        with_help(cause, self.remedy)
    }
}

const ORIGINAL: &str = "give the profile as folded stacks or pprof";

/// The format of a text that begins with `line`, if that alone decides.
pub fn by_first_line(line: &str) -> Option<ForeignFormat> {
    let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| line.starts_with(prefix));
    let (format, remedy) = if begins(&["{\"type\": "]) {
        (
            "bpftrace's JSON",
            "give the text that bpftrace prints without `-f json`",
        )
    } else if matches!(line, "{" | "[") || begins(&["{\"", "[{", "{ \"", "[ {"]) {
        ("JSON, such as speedscope's or a browser's", ORIGINAL)
    } else if begins(&["<?xml", "<!DOCTYPE", "<!doctype", "<svg", "<html"]) {
        ("XML, SVG or another tool's HTML", ORIGINAL)
    } else {
        return None;
    };
    Some(ForeignFormat { format, remedy })
}

/// The format of which `line` is typical.
pub fn by_line(line: &str) -> Option<ForeignFormat> {
    let text = line.trim_start();
    let is_indented = text.len() < line.len();
    let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix));
    let (first, rest) = text.split_once(' ').unwrap_or((text, ""));
    let is_address = |word: &str| word.strip_prefix("0x").is_some_and(is_hex);
    let (format, remedy) = if (begins(&["CPU "]) && text.ends_with("FUNCTION:NAME"))
        || (is_indented && first.contains('`') && rest.is_empty())
    {
        (
            "DTrace's output",
            "fold it with `inferno-collapse-dtrace` or `stackcollapse.pl`",
        )
    } else if is_address(first) && rest.starts_with(": ") {
        ("SystemTap's output", "fold it with `stackcollapse-stap.pl`")
    } else if is_indented && first == "-" && text.ends_with(')') && rest.starts_with("  ") {
        (
            "the multi-line output of a BCC tool",
            "run the tool with `-f`, which folds the stacks",
        )
    } else if begins(&["# Overhead ", "# Children "]) {
        (
            "the output of `perf report`",
            "give the text that `perf script` prints",
        )
    } else if first == "#0" && !rest.is_empty() && rest.starts_with(' ') {
        (
            "a backtrace from gdb or eu-stack",
            "fold it with `stackcollapse-gdb.pl` or `stackcollapse-elfutils.pl`",
        )
    } else if begins(&["Full thread dump ", "java.lang.Thread.State: "]) {
        (
            "a Java thread dump",
            "fold it with `stackcollapse-jstack.pl`",
        )
    } else if begins(&["--- Execution profile ---"]) {
        (
            "async-profiler's text report",
            "run async-profiler with `-o collapsed`",
        )
    } else if begins(&["Samples:"]) && rest.is_empty()
        || begins(&[
            "Showing nodes accounting for ",
            "-----------+----",
            "PeriodType: ",
        ])
        || (rest.starts_with("profile: total ") || text.starts_with("heap profile: "))
    {
        (
            "a text form of a pprof profile",
            "give the pprof file itself",
        )
    } else if first == "goroutine"
        && rest.split(' ').next().is_some_and(is_decimal)
        && text.ends_with("]:")
    {
        ("a dump of Go's goroutines", "give a pprof file instead")
    } else if begins(&[
        "# callgrind format",
        "events: Ir",
        "creator: callgrind",
        "creator: xdebug",
    ]) {
        ("Callgrind's format", ORIGINAL)
    } else if begins(&["Flat profile:"]) {
        ("gprof's report", ORIGINAL)
    } else if begins(&["ncalls  tottime "]) {
        ("cProfile's report", ORIGINAL)
    } else if begins(&["Analysis of sampling "]) {
        (
            "the output of macOS's `sample`",
            "fold it with `inferno-collapse-sample`",
        )
    } else if begins(&["Function Stack,CPU Time"]) {
        ("VTune's CSV", "fold it with `inferno-collapse-vtune`")
    } else if begins(&["Level,Function Name,"]) {
        (
            "Visual Studio's CSV",
            "fold it with `inferno-collapse-vsprof`",
        )
    } else if text.contains("Time and Allocation Profiling Report") {
        ("GHC's report", "fold it with `inferno-collapse-ghcprof`")
    } else {
        return None;
    };
    Some(ForeignFormat { format, remedy })
}

#[cfg(test)]
mod tests {
    use crate::format::testing::{parse, refusal};

    #[test]
    fn other_tools_text_is_refused_by_name() {
        for (text, name) in [
            (
                "\n\n    libc`read+0x7\n    app`main+0x20\n      12\n",
                "DTrace",
            ),
            (
                " 0xffffffff81000010 : idle+0xb/0x10 [kernel]\n\t24\n",
                "SystemTap",
            ),
            (
                "    read\n    main\n    -                app (412)\n        7\n",
                "BCC",
            ),
            (
                "# Samples: 4K\n# Overhead  Command\n  50.00%  app  [.] f 1\n",
                "perf report",
            ),
            ("Thread 1\n#0  0x00007f00 in read () at a.c:12\n", "gdb"),
            (
                "\"main\" #1\n   java.lang.Thread.State: RUNNABLE\n",
                "Java thread dump",
            ),
            ("goroutine profile: total 4\n1 @ 0x43 0x44\n", "pprof"),
            ("events: Ir\nfn=main\n16 20\n17 400\n", "Callgrind"),
            ("{\"$schema\":\"x\",\"a;b\": 1\n}", "JSON"),
            ("<?xml version=\"1.0\"?>\nvar a; b = 1\n", "SVG"),
            (
                "    read\n    main\n      12\n\n    main\n      3\n",
                "one frame a line",
            ),
            (
                "        Worker 1 10717 \n        Worker 1 10717 \n",
                "perf script",
            ),
            ("  20000000 \n  20000000 \n", "perf script"),
        ] {
            let error = refusal(text);
            assert!(error.contains(name), "{name}: {error}");
        }
    }

    #[test]
    fn folded_stacks_may_quote_those_tools() {
        for text in [
            "# Overhead of the cache\napp;f 5\n",
            "libc`read 2\napp`main 3\n",
            "{closure} 5\n",
            "Monday's run\nf 2\ng 3\n",
        ] {
            assert_eq!(parse(text).total(), 5, "{text}");
        }
    }
}
