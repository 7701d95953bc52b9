//! The options that say where names come from, shared by every command that names addresses.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueHint;

use super::console::say;
use super::values::parse_duration;
use crate::error::{Help, with_help};
use crate::symbolize::{Debuginfod, Sources};

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(30);

#[derive(clap::Args, Debug)]
pub struct Symbols {
    /// Also look for debug files in DIR: by build ID, by the binary's path, or by name; repeatable
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    debug_dir: Vec<PathBuf>,

    /// Download missing debug files from this server; repeatable [default: those in DEBUGINFOD_URLS]
    // The URL is parsed later, because clap's error for an invalid value would quote its password.
    #[arg(long, value_name = "URL", num_args = 0..=1, require_equals = true,
          default_missing_value = "")]
    debuginfod: Vec<String>,

    /// Wait for debuginfod no longer than TIME in every 10 minutes [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "debuginfod")]
    debuginfod_timeout: Option<Duration>,
}

impl Symbols {
    pub fn sources(&self) -> Result<Sources> {
        for directory in &self.debug_dir {
            std::fs::read_dir(directory)
                .with_context(|| format!("cannot look for debug files in {}", directory.display()))
                .help("give --debug-dir a directory that ebprof can read")?;
        }
        let debuginfod = (!self.debuginfod.is_empty()).then(|| self.client());
        Ok(Sources {
            directories: self.debug_dir.clone(),
            debuginfod: debuginfod.transpose()?.map(Arc::new),
        })
    }

    /// Returns the name of one of these options that was given, if any was.
    pub fn given(&self) -> Option<&'static str> {
        let directory = self.debug_dir.first().map(|_| "--debug-dir");
        let server = self.debuginfod.first().map(|_| "--debuginfod");
        directory.or(server)
    }

    fn client(&self) -> Result<Debuginfod> {
        let env = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let usual = env("DEBUGINFOD_URLS").unwrap_or_default();
        let lists = self.debuginfod.iter();
        let lists = lists.map(|list| if list.is_empty() { &usual } else { list });
        let words = lists.flat_map(|list| list.split_whitespace());
        // elfutils takes words such as `ima:enforcing` for the signature policy of the next URLs.
        let (policies, urls): (Vec<_>, Vec<_>) = words.partition(|word| word.starts_with("ima:"));
        if urls.is_empty() {
            return Err(with_help(
                "--debuginfod has no server to ask: DEBUGINFOD_URLS is not set, or has no URL",
                "write --debuginfod=URL, or keep the variable with `sudo --preserve-env=DEBUGINFOD_URLS`",
            ));
        }
        if policies.contains(&"ima:enforcing") {
            say("note: ebprof checks a debug file's build ID, but not its IMA signature");
        }
        let time_limit = self.debuginfod_timeout.unwrap_or(DEFAULT_TIME_LIMIT);
        Debuginfod::new(&urls, time_limit, &env)
    }
}
