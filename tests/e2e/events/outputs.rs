//! Each kind of profile keeps its type, its unit and its weights in files and on a server.

use std::process::Command;

use super::workload;
use crate::agent::node::Node;
use crate::support::folded::Folded;
use crate::support::recording::assert_near;
use crate::support::{ebprof, succeed, text};

fn stdout(arguments: &[&str]) -> String {
    text(&succeed(ebprof().args(arguments)).stdout)
}

#[test]
fn each_type_survives_the_formats_and_has_its_own_unit_and_colours() {
    let (program, directory) = (workload(), tempfile::tempdir().unwrap());
    let path = |name: &str| directory.path().join(name).display().to_string();
    let mut legends = std::collections::BTreeSet::new();
    for (options, work, header, unit) in [
        (
            &["--wall"][..],
            ["compete", "100"],
            "type=wall unit=microseconds",
            "µs of wall-clock time",
        ),
        (
            &["--memory"],
            ["calls", "1"],
            "type=memory unit=bytes",
            "bytes of memory growth",
        ),
        (
            &["--probe", "u:libc:fsync"],
            ["calls", "1"],
            "type=uprobe_libc_fsync unit=count",
            "events",
        ),
    ] {
        stdout(
            &[
                &["record", "-o", &path("a.html")],
                options,
                &["--", program.path()],
                &work,
            ]
            .concat(),
        );
        let folded = stdout(&["convert", &path("a.html")]);
        assert!(
            folded.starts_with(&format!("# ebprof {header} 0\n")),
            "{folded}"
        );
        stdout(&["convert", &path("a.html"), "-o", &path("a.pb.gz")]);
        assert_eq!(stdout(&["convert", &path("a.pb.gz")]), folded);
        let (report, svg) = (
            stdout(&["report", &path("a.pb.gz")]),
            stdout(&["svg", &path("a.pb.gz")]),
        );
        assert!(report.contains(unit) && svg.contains(unit), "{report}");
        if options == ["--wall"] {
            assert!(
                report
                    .lines()
                    .any(|it| it.contains(" spin ") && it.ends_with("[runnable]")),
                "{report}"
            );
        }
        let legend = svg.split_once("id=\"legend\"").unwrap().1;
        assert!(legends.insert(legend[..legend.find(" native").unwrap()].to_owned()));
    }
}

#[test]
fn the_agent_keeps_wall_clock_time_and_memory_beside_the_others() {
    let (node, program, directory) = (Node::new(), workload(), tempfile::tempdir().unwrap());
    let windows = directory.path().to_str().unwrap();
    let agent = node.agent_with(&format!(
        "output_dir = '{windows}'\ninterval = '400ms'\noff_cpu = true\nwall = true\nmemory = true\n\
         [[target]]\nservice = 'events'\ncmdline = '^\\S*events '"
    ));
    for work in [["compete", "1000"], ["touch", "huge"]] {
        succeed(&mut node.inside(Command::new(program.path()).args(work)));
    }
    let log = agent.stop();
    assert!(!log.contains("no known reason"), "{log}");
    let of = |kind| Folded::parse(stdout(&["convert", "--type", kind, windows]).as_bytes());
    let (wall, off_cpu, memory) = (of("wall"), of("offcpu"), of("memory"));
    assert_near(wall.under("live") as f64, 3e6, 0.15e6, &wall);
    assert_near(
        off_cpu.under("live;nap") as f64,
        wall.under("live;nap") as f64,
        3e4,
        &off_cpu,
    );
    assert!(
        off_cpu.under("spin") < 50_000 && off_cpu.under("[blocked]") == 0,
        "{off_cpu}"
    );
    assert_near(
        memory.under("touch_large") as f64,
        300e6 * 1.048576,
        30e6,
        &memory,
    );
    assert!(of("cpu").under("spin") > 20);
}
