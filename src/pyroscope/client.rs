//! Sends one part of a profile, and classifies the result. A part counts as stored only if the
//! response is recognizably Pyroscope's.

use std::io::{ErrorKind, Read};
use std::time::{Duration, Instant, SystemTime};

use ureq::http::{HeaderValue, Response, StatusCode, header};
use ureq::tls::RootCerts;
use ureq::{Agent, Body, Proxy};

use super::{Part, Recipient};
use crate::error::with_help;
use crate::http::{Credentials, Endpoint};

const PUSH_PATH: &str = "/push.v1.PusherService/Push";
/// The upload rate, which stays below the 4 MiB/s that the server allows a tenant by default.
const BYTES_PER_SECOND: f64 = (3 << 20) as f64;
const MAX_TENANT_BYTES: usize = 150;
const MAX_RESPONSE_BYTES: u64 = 64 << 10;
const MAX_MESSAGE_CHARS: usize = 400;
/// How far from its own clock the server accepts a profile, by default.
const MAX_AGE: Duration = Duration::from_hours(1);
const MAX_LEAD: Duration = Duration::from_mins(10);

const CHECK_URL: &str = "check that the URL is Pyroscope's base URL, with its path prefix if any";

pub struct Config {
    pub endpoint: Endpoint,
    pub credentials: Option<Credentials>,
    pub tenant: Option<String>,
    pub proxy: Option<Proxy>,
    pub roots: RootCerts,
    /// The time limit for one attempt, from connecting to the end of the response.
    pub timeout: Duration,
}

/// An attempt after which the part is not known to be stored.
pub struct Failure {
    pub error: anyhow::Error,
    /// Whether the same bytes may succeed later.
    pub is_transient: bool,
    /// Whether the answer blames the part itself, and not the address, the credentials or the load.
    pub is_bad_profile: bool,
    /// Whether the answer was a 5xx.
    pub is_server_error: bool,
    /// Whether the server may have stored the part all the same.
    pub may_be_stored: bool,
    /// The pause that the server asked for.
    pub retry_after: Option<Duration>,
}

pub struct Client {
    agent: Agent,
    endpoint: Endpoint,
    credentials: Option<Credentials>,
    tenant: Option<HeaderValue>,
    /// When the rate limit allows the next attempt.
    ready_at: Instant,
}

