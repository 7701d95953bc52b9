//! `ebprof -e PROGRAM` and `ebprof FILE.bt`: bpftrace's command line.

mod args;
mod drive;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};

use crate::cli::console::say;
use crate::cli::output::Output;
use crate::cli::status::ERROR;
use crate::error::{Help, printable_line, with_help};
use crate::script::{self, Inputs, Search};

pub use args::Args;

pub fn run(args: &Args) -> Result<u8> {
    let search = Search {
        pid: args.pid,
        debug_directories: &args.symbols.sources()?.directories,
        allow_unsafe: args.allow_unsafe,
    };
    let first = args.operands.first();
    if args.list && args.program.is_none() && !first.is_some_and(|it| Path::new(it).is_file()) {
        let pattern = first.map_or("*".into(), |it| it.to_string_lossy());
        return print_lines(args, &script::list(&pattern, search, args.verbose)?);
    }
    let (source_name, source, parameters) = match (&args.program, args.operands.as_slice()) {
        (Some(text), rest) => ("stdin".into(), text.as_encoded_bytes().to_vec(), rest),
        (None, [file, rest @ ..]) if file == "-" => ("stdin".into(), read(io::stdin())?, rest),
        (None, [file, rest @ ..]) => {
            let source = (File::open(file).and_then(read))
                .with_context(|| format!("cannot read the program {}", file.display()))
                .help("name a bpftrace program's file, or a command from `ebprof --help`")?;
            (file.to_string_lossy(), source, rest)
        }
        (None, []) => {
            return Err(with_help(
                "there is no program to run",
                "give one with -e or as a file, or start with a command such as `ebprof record`",
            ));
        }
    };
    let parameters: Vec<_> = parameters.iter().map(|p| p.display().to_string()).collect();
    let compiled = script::compile(&Inputs {
        source_name: &source_name,
        source: &source,
        parameters: &parameters,
        search,
        has_command: args.command.is_some(),
        env: &|name| std::env::var(name).ok(),
    });
    match compiled {
        Ok((program, warnings)) => {
            for warning in warnings.iter().filter(|_| !args.no_warnings) {
                say(warning.to_string().trim_end());
            }
            match args.list {
                true => print_lines(
                    args,
                    &Vec::from_iter(program.probes.into_iter().map(|it| it.name)),
                ),
                false => drive::run(args, &program),
            }
        }
        Err(mistake) => {
            say(mistake.to_string().trim_end());
            Ok(ERROR)
        }
    }
}

fn print_lines(args: &Args, lines: &[String]) -> Result<u8> {
    let text = String::from_iter(lines.iter().map(|line| printable_line(line) + "\n"));
    let output = Output::open(args.output.as_deref())?;
    output
        .write(&|out| Ok(out.write_all(text.as_bytes())?))
        .map(|_| 0)
}

fn read(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // One byte more than the limit is read, so that the compiler reports that the program is too
    // long.
    source
        .take(script::MAX_SOURCE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}
