//! A strict stand-in for Pyroscope on a loopback port, which can be scripted to misbehave. It takes
//! the Push API and OTLP.

pub mod otlp;
pub mod real;
mod store;
mod wire;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

pub use store::Stored;
use store::{Refusal, Store, UNWELCOME};

const OTLP_TYPE: &str = "Content-Type: application/x-protobuf";

/// What to do with one request.
#[derive(Clone, Copy)]
pub enum Reply {
    /// Answer as Pyroscope would.
    Normal,
    /// The protocol's error, with this status and message.
    Error(u16, &'static str),
    Html(u16),
    Redirect,
    /// Send no response until the client disconnects.
    Stall,
    StoreAndHangUp,
    /// OTLP's partial success, with the number of the first profiles that it rejects.
    Partial(u8, &'static str),
    /// Answer as usual, but not before this many requests have come.
    Together(usize),
}

#[derive(Default)]
pub struct Setup {
    /// The path before the endpoint, such as `/pyroscope`.
    pub prefix: &'static str,
    /// The headers that a request must have, by lower-case name. Without them the response is 401.
    pub demands: Vec<(&'static str, &'static str)>,
    /// The replies to the first requests. The last one repeats.
    pub script: VecDeque<Reply>,
    /// How long each request takes to arrive.
    pub delay: Duration,
    pub refused_service: Option<&'static str>,
    pub tls: Option<Arc<rustls::ServerConfig>>,
}

#[derive(Clone)]
pub struct Request {
    /// The method and the target.
    pub line: String,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

struct State {
    setup: Setup,
    store: Store,
    requests: Vec<Request>,
    refusals: Vec<Refusal>,
}

pub struct Pyroscope {
    pub url: String,
    state: Arc<Mutex<State>>,
}

pub fn tls(certificate: &Path, key: &Path) -> Option<Arc<rustls::ServerConfig>> {
    let chain = vec![CertificateDer::from_pem_file(certificate).unwrap()];
    let key = PrivateKeyDer::from_pem_file(key).unwrap();
    #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
    let provider = rustls::crypto::ring::default_provider();
    let builder = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    Some(Arc::new(builder.with_single_cert(chain, key).unwrap()))
}

impl Pyroscope {
    pub fn start() -> Self {
        Self::with(Setup::default())
    }

    pub fn scripted(script: &[Reply]) -> Self {
        Self::with(Setup {
            script: script.iter().copied().collect(),
            ..Setup::default()
        })
    }

    pub fn with(setup: Setup) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if setup.tls.is_some() { "https" } else { "http" };
        let url = format!(
            "{scheme}://{}{}",
            listener.local_addr().unwrap(),
            setup.prefix
        );
        let state = Arc::new(Mutex::new(State {
            store: Store::new(setup.refused_service),
            setup,
            requests: Vec::new(),
            refusals: Vec::new(),
        }));
        let shared = state.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let state = shared.clone();
                std::thread::spawn(move || accept(socket, &state));
            }
        });
        Self { url, state }
    }

    /// Replaces the script, and returns how many requests came before.
    pub fn script(&self, script: &[Reply]) -> usize {
        let mut state = self.state.lock();
        state.setup.script = script.iter().copied().collect();
        state.requests.len()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().requests.clone()
    }

    /// Returns the stored profiles. Fails the test if any profile was invalid, even if a retry then
    /// succeeded.
    #[track_caller]
    pub fn profiles(&self) -> Vec<Stored> {
        let state = self.state.lock();
        assert!(state.refusals.is_empty(), "{:?}", state.refusals);
        state.store.profiles.clone()
    }

    /// Returns the nanoseconds of each stack, written `root;leaf`, summed over all profiles.
    #[track_caller]
    pub fn stacks(&self) -> BTreeMap<String, u64> {
        let mut sums = BTreeMap::new();
        for (frames, value) in self.profiles().into_iter().flat_map(|p| p.stacks) {
            *sums.entry(frames.join(";")).or_default() += value;
        }
        sums
    }
}

fn accept(socket: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let tls = state.lock().setup.tls.clone();
    let Some(config) = tls else {
        return serve(socket, state);
    };
    let connection = rustls::ServerConnection::new(config).map_err(io::Error::other)?;
    serve(rustls::StreamOwned::new(connection, socket), state)
}

fn serve(stream: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let request = read_request(&mut stream)?;
        let delay = state.lock().setup.delay;
        std::thread::sleep(delay);
        let (reply, answer) = state.lock().handle(request);
        match reply {
            Reply::Stall => return io::copy(&mut stream, &mut io::sink()).map(drop),
            Reply::StoreAndHangUp => return Ok(()),
            Reply::Together(count) => {
                while state.lock().requests.len() < count {
                    std::thread::sleep(Duration::from_millis(5));
                }
            }
            _ => {}
        }
        stream.get_mut().write_all(answer.as_bytes())?;
        stream.get_mut().flush()?;
    }
}