impl Client {
    pub fn new(config: Config) -> anyhow::Result<Self> {
        let agent = Agent::config_builder()
            .http_status_as_error(false)
            // Redirects are not followed: one would turn the POST into a GET, whose 200 would look
            // like success.
            .max_redirects(0)
            .user_agent(concat!("ebprof/", env!("CARGO_PKG_VERSION")))
            .proxy(config.proxy)
            .tls_config(crate::http::tls_config(config.roots))
            .timeout_global(Some(config.timeout))
            .build();
        Ok(Self {
            agent: agent.into(),
            endpoint: config.endpoint.without_suffix(PUSH_PATH),
            credentials: config.credentials,
            tenant: config.tenant.as_deref().map(tenant_header).transpose()?,
            ready_at: Instant::now(),
        })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub fn recipient(&self) -> Recipient {
        let tenant = self.tenant.as_ref().and_then(|id| id.to_str().ok());
        Recipient::new(&self.endpoint, tenant, self.credentials.as_ref())
    }

    /// Whether others on the network can read the credentials.
    pub fn exposes_credentials(&self) -> bool {
        self.credentials.is_some() && !self.endpoint.is_https() && !self.endpoint.is_loopback()
    }

    /// Makes one attempt. It first waits, at most about 0.4 s, to stay under the rate limit.
    pub fn send(&mut self, part: &Part) -> Result<(), Failure> {
        if self.endpoint.is_https() {
            crate::wall_clock::check().map_err(|error| Failure {
                error,
                is_transient: false,
                is_bad_profile: false,
                is_server_error: false,
                may_be_stored: false,
                retry_after: None,
            })?;
        }
        std::thread::sleep(self.ready_at.saturating_duration_since(Instant::now()));
        let cost = Duration::from_secs_f64(part.charged_bytes as f64 / BYTES_PER_SECOND);
        self.ready_at = Instant::now() + cost;

        let mut request = self
            .agent
            .post(format!("{}{PUSH_PATH}", self.endpoint))
            .content_type("application/proto")
            .header("Connect-Protocol-Version", "1");
        if let Some(credentials) = &self.credentials {
            request = request.header(header::AUTHORIZATION, credentials.header());
        }
        if let Some(tenant) = &self.tenant {
            request = request.header("X-Scope-OrgID", tenant);
        }
        let started = Instant::now();
        let response = request.send(&part.body[..]).and_then(ServerResponse::read);
        log::debug!(
            "sent {} bytes to {}: {} after {} ms",
            part.body.len(),
            self.endpoint,
            response
                .as_ref()
                .map_or("no response".into(), |r| r.status.to_string()),
            started.elapsed().as_millis(),
        );
        let response = response.map_err(|error| self.unanswered(&error))?;
        if response.is_success() {
            return Ok(());
        }
        Err(self.refused(&response, part))
    }

    fn unanswered(&self, error: &ureq::Error) -> Failure {
        use ureq::Error::{ConnectProxyFailed, Io, Protocol, Rustls, Timeout, Tls};
        // rustls reports a failed handshake as invalid data.
        let is_tls = matches!(error, Tls(_) | Rustls(_))
            || matches!(error, Io(io) if io.kind() == ErrorKind::InvalidData);
        let cause = match error {
            Io(io) => io.to_string(),
            Timeout(_) => "it timed out".to_owned(),
            _ => error.to_string(),
        };
        let remedy = match error {
            _ if is_tls && cause.contains("certificate") => {
                "check the host name; if a private authority signed the certificate, pass --ca-cert"
            }
            _ if is_tls => "if the server speaks plain HTTP, start the URL with http://",
            Protocol(_) => "check the port; if the server speaks TLS, start the URL with https://",
            ConnectProxyFailed(_) => "check the proxy's credentials, and that it allows CONNECT",
            Timeout(_) => "check that the server is up, or allow it more time with --timeout",
            _ => "check that Pyroscope is running at that address",
        };
        let via = match self.agent.config().proxy() {
            Some(proxy) => format!(" through the proxy {}:{}", proxy.host(), proxy.port()),
            None => String::new(),
        };
        Failure {
            error: with_help(
                format!("no answer from {}{via}: {cause}", self.endpoint),
                remedy,
            ),
            is_transient: !is_tls,
            is_bad_profile: false,
            is_server_error: false,
            may_be_stored: !is_tls && !never_connected(error),
            retry_after: None,
        }
    }

    fn refused(&self, response: &ServerResponse, part: &Part) -> Failure {
        let code = response.status.as_u16();
        let now = SystemTime::now();
        let remedy = match code {
            300..400 => {
                "ebprof follows no redirect: give the final URL, or credentials if it is a login page"
            }
            400 if !(now - MAX_AGE..now + MAX_LEAD).contains(&part.time) => {
                "by default Pyroscope takes profiles from 1 h ago to 10 min ahead: check --from and --until"
            }
            400 | 413 | 422 => {
                "check the limits of the server and of any proxy before it, and both clocks"
            }
            401 | 403 => {
                "check --tenant, and PYROSCOPE_BASIC_AUTH_USER with PYROSCOPE_BASIC_AUTH_PASSWORD, or PYROSCOPE_AUTH_TOKEN"
            }
            429 if response.body.contains("series") => {
                "raise the tenant's limit on series, or keep all pushes in one with a constant such as `--label upload=cron`"
            }
            429 => "try again later, or raise the tenant's ingestion limits",
            408 | 500 | 502.. => "look at the server's log, and try again later",
            _ => CHECK_URL,
        };
        let mut message = response.message();
        if let Some(credentials) = &self.credentials {
            message = credentials.redact(message);
        }
        let message = message.split_whitespace().collect::<Vec<_>>().join(" ");
        let colon = if message.is_empty() { "" } else { ": " };
        let (endpoint, status) = (&self.endpoint, response.status);
        Failure {
            error: with_help(
                format!("{endpoint} answered {status}{colon}{message:.MAX_MESSAGE_CHARS$}"),
                remedy,
            ),
            is_transient: matches!(code, 408 | 429 | 500 | 502..600),
            // Pyroscope never answers in HTML, but a proxy does, also to a body that is too large.
            is_bad_profile: code == 413 || matches!(code, 400 | 422) && !response.is_html(),
            is_server_error: status.is_server_error(),
            may_be_stored: matches!(code, 500 | 502..600),
            retry_after: response.retry_after,
        }
    }
}

fn never_connected(error: &ureq::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut, UnexpectedEof};
    use ureq::Error::{ConnectProxyFailed, ConnectionFailed, HostNotFound, Io, Timeout};
    match error {
        Io(io) => !matches!(
            io.kind(),
            BrokenPipe | ConnectionAborted | ConnectionReset | TimedOut | UnexpectedEof
        ),
        Timeout(phase) => matches!(phase, ureq::Timeout::Resolve | ureq::Timeout::Connect),
        _ => matches!(
            error,
            ConnectProxyFailed(_) | ConnectionFailed | HostNotFound
        ),
    }
}

