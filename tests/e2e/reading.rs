//! Reads what other profilers print, and files as people save them.

use std::process::Command;

use crate::support::folded::Folded;
use crate::support::scene::assert_fails;
use crate::support::workload::{Running, build};
use crate::support::{ebprof, succeed, text};

/// The folded output and the messages.
fn convert(bytes: &[u8]) -> (String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let output = succeed(ebprof().arg("convert").arg(file.path()));
    (text(&output.stdout), text(&output.stderr))
}

const FLAGS: &[&str] = &["-O1", "-fno-omit-frame-pointer"];

#[test]
fn perf_script_text_gives_one_profile_whatever_its_fields() {
    let dir = tempfile::tempdir().unwrap();
    let program = build("shares.c", &dir.path().join("Worker 1"), FLAGS);
    let perf = |arguments: &str| {
        let mut perf = Command::new("perf");
        perf.current_dir(&dir).args(arguments.split(' '));
        perf
    };
    let record = "record -gNB --no-bpf-event -e cpu-clock:u -c 4000000 -k mono --sample-cpu -dW --phys-data \
        --data-page-size --code-page-size --user-regs=ax -o data --";
    succeed(perf(record).arg(program).arg("0.2"));
    let samples = text(&succeed(&mut perf("script -i data -F period")).stdout)
        .lines()
        .count();
    let read = |arguments: &str| {
        let script = succeed(&mut perf(&format!("script -i data {arguments}")));
        Folded::parse(convert(&script.stdout).0.as_bytes()).stacks
    };
    for chains in ["", "-G "] {
        let plain = read(&format!("{chains}--header"));
        let total: u64 = plain.iter().map(|(_, weight)| weight).sum();
        assert_eq!(total, samples as u64 * 4_000_000);
        assert!(plain.iter().all(|(frames, _)| frames[0] == "Worker_1"));
        for fields in [
            "+pid,+misc,+tod",
            "-time",
            "-time,+misc",
            "+addr,+weight,+data_src",
            "+phys_addr",
            "+phys_addr,+data_page_size,+code_page_size",
            "+uregs,+insnlen,+insn",
        ] {
            assert_eq!(
                read(&format!("{chains}-F {fields}")),
                plain,
                "{chains}{fields}"
            );
        }
        // Without the event, nothing says that the periods are times.
        let counts = Vec::from_iter(plain.iter().map(|(f, ns)| (f.clone(), ns / 4_000_000)));
        for fields in [
            "-event",
            "-time,-event",
            "comm,ip,sym,dso",
            "comm,tid,misc,ip,sym,dso",
            "comm,period,ip,sym,dso",
        ] {
            assert_eq!(
                read(&format!("{chains}-F {fields}")),
                counts,
                "{chains}{fields}"
            );
        }
        let nameless = read(&format!("{chains}-F ip,sym"));
        assert_eq!(nameless.iter().map(|(_, n)| n).sum::<u64>(), samples as u64);
    }
}

#[test]
fn a_map_that_bpftrace_prints_twice_counts_once() {
    let dir = tempfile::tempdir().unwrap();
    let program = build("shares.c", &dir.path().join("shares"), FLAGS);
    let target = Running::start(Command::new(program).arg("60"));
    let program = format!(
        "profile:hz:199 /pid == {}/ {{ @s[ustack, comm, kstack] = count(); @n++; \
         if (@n >= 40) {{ exit(); }} }} END {{ print(@s); }}",
        target.pid()
    );
    let printed = succeed(Command::new("bpftrace").args(["-e", &program])).stdout;
    let printed = text(&printed);
    let counts = printed.lines().filter_map(|line| line.rsplit_once("]: "));
    let twice: u64 = counts.map(|(_, count)| count.parse::<u64>().unwrap()).sum();
    let (folded, messages) = convert(printed.as_bytes());
    assert_eq!(
        Folded::parse(folded.as_bytes()).total() * 2,
        twice,
        "{printed}"
    );
    assert!(
        folded.lines().all(|line| line.starts_with("shares;")),
        "{folded}"
    );
    assert!(messages.contains("@s is printed again"), "{messages}");
}

#[test]
fn utf16_reads_like_utf8() {
    let name = "é🔥".repeat(9000);
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let text = format!("\u{feff}application;{name} 3\r\n");
        let bytes: Vec<_> = text.encode_utf16().flat_map(order).collect();
        assert_eq!(convert(&bytes).0, format!("application;{name} 3\n"));

        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &bytes[2..]).unwrap();
        let cause = "UTF-16 without a byte order mark";
        assert_fails(ebprof().arg("convert").arg(file.path()), 2, cause);
    }
}

#[test]
fn banners_are_passed_over_and_titles_are_reported() {
    let (folded, messages) = convert(
        b"Friday's run\nSampling at 49 Hertz of PID 7... Hit Ctrl-C to end.\n^C\n\
          w;main;-;vfs_read_[k] 2\n[main tid=7];a/B.c_[j];a/B.d_[i] 3\n<module> (a.py:1) 4\n\
          py-spy> Wrote raw flamegraph data to 'x'. Samples: 4 Errors: 0\n",
    );
    let stacks =
        "<module> (a.py:1) 4\n[main tid=7];a/B.c_[j];a/B.d_[i] 3\nw;main;-;vfs_read_[k] 2\n";
    assert_eq!(folded, stacks);
    assert!(
        messages.contains("line 1: skipped `Friday's run`"),
        "{messages}"
    );
    assert_eq!(messages.lines().count(), 1, "{messages}");
}
