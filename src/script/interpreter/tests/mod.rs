//! Runs programs on made-up samples. The expected text and JSON are those of bpftrace 0.17.

mod maps;
mod stacks;
mod statements;

use super::{Interpreter, OutputFormat, Setup};
use crate::sampler::{Sample, TaskName};
use crate::script::check::{Inputs, Search, compile};
use crate::script::program::When;

#[derive(Debug)]
struct Outcome {
    output: String,
    notices: Vec<String>,
    status: Option<u8>,
}

/// Runs `BEGIN`, then whatever `feed` does, then `END`.
fn drive(source: &str, format: OutputFormat, feed: impl FnOnce(&mut Interpreter)) -> Outcome {
    let (program, _) = compile(&Inputs {
        source_name: "stdin",
        source: source.as_bytes(),
        parameters: &[],
        search: Search {
            allow_unsafe: true,
            ..Search::default()
        },
        has_command: true,
        env: &|_| None,
    })
    .unwrap();
    let mut output = Vec::new();
    let setup = Setup {
        format,
        cpid: 77,
        sources: Default::default(),
    };
    let mut interpreter = Interpreter::new(&program, setup, &mut output);
    let fire = |interpreter: &mut Interpreter, when| {
        if let Some(index) = program.probes.iter().position(|probe| probe.when == when) {
            interpreter.fire(index).unwrap();
        }
    };
    interpreter.announce().unwrap();
    fire(&mut interpreter, When::Begin);
    feed(&mut interpreter);
    fire(&mut interpreter, When::End);
    let status = interpreter.exit_status();
    let notices = interpreter.finish().unwrap();
    Outcome {
        output: String::from_utf8(output).unwrap(),
        notices: notices.into_iter().map(|notice| notice.what).collect(),
        status,
    }
}

fn begin(body: &str, format: OutputFormat) -> String {
    drive(&format!("BEGIN {{ {body} }}"), format, |_| ()).output
}

/// `rest` follows the name of a sampling probe.
fn sampled(rest: &str, format: OutputFormat, samples: &[(Sample, u64)]) -> Outcome {
    drive(&format!("profile:hz:99 {rest}"), format, |interpreter| {
        for (sample, weight) in samples {
            interpreter
                .run(0, Some(sample), &mut Default::default(), *weight)
                .unwrap();
        }
    })
}

fn task(tgid: u32, name: &str) -> Sample {
    let mut thread_name = TaskName::default();
    thread_name.0[..name.len()].copy_from_slice(name.as_bytes());
    Sample {
        tgid,
        thread_name,
        ..Sample::default()
    }
}
