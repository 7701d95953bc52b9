//! A strict stand-in for Pyroscope on a loopback port, which can be scripted to misbehave.

pub mod real;
mod store;
mod wire;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

pub use store::Stored;
use store::{Refusal, Store};

/// What to do with one request.
#[derive(Clone, Copy)]
pub enum Reply {
    /// Answer as Pyroscope would.
    Normal,
    /// Pyroscope's JSON error, with this status and message.
    Error(u16, &'static str),
    Html(u16),
    Redirect,
    /// Send no response until the client disconnects.
    Stall,
    StoreAndHangUp,
}

#[derive(Default)]
pub struct Setup {
    /// The path before the endpoint, such as `/pyroscope`.
    pub prefix: &'static str,
    /// The headers that a request must have, by lower-case name. Without them the response is 401.
    pub demands: Vec<(&'static str, &'static str)>,
    /// The replies to the first requests. The last one repeats.
    pub script: VecDeque<Reply>,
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
            setup,
            store: Store::new(),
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
        let (reply, answer) = state.lock().handle(request);
        match reply {
            Reply::Stall => return io::copy(&mut stream, &mut io::sink()).map(drop),
            Reply::StoreAndHangUp => return Ok(()),
            _ => stream.get_mut().write_all(answer.as_bytes())?,
        }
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
        let answer = match reply {
            Reply::Normal | Reply::StoreAndHangUp => match self.push(&request) {
                Ok(()) => answer(200, "Content-Type: application/proto", ""),
                Err((status, message)) => error(status, &message),
            },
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

    fn push(&mut self, request: &Request) -> Result<(), Refusal> {
        let header = |name: &str| request.headers.get(name).map(String::as_str);
        let path = format!(" {}/push.v1.PusherService/Push", self.setup.prefix);
        let is_authorized = self
            .setup
            .demands
            .iter()
            .all(|&(k, v)| header(k) == Some(v));
        for (holds, status, message) in [
            (request.line.ends_with(&path), 404, "page not found"),
            (request.line.starts_with("POST "), 405, "not POST"),
            (
                header("content-type") == Some("application/proto"),
                415,
                "content type",
            ),
            (
                header("content-encoding").is_none(),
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
        let result = self.store.push(&request.body);
        self.refusals.extend(result.clone().err());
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

fn answer(status: u16, header: &str, body: &str) -> String {
    let len = body.len();
    format!("HTTP/1.1 {status} -\r\n{header}\r\nContent-Length: {len}\r\n\r\n{body}")
}