fn tenant_header(tenant: &str) -> anyhow::Result<HeaderValue> {
    let is_valid = (1..=MAX_TENANT_BYTES).contains(&tenant.len())
        && tenant.bytes().all(|b| b.is_ascii_graphic() && b != b'|');
    if !is_valid {
        return Err(with_help(
            format!("`{tenant:.60}` is not a tenant ID"),
            format!(
                "give one ID of up to {MAX_TENANT_BYTES} ASCII characters, without space or `|`"
            ),
        ));
    }
    Ok(HeaderValue::from_str(tenant)?)
}

struct ServerResponse {
    status: StatusCode,
    content_type: String,
    location: Option<String>,
    retry_after: Option<Duration>,
    body: String,
}

impl ServerResponse {
    fn read(response: Response<Body>) -> Result<Self, ureq::Error> {
        let (head, body) = response.into_parts();
        let text = |name| Some(head.headers.get(name)?.to_str().ok()?.to_owned());
        let mut bytes = Vec::new();
        body.into_reader()
            .take(MAX_RESPONSE_BYTES)
            .read_to_end(&mut bytes)?;
        let seconds = text(header::RETRY_AFTER).and_then(|text| text.parse().ok());
        Ok(Self {
            status: head.status,
            content_type: text(header::CONTENT_TYPE)
                .unwrap_or_default()
                .to_ascii_lowercase(),
            location: text(header::LOCATION).filter(|_| head.status.is_redirection()),
            retry_after: seconds.map(Duration::from_secs),
            body: String::from_utf8_lossy(&bytes).into_owned(),
        })
    }

    /// Whether Pyroscope accepted the part. The status alone is not enough, because a login page or
    /// a dashboard at a wrong URL also answers 200.
    fn is_success(&self) -> bool {
        let is_message = self.content_type.starts_with("application/proto");
        self.status == StatusCode::OK && (is_message || self.body.is_empty() && !self.is_html())
    }

    fn is_html(&self) -> bool {
        self.content_type.starts_with("text/html") || self.body.trim_start().starts_with('<')
    }

    fn message(&self) -> String {
        let json: serde_json::Value = serde_json::from_str(&self.body).unwrap_or_default();
        if let Some(location) = &self.location {
            // The query is left out, because that of a login page carries tokens.
            format!(
                "a redirect to {}",
                location.split('?').next().unwrap_or_default()
            )
        } else if let Some(message) = json["message"].as_str() {
            message.to_owned()
        } else if self.is_html() {
            "an HTML page, not Pyroscope's answer".to_owned()
        } else if self.status.is_success() {
            format!("not Pyroscope's answer: {}", self.body)
        } else {
            self.body.clone()
        }
    }
}

/// Exponential backoff between attempts, with jitter so that many hosts do not retry at the same
/// moment.
pub struct Backoff {
    ceiling: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self {
            ceiling: Duration::from_millis(500),
        }
    }
}

impl Backoff {
    const MAX_PAUSE: Duration = Duration::from_secs(30);

    pub fn pause_after(&mut self, failure: &Failure) -> Duration {
        let pause = self.ceiling.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.ceiling = (self.ceiling * 2).min(Self::MAX_PAUSE);
        pause
            .max(failure.retry_after.unwrap_or_default())
            .min(Self::MAX_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_and_heed_the_server_up_to_a_bound() {
        let failure = |seconds: Option<u64>| Failure {
            error: anyhow::anyhow!("busy"),
            is_transient: true,
            is_bad_profile: false,
            is_server_error: false,
            may_be_stored: false,
            retry_after: seconds.map(Duration::from_secs),
        };
        let mut backoff = Backoff::default();
        for ceiling_ms in [500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000] {
            let pause_ms = backoff.pause_after(&failure(None)).as_millis();
            assert!((ceiling_ms / 2..=ceiling_ms).contains(&pause_ms));
        }
        for (asked, granted) in [(3, 3), (u64::MAX, 30)] {
            let pause = Backoff::default().pause_after(&failure(Some(asked)));
            assert_eq!(pause.as_secs(), granted);
        }
    }
}
