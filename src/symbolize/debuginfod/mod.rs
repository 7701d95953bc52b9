//! Downloads debug files by build ID from debuginfod servers.
//!
//! All requests in a period share one time budget, and a server that fails is not asked again in
//! that period. So a bad server costs only a bounded wait and some names. A file is kept only if it
//! has the build ID that was asked for. No message holds credentials, or any text that a server
//! wrote.

mod cache;

use std::collections::HashSet;
use std::fmt;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use ureq::Agent;

use crate::elf::{Binary, debug_file};
use crate::http::{Endpoint, Env, choose_proxy, trusted_roots};
use crate::plural::counted;
use cache::Cache;

/// This leaves time for the next server when one does not answer at all.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// After this period the time budget is renewed, and failures are forgotten.
const PERIOD: Duration = Duration::from_mins(10);
const DEFAULT_MAX_BYTES: u64 = 2 << 30;

struct Server {
    endpoint: Endpoint,
    agent: Agent,
}

/// Why a server gave no file.
enum Failure {
    NotFound,
    /// The server may still have other files.
    File(String),
    Server(String),
}

struct RequestState {
    /// The end of the current period, which starts with the first request after the previous one.
    period_end: Option<Instant>,
    time_left: Duration,
    /// Indexes of the servers that are no longer asked.
    given_up: HashSet<usize>,
    missing: HashSet<Box<[u8]>>,
    /// The number of files that may be missing because of a failure.
    failed_files: usize,
    first_failure: Option<String>,
}

pub struct Debuginfod {
    servers: Vec<Server>,
    cache: Cache,
    max_bytes: u64,
    time_budget: Duration,
    state: Mutex<RequestState>,
}

impl Debuginfod {
    /// Creates a client, without contacting any server.
    pub fn new(urls: &[&str], time_limit: Duration, env: Env) -> Result<Self> {
        let roots = trusted_roots(None)?;
        let server = |url: &&str| -> Result<Server> {
            let endpoint = Endpoint::parse(url).map_err(|error| {
                let remedy =
                    "write it like https://debuginfod.example.com, and put spaces between several";
                crate::error::with_help(format!("cannot use debuginfod: {error}"), remedy)
            })?;
            let config = Agent::config_builder()
                .user_agent(concat!("ebprof/", env!("CARGO_PKG_VERSION")))
                .proxy(choose_proxy(None, &endpoint, env)?)
                .tls_config(crate::http::tls_config(roots.clone()))
                .timeout_connect(Some(CONNECT_TIMEOUT));
            let agent = config.build().into();
            Ok(Server { endpoint, agent })
        };
        let max_bytes = env("DEBUGINFOD_MAXSIZE").map(|text| text.trim().parse());
        let max_bytes = max_bytes.transpose();
        let max_bytes = max_bytes.context("DEBUGINFOD_MAXSIZE is not a number of bytes")?;
        Ok(Self {
            servers: urls.iter().map(server).collect::<Result<_>>()?,
            cache: Cache::open(env)?,
            max_bytes: max_bytes.filter(|&n| n > 0).unwrap_or(DEFAULT_MAX_BYTES),
            time_budget: time_limit,
            state: Mutex::new(RequestState {
                period_end: None,
                time_left: time_limit,
                given_up: HashSet::new(),
                missing: HashSet::new(),
                failed_files: 0,
                first_failure: None,
            }),
        })
    }

    pub(super) fn find(&self, build_id: &[u8]) -> Option<Binary> {
        self.find_at(build_id, Instant::now())
    }

    fn find_at(&self, build_id: &[u8], now: Instant) -> Option<Binary> {
        if let Some(file) = self.cache.get(build_id) {
            return Some(file);
        }
        let mut state = self.state.lock();
        if state.period_end.is_none_or(|end| now >= end) {
            state.period_end = Some(now + PERIOD);
            state.time_left = self.time_budget;
            state.given_up.clear();
            state.missing.clear();
        }
        if state.missing.contains(build_id) {
            return None;
        }
        let mut has_failed = false;
        for (index, server) in self.servers.iter().enumerate() {
            if state.given_up.contains(&index) {
                has_failed = true;
                continue;
            }
            let started = Instant::now();
            let outcome = self.download(server, build_id, state.time_left);
            state.time_left = state.time_left.saturating_sub(started.elapsed());
            let result = match &outcome {
                Ok(()) => "downloaded",
                Err(Failure::NotFound) => "not found",
                Err(Failure::File(cause) | Failure::Server(cause)) => cause,
            };
            let (url, id) = (&server.endpoint, debug_file::hex(build_id));
            log::debug!("asked {url} for the debug file {id}: {result}");
            let cause = match outcome {
                Ok(()) => return self.cache.get(build_id),
                Err(Failure::NotFound) => continue,
                Err(Failure::File(cause)) => cause,
                Err(Failure::Server(cause)) => {
                    state.given_up.insert(index);
                    cause
                }
            };
            has_failed = true;
            let failure = format!("{}: {cause}", server.endpoint);
            state.first_failure.get_or_insert(failure);
        }
        state.failed_files += usize::from(has_failed);
        state.missing.insert(build_id.into());
        None
    }

