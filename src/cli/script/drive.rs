//! Runs a compiled bpftrace program, and handles its signals, its COMMAND and its output.

use std::cell::{Cell, RefCell};
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::args::{Args, Buffering, Format};
use crate::cli::console::say;
use crate::cli::deliver::{Stopped, deliver};
use crate::cli::launch::{self, Launch};
use crate::cli::output::{self, Delivery, Output};
use crate::cli::stop::{self, Reason, Stopper};
use crate::cli::summary;
use crate::error::{self, with_help};
use crate::plural::counted;
use crate::process;
use crate::script::{Attached, Interpreter, Outcome, OutputFormat, Program, Running, Setup};
use crate::sys::child::Child;
use crate::sys::signals::{self, Signals};

/// A reader that was gone this long before a signal arrived was not killed by it.
const LEFT_BY_ITSELF: Duration = Duration::from_millis(500);

pub fn run(args: &Args, program: &Program) -> Result<u8> {
    args.pid.into_iter().try_for_each(process::check_pid)?;
    let output = Output::open(args.output.as_deref())?;
    // The final maps cannot be produced again. So a pipe is opened a second time, to deliver them
    // with the same care as a recording.
    let pipe = (output.is_pipe()).then(|| Output::open(args.output.as_deref()));
    let pipe = pipe.transpose()?;
    let stopper = Stopper::new(args.command.is_none() && output.is_pipe())?;
    signals::block(&[libc::SIGUSR1]);
    let launch = hold(args, program, &stopper)?;
    let cpid = launch.as_ref().map(Launch::pid);
    let setup = Setup {
        format: match args.format {
            Format::Text => OutputFormat::Text,
            Format::Json => OutputFormat::Json,
            Format::Folded => OutputFormat::Folded,
        },
        cpid: cpid.unwrap_or(0),
        sources: args.symbols.sources()?,
    };
    let print_requests = Signals::open(&[libc::SIGUSR1]).context("cannot watch for signals")?;
    let command = launch.as_ref().map(|it| (it.pid(), it.program().clone()));
    let start = Cell::new(Some((Attached::new(program, args.pid, command)?, setup)));
    let driver = RefCell::new(Driver {
        args,
        program,
        stopper,
        print_requests,
        launch,
        command: None,
        pipe,
        reader_gone_at: None,
        ended: None,
    });
    let written = output.write(&|out| {
        let (attached, setup) = start.take().context("the program has already run")?;
        driver.borrow_mut().drive(attached, setup, out)
    });
    driver.into_inner().conclude(written)
}

fn hold(args: &Args, program: &Program, stopper: &Stopper) -> Result<Option<Launch>> {
    let Some(line) = &args.command else {
        return Ok(None);
    };
    let words = line.as_bytes().split(|&byte| byte == b' ');
    let argv: Vec<OsString> = (words.filter(|word| !word.is_empty()))
        .map(|word| OsStr::from_bytes(word).into())
        .collect();
    let options = launch::Options {
        as_root: args.as_root,
        stdout_to_stderr: args.output.is_none()
            && (args.format == Format::Folded || program.has_folded_key()),
    };
    Launch::hold(&argv, options, stopper).map(Some)
}

struct Driver<'a> {
    args: &'a Args,
    program: &'a Program,
    stopper: Stopper,
    print_requests: Signals,
    launch: Option<Launch>,
    command: Option<Child>,
    /// A second handle on the output, if that is a pipe.
    pipe: Option<Output>,
    reader_gone_at: Option<Instant>,
    /// How the program ended. It stays `None` if the output failed, and is an error if the command
    /// could not be started.
    ended: Option<Result<Ended>>,
}

struct Ended {
    outcome: Outcome,
    stopped: Stopped,
    /// What the program printed after it was stopped. This is buffered only if the output is a
    /// pipe.
    tail: Vec<u8>,
    printed_before_stop: bool,
}

/// Lets the driver flush and redirect what the interpreter writes to.
struct Sink<'a> {
    out: RefCell<&'a mut dyn Write>,
    tail: RefCell<Option<Vec<u8>>>,
    has_printed: Cell<bool>,
}

impl Write for &Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut *self.tail.borrow_mut() {
            Some(tail) => tail.write(bytes),
            None => {
                self.has_printed
                    .set(self.has_printed.get() || !bytes.is_empty());
                self.out.borrow_mut().write(bytes)
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.borrow_mut().flush()
    }
}