pub fn read_request(stream: &mut impl BufRead) -> io::Result<Request> {
    let mut lines = stream.lines();
    let line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    let mut headers = BTreeMap::new();
    while let Some((name, value)) = lines
        .next()
        .transpose()?
        .unwrap_or_default()
        .split_once(':')
    {
        headers.insert(name.to_lowercase(), value.trim().to_owned());
    }
    let mut body = vec![
        0;
        headers
            .get("content-length")
            .map_or(0, |len| len.parse().unwrap())
    ];
    stream.read_exact(&mut body)?;
    let line = line.trim_end_matches(" HTTP/1.1").to_owned();
    Ok(Request {
        line,
        headers,
        body,
    })
}

impl State {
    fn handle(&mut self, request: Request) -> (Reply, String) {
        let script = &mut self.setup.script;
        let reply = script.front().copied().unwrap_or(Reply::Normal);
        if script.len() > 1 {
            script.pop_front();
        }
        let is_otlp = request.line.ends_with(otlp::PATH);
        let error = if is_otlp { otlp_error } else { error };
        let answer = match reply {
            Reply::Normal | Reply::StoreAndHangUp | Reply::Together(_) => {
                match self.push(&request, 0) {
                    Ok(()) if is_otlp => answer(200, OTLP_TYPE, ""),
                    Ok(()) => answer(200, "Content-Type: application/proto", ""),
                    Err((status, message)) => error(status, &message),
                }
            }
            Reply::Partial(rejected, message) => {
                self.push(&request, rejected.into()).unwrap();
                let partial = format!("\x08{}{}", rejected as char, field(2, message));
                answer(200, OTLP_TYPE, &field(1, &partial))
            }
            Reply::Error(status, message) => error(status, message),
            Reply::Html(status) => {
                answer(status, "Content-Type: text/html", "<html>Sign in</html>")
            }
            Reply::Redirect => answer(302, "Location: /login?state=hush", ""),
            Reply::Stall => String::new(),
        };
        self.requests.push(request);
        (reply, answer)
    }

    fn push(&mut self, request: &Request, skipped: usize) -> Result<(), Refusal> {
        let header = |name: &str| request.headers.get(name).map(String::as_str);
        let is_otlp = request.line.ends_with(otlp::PATH);
        let (path, content_type, encoding) = match is_otlp {
            true => (otlp::PATH, "application/x-protobuf", Some("gzip")),
            false => ("/push.v1.PusherService/Push", "application/proto", None),
        };
        let path = format!(" {}{path}", self.setup.prefix);
        let is_authorized = self
            .setup
            .demands
            .iter()
            .all(|&(k, v)| header(k) == Some(v));
        for (holds, status, message) in [
            (request.line.ends_with(&path), 404, "page not found"),
            (request.line.starts_with("POST "), 405, "not POST"),
            (
                header("content-type") == Some(content_type),
                415,
                "content type",
            ),
            (
                header("content-encoding") == encoding,
                501,
                "content encoding",
            ),
            (
                header("connect-protocol-version").is_none_or(|v| v == "1"),
                400,
                "version",
            ),
            (is_authorized, 401, "no valid credentials"),
        ] {
            if !holds {
                return Err((status, message.to_owned()));
            }
        }
        let result = match is_otlp {
            true => self.store.export(&request.body, skipped),
            false => self.store.push(&request.body),
        };
        let refusal = result.clone().err();
        (self.refusals).extend(refusal.filter(|(_, message)| !message.ends_with(UNWELCOME)));
        result
    }
}

fn error(status: u16, message: &str) -> String {
    let code = match status {
        400 => "invalid_argument",
        401 => "unauthenticated",
        429 => "resource_exhausted",
        501 => "unimplemented",
        503 => "unavailable",
        _ => "unknown",
    };
    let body = serde_json::json!({ "code": code, "message": message });
    answer(status, "Content-Type: application/json", &body.to_string())
}

fn otlp_error(status: u16, message: &str) -> String {
    answer(status, OTLP_TYPE, &field(2, message))
}

/// Encodes a field of under 128 bytes.
fn field(number: u8, content: &str) -> String {
    let head = [number << 3 | 2, content.len() as u8].map(char::from);
    String::from_iter(head) + content
}

fn answer(status: u16, header: &str, body: &str) -> String {
    let len = body.len();
    format!("HTTP/1.1 {status} -\r\n{header}\r\nContent-Length: {len}\r\n\r\n{body}")
}
