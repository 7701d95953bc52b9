//! Shows the view until it is ended. It sleeps until a key, a signal or an increment comes.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
use ratatui_core::terminal::Terminal;
use rustix::time::{ClockId, clock_gettime};

use super::feed::Feed;
use crate::cli::console::say;
use crate::cli::encoding::Format;
use crate::cli::output;
use crate::cli::stop::{Reason, Stopper};
use crate::error::{Help, with_help};
use crate::sys::poll;
use crate::sys::screen::{self, Screen};
use crate::sys::signals::{self, Mask, Signals};
use crate::top::{AnsiBackend, App, KeyReader, Request};

/// A refresh waits for this many times the CPU time of the last one. So a huge profile is shown
/// less often, and refreshes take at most 1% of a core.
const REFRESH_COST_RATIO: u32 = 100;

/// Finds the terminal, and changes nothing on it.
pub fn open_screen() -> Result<Screen> {
    let remedy = "run it in a terminal (`ssh -t`, `docker run -it`), or use `ebprof record` and \
                  `ebprof report`";
    if !io::stdout().is_terminal() {
        return Err(with_help(
            "top needs a terminal, and stdout is none",
            remedy,
        ));
    }
    if std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
        let cause = "top needs a terminal that can move its cursor, and TERM is `dumb`";
        return Err(with_help(cause, remedy));
    }
    let input = match io::stdin().is_terminal() {
        true => io::stdin().as_fd().try_clone_to_owned(),
        false => File::open("/dev/tty").map(Into::into),
    };
    let input = input.context("top needs a terminal to read keys from");
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    Ok(Screen::new(input.help(remedy)?, output))
}

pub struct EventLoop {
    screen: Screen,
    signals: Signals,
    /// The signal mask without the signals that only the view handles.
    outer_mask: Mask,
    format: Format,
    saved: Vec<PathBuf>,
}

impl EventLoop {
    /// Call this before any thread starts. The [`Stopper`] has blocked the requests to stop.
    pub fn new(screen: Screen, format: Format, _: &Stopper) -> Result<Self> {
        let mut wanted = vec![SIGQUIT, SIGTSTP, SIGCONT, SIGWINCH];
        let outer_mask = signals::block(&wanted);
        wanted.extend([SIGINT, SIGTERM, SIGHUP, SIGCHLD]);
        Ok(Self {
            screen,
            signals: Signals::open(&wanted).context("cannot watch for signals")?,
            outer_mask,
            format,
            saved: Vec::new(),
        })
    }

    /// Returns why the view ended. The terminal is restored by then, also after an error.
    pub fn run(&mut self, app: &mut App, feed: Option<&mut Feed>) -> Result<Reason> {
        let outcome = self.show(app, feed);
        screen::leave();
        self.outer_mask.restore();
        match outcome {
            // The terminal fails a moment before the signal for its hang-up comes.
            Err(_) if !self.screen.output().is_terminal() => Ok(Reason::Key),
            outcome => outcome,
        }
    }

    pub fn list_saved_files(&self) {
        for path in &self.saved {
            say(format_args!("wrote {}", path.display()));
        }
    }

    fn show(&mut self, app: &mut App, mut feed: Option<&mut Feed>) -> Result<Reason> {
        let has_color = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let mut terminal = Terminal::new(AnsiBackend::new(self.screen.output(), has_color))?;
        let (mut keys, mut is_entered, mut is_stale) = (KeyReader::default(), false, true);
        let (mut next_refresh, mut may_stop) = (Instant::now(), true);
        loop {
            while let Some(signal) = self.signals.next() {
                match signal.number {
                    SIGCHLD => {}
                    SIGWINCH => is_entered = false,
                    SIGCONT => (is_entered, may_stop) = (false, true),
                    SIGTSTP => {
                        screen::leave();
                        signals::raise_unblocked(SIGTSTP);
                        is_entered = false;
                    }
                    _ => return Ok(Reason::Signal(signal)),
                }
            }
            if !is_entered {
                // Setting the mode would stop ebprof too, but where no `kill` could end it. The
                // signal has no effect on a job without a shell, so it is not raised twice.
                if self.screen.is_in_background() && std::mem::take(&mut may_stop) {
                    signals::raise_unblocked(libc::SIGTTOU);
                    continue;
                }
                self.screen.enter().context("cannot set up the terminal")?;
                terminal.clear()?;
                (is_entered, is_stale) = (true, true);
            }

            let has_news = (feed.as_mut()).map_or(Ok(false), |feed| feed.advance(app))?;
            let is_last = has_news && feed.as_ref().is_some_and(|feed| feed.wait().is_none());
            let refreshes = has_news && Instant::now() >= next_refresh;
            let began = cpu_time();
            if refreshes {
                app.refresh();
            }
            if std::mem::take(&mut is_stale) || refreshes || is_last {
                let drawn = terminal.draw(|frame| app.draw(frame.buffer_mut()));
                drawn.context("cannot write to the terminal")?;
            }
            if refreshes {
                next_refresh = Instant::now() + (cpu_time() - began) * REFRESH_COST_RATIO;
            }

            let (bell, timeout) = feed.as_ref().and_then(|feed| feed.wait()).unzip();
            let mut fds = vec![self.screen.input(), self.signals.as_fd()];
            fds.extend(bell);
            poll::readable(&fds, timeout.unwrap_or(Duration::MAX));
            if !poll::readable(&[self.screen.input()], Duration::ZERO) {
                continue;
            }
            let mut bytes = [0; 256];
            let len = match rustix::io::read(self.screen.input(), &mut bytes) {
                Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => continue,
                Ok(0) => return Ok(Reason::Key),
                read => read.context("cannot read from the terminal")?,
            };
            is_stale = true;
            for key in keys.feed(&bytes[..len]) {
                match app.press(key) {
                    Some(Request::Quit) => return Ok(Reason::Key),
                    Some(Request::Save) => self.saved.extend(save(app, self.format)),
                    Some(Request::Redraw) => is_entered = false,
                    None => {}
                }
            }
        }
    }
}

/// Saves what is shown, and tells the user how that went.
fn save(app: &mut App, format: Format) -> Option<PathBuf> {
    let profile = app.selection();
    if profile.total() == 0 {
        app.tell("there are no samples to save".into());
        return None;
    }
    let render = |out: &mut dyn io::Write| format.write(&profile, app.subject(), out);
    let saved = output::write_numbered("ebprof-top", format.extension(), &render);
    app.tell(match &saved {
        Ok(path) => format!("saved {}", path.display()),
        Err(error) => format!("cannot save in the current directory: {error:#}"),
    });
    saved.ok()
}

fn cpu_time() -> Duration {
    (clock_gettime(ClockId::ThreadCPUTime).try_into()).unwrap_or_default()
}