impl Driver<'_> {
    fn drive(&mut self, attached: Attached<'_>, setup: Setup, out: &mut dyn Write) -> Result<()> {
        let sink = Sink {
            out: RefCell::new(out),
            tail: RefCell::new(None),
            has_printed: Cell::new(false),
        };
        let mut writer = &sink;
        let mut interpreter = Interpreter::new(self.program, setup, &mut writer);
        if !self.args.quiet {
            interpreter.announce()?;
        }
        let mut running = attached.begin(interpreter)?;
        if !self.args.quiet && self.args.format != Format::Json {
            let probes = counted(self.program.probes.len() as u64, "probe");
            say(format_args!("Attaching {probes}..."));
        }
        (&sink).flush()?;
        let launch = self.launch.take().filter(|_| !running.has_exited());
        match launch.map(Launch::release).transpose() {
            Ok(command) => self.command = command,
            Err(failure) => {
                self.ended = Some(Err(failure));
                anyhow::bail!("the command did not start");
            }
        }
        let stopped = Stopped {
            reason: self.go_on(&mut running, &sink)?,
            at: Instant::now(),
        };
        *sink.tail.borrow_mut() = self.pipe.is_some().then(Vec::new);
        let outcome = self.stopper.run_interruptibly(|| running.finish())??;
        self.ended = Some(Ok(Ended {
            outcome,
            stopped,
            tail: sink.tail.take().unwrap_or_default(),
            printed_before_stop: sink.has_printed.get(),
        }));
        Ok(())
    }

    fn go_on(&mut self, running: &mut Running<'_>, mut sink: &Sink<'_>) -> io::Result<Reason> {
        loop {
            let mut result = Ok(());
            let reason = self.stopper.wait(running.time_to_tick(), || {
                if running.has_exited() {
                    return true;
                }
                result = match self.print_requests.next() {
                    Some(_) => running.print_maps(),
                    None => running.take_samples(),
                };
                if result.is_ok() && self.args.buffering != Buffering::Full {
                    result = sink.flush();
                }
                if (self.pipe.as_ref()).is_some_and(|pipe| pipe.reader_gone_within(Duration::ZERO))
                {
                    self.reader_gone_at.get_or_insert_with(Instant::now);
                }
                let is_over = match (&mut self.command, self.args.pid) {
                    (Some(command), _) => command.status().is_some(),
                    (None, Some(pid)) => !process::is_alive(pid),
                    (None, None) => !running.has_events(),
                };
                is_over || result.is_err() || running.has_exited() || running.has_failed()
            });
            result?;
            match reason {
                Reason::Deadline => running.tick()?,
                _ => return Ok(reason),
            }
        }
    }

    fn conclude(mut self, written: Result<Delivery>) -> Result<u8> {
        let ended = self.ended.take().transpose().map_err(|failure| {
            // The error is rebuilt without its context, which would select the exit status that
            // `record` uses for a COMMAND.
            let remedy = error::remedy(&failure).unwrap_or_default();
            with_help(format_args!("{failure:#}"), remedy)
        })?;
        if let Some(command) = self.command.as_mut()
            && command.status().is_none()
        {
            let reason = ended.as_ref().map(|ended| ended.stopped.reason);
            stop::forward_stop(reason.unwrap_or(Reason::Done), command);
        }
        let delivery = written?;
        let Some(Ended {
            outcome,
            stopped,
            tail,
            printed_before_stop,
        }) = ended
        else {
            return Ok(0);
        };
        self.report(&outcome);
        if let Some(pipe) = self.pipe.take() {
            // A reader such as `head` that took a part and left by itself does not want the rest.
            let left_early = |at: Instant| at + LEFT_BY_ITSELF <= stopped.at;
            let may_be_killed = matches!(stopped.reason, Reason::Signal(_))
                && !self.reader_gone_at.is_some_and(left_early);
            let has_read = printed_before_stop && delivery == Delivery::Done;
            let needs_rescue = outcome.counts.samples > 0 && (may_be_killed || !has_read);
            let render = |out: &mut dyn Write| Ok(out.write_all(&tail)?);
            self.stopper.run_interruptibly(|| match needs_rescue {
                false => pipe.write(&render).map(drop),
                true => deliver(pipe, stopped, "txt", &render),
            })??;
        }
        if let Some(command) = &mut self.command {
            output::close_stdout();
            self.stopper.wait_for_exit(command);
        }
        outcome.failure.map_or(Ok(outcome.status), Err)
    }

    fn report(&self, outcome: &Outcome) {
        if !self.args.no_warnings {
            summary::warn(&outcome.notices);
        }
        if self.args.verbose {
            let counts = outcome.counts;
            say(format_args!(
                "{} samples: {} counted in the kernel, {} lost",
                counts.samples, counts.collapsed_in_kernel, counts.lost
            ));
        }
    }
}
