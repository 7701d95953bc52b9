//! `ebprof push`: uploads profiles to Pyroscope, or by OTLP.
//!
//! Every option and file is checked, and encoded, before the first byte is sent. A failure after
//! that says what was stored.

mod send;
mod upload;

use std::path::{Path, PathBuf};

use super::input::{self, InputArgs};
use super::server::{ServerArgs, environment};
use crate::cli::console::say;
use crate::error::with_help;
use crate::export::Client;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Profiles in any format that ebprof reads, or a directory of the agent's windows; `-`, or none, for stdin
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    input: InputArgs,

    /// How often to repeat a request whose failure may pass
    #[arg(long, value_name = "COUNT", default_value_t = 4)]
    retries: u16,

    /// Print only warnings and errors
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(mut args: Args) -> anyhow::Result<()> {
    args.resolve_files()?;
    let labels = args.server.labels(&environment)?;
    let (server, mut clients) = (&args.server, Vec::new());
    if server.otlp.is_none() || server.has_pyroscope(&environment) {
        clients.push(server.pyroscope_client(&environment)?);
    }
    if server.otlp.is_some() {
        clients.push(server.otlp_client(&environment)?);
    }
    let uploads = upload::prepare(&args.files, &args.input, &labels, &clients)?;
    if clients.iter().any(Client::exposes_credentials) {
        say("warning: the credentials cross the network unencrypted\nhelp: use an https:// URL");
    }
    send::all(&uploads, args.retries, args.quiet)
}

impl Args {
    fn resolve_files(&mut self) -> anyhow::Result<()> {
        // In `push --url app.folded`, the word after `--url` is a file to push and not the URL.
        let is_file = |value: &mut String| {
            let path = Path::new(value);
            !value.contains("://") && (input::is_stdin(path) || path.exists())
        };
        for url in [&mut self.server.otlp, &mut self.server.url] {
            if let Some(file) = url.as_mut().and_then(|url| url.take_if(is_file)) {
                self.files.insert(0, file.into());
            }
        }
        if self.files.is_empty() {
            self.files.push("-".into());
        } else if self
            .files
            .iter()
            .filter(|path| input::is_stdin(path))
            .count()
            > 1
        {
            return Err(with_help("cannot read stdin twice", "give `-` once"));
        }
        Ok(())
    }
}