    /// Describes the first failure in one line, if failures may have left names missing.
    pub fn trouble(&self) -> Option<String> {
        let state = self.state.lock();
        let count = Some(state.failed_files).filter(|&count| count > 0)?;
        let files = counted(count as u64, "file");
        let failure = state.first_failure.as_ref()?;
        Some(format!(
            "debuginfod gave no debug info for {files}, so names may be missing: {failure}"
        ))
    }

    fn download(&self, server: &Server, build_id: &[u8], time: Duration) -> Result<(), Failure> {
        if time.is_zero() {
            return Err(ureq::Error::Timeout(ureq::Timeout::Global).into());
        }
        // The clock is checked for every URL, because a plain HTTP server can redirect to TLS.
        crate::wall_clock::check().map_err(|error| Failure::Server(error.to_string()))?;
        let hex = debug_file::hex(build_id);
        let url = format!("{}/buildid/{hex}/debuginfo", server.endpoint);
        let request = server.agent.get(url).config().timeout_global(Some(time));
        let mut request = request.build();
        if let Some(credentials) = &server.endpoint.credentials {
            request = request.header("Authorization", credentials.header());
        }
        let body = request.call()?.into_body();
        let too_large = || Failure::File(format!("a file is over {} bytes", self.max_bytes));
        if body.content_length().is_some_and(|n| n > self.max_bytes) {
            return Err(too_large());
        }
        let unwritable = |error: &dyn fmt::Display| {
            Failure::Server(format!("cannot write to the cache: {error}"))
        };
        let mut file = self.cache.scratch().map_err(|e| unwritable(&e))?;
        let mut body = body.into_reader().take(self.max_bytes.saturating_add(1));
        if io::copy(&mut body, file.as_file_mut()).map_err(ureq::Error::from)? > self.max_bytes {
            return Err(too_large());
        }
        let copy = file.as_file().try_clone().map_err(|e| unwritable(&e))?;
        if Binary::new(copy, file.path().into(), None).build_id() != Some(build_id) {
            return Err(Failure::File("it sent a file with another build ID".into()));
        }
        self.cache.put(build_id, file).map_err(|e| unwritable(&e))
    }
}

impl From<ureq::Error> for Failure {
    /// Uses fixed messages, because ureq's own can quote a URL or a response.
    fn from(error: ureq::Error) -> Self {
        use ureq::Error::{HostNotFound, Io, Rustls, StatusCode, Timeout, Tls};
        Self::Server(match error {
            StatusCode(404) => return Self::NotFound,
            StatusCode(status) => format!("HTTP status {status}"),
            Timeout(_) => "out of time".into(),
            HostNotFound => "no such host".into(),
            Tls(_) | Rustls(_) => "TLS failed".into(),
            Io(error) => error.to_string(),
            _ => "the request failed".into(),
        })
    }
}

impl fmt::Debug for Debuginfod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers = self.servers.iter().map(|s| s.endpoint.to_string());
        f.debug_list().entries(servers).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_server_that_used_up_the_allowance_is_asked_again_in_the_next_period() {
        // Connections complete in its backlog, and get no answer.
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        silent.set_nonblocking(true).unwrap();
        let url = format!("http://{}", silent.local_addr().unwrap());
        let cache = tempfile::tempdir().unwrap();
        let path = cache.path().display().to_string();
        let env = |name: &str| (name == "DEBUGINFOD_CACHE_PATH").then(|| path.clone());
        let client = Debuginfod::new(&[&url], Duration::from_secs(1), &env).unwrap();
        let start = Instant::now();
        let is_asked = |build_id: &[u8], after: Duration| {
            assert!(client.find_at(build_id, start + after).is_none());
            silent.accept().is_ok()
        };
        assert!(is_asked(b"first", Duration::ZERO));
        assert!(!is_asked(b"second", PERIOD / 2));
        assert!(is_asked(b"first", PERIOD));
        assert!(!is_asked(b"third", PERIOD + PERIOD / 2));
    }
}
