//! Reaching the server: URLs, credentials, TLS and proxies.

use std::io::{self, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use super::{PERIOD_NS, Push, total_ns};
use crate::support::pyroscope::{self, Pyroscope, Reply, Setup};
use crate::support::succeed;

fn demanding(demands: &[(&'static str, &'static str)]) -> Pyroscope {
    Pyroscope::with(Setup {
        demands: demands.to_vec(),
        ..Setup::default()
    })
}

#[test]
fn the_path_prefix_is_kept_and_a_bare_url_takes_the_environments() {
    let server = Pyroscope::with(Setup {
        prefix: "/team/pyroscope",
        ..Setup::default()
    });
    Push::new(&format!("{}//", server.url), &["a 1"]).succeeds();
    let bare = Push::new("in", &[]).file("in", "a 2");
    bare.env("PYROSCOPE_SERVER_ADDRESS", &server.url).succeeds();
    assert_eq!(total_ns(&server), 3 * PERIOD_NS);
    Push::new(server.url.trim_end_matches("/pyroscope"), &["a 1"]).fails("404");
    Push::new(server.url.trim_start_matches("http://"), &["a 1"]).fails("does not start with http");
}

#[test]
fn basic_credentials_come_from_the_environment_a_file_or_the_url() {
    let server = demanding(&[
        ("authorization", "Basic bWU6aHVzaEA="),
        ("x-scope-orgid", "t1"),
    ]);
    let push = || Push::one_line(&server).env("PYROSCOPE_TENANT_ID", "t1");
    push()
        .env("PYROSCOPE_BASIC_AUTH_USER", "me")
        .env("PYROSCOPE_BASIC_AUTH_PASSWORD", "hush@")
        .env("PYROSCOPE_AUTH_TOKEN", "loses")
        .succeeds();
    let from_file = push().file("secret", "\u{feff}hush@\r\n");
    from_file
        .args(&["--auth-user", "me", "--password-file", "secret"])
        .succeeds();
    let url = server.url.replace("//", "//me:hush%40@");
    let stderr = Push::new(&url, &["a 1"])
        .args(&["--tenant", "t1"])
        .succeeds();
    assert!(!stderr.contains("hush"), "{stderr}");
    assert!(push().fails("401").contains("PYROSCOPE_BASIC_AUTH_USER"));
    push().args(&["--auth-user", "me"]).fails("no password");
}

#[test]
fn a_token_comes_from_the_environment_or_a_file() {
    let server = demanding(&[("authorization", "Bearer hush")]);
    Push::one_line(&server)
        .env("PYROSCOPE_AUTH_TOKEN", "hush")
        .succeeds();
    let from_file = |token| {
        Push::one_line(&server)
            .file("t", token)
            .args(&["--token-file", "t"])
    };
    from_file("hush\n")
        .env("PYROSCOPE_AUTH_TOKEN", "loses")
        .succeeds();
    for (token, cause) in [("hush\nhush\n", "one line"), ("Bearer hush", "one word")] {
        assert!(!from_file(token).fails(cause).contains("hush"));
    }
}

#[test]
fn a_secret_that_the_server_echoes_is_not_shown() {
    let server = Pyroscope::scripted(&[Reply::Error(401, "token hush has expired")]);
    let push = Push::one_line(&server).env("PYROSCOPE_AUTH_TOKEN", "hush");
    push.fails("token *** has expired");
}

/// A server whose certificate for `name` is signed by a new authority, `ca.pem` in `dir`.
fn tls_server(dir: &Path, name: &str) -> Pyroscope {
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    for rest in [
        "-subj /CN=authority -keyout ca.key -out ca.pem".to_owned(),
        format!(
            "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
             -addext basicConstraints=CA:FALSE -addext subjectAltName={name}"
        ),
    ] {
        let args = new.split(' ').chain(rest.split(' '));
        succeed(Command::new("openssl").current_dir(dir).args(args));
    }
    Pyroscope::with(Setup {
        tls: pyroscope::tls(&dir.join("server.pem"), &dir.join("server.key")),
        ..Setup::default()
    })
}

#[test]
fn https_needs_a_trusted_certificate_for_the_right_name() {
    let dir = tempfile::tempdir().unwrap();
    let ca = dir.path().join("ca.pem").display().to_string();
    let server = tls_server(dir.path(), "IP:127.0.0.1");
    let stderr = Push::one_line(&server).fails("certificate");
    assert!(
        stderr.contains("--ca-cert") && !stderr.contains("attempts"),
        "{stderr}"
    );
    Push::one_line(&server)
        .args(&["--ca-cert", "0.folded"])
        .fails("it holds none");
    Push::one_line(&server).args(&["--ca-cert", &ca]).succeeds();
    Push::one_line(&server).env("SSL_CERT_FILE", &ca).succeeds();
    let authorities = tempfile::tempdir().unwrap();
    std::fs::copy(&ca, authorities.path().join("ca.pem")).unwrap();
    Push::one_line(&server)
        .env("SSL_CERT_DIR", authorities.path().to_str().unwrap())
        .succeeds();
    assert_eq!(server.profiles().len(), 3);

    let misnamed = tls_server(dir.path(), "DNS:other.test");
    Push::one_line(&misnamed)
        .args(&["--ca-cert", &ca])
        .fails("not valid for name");
    assert_eq!(misnamed.requests().len(), 0);
}

#[test]
fn https_goes_through_a_proxy() {
    let dir = tempfile::tempdir().unwrap();
    let server = tls_server(dir.path(), "IP:127.0.0.1");
    let address = server.url.replace("https://", "");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = format!("http://me:hush@{}", listener.local_addr().unwrap());
    let (seen, requests) = std::sync::mpsc::channel();
    let mut far = TcpStream::connect(&address).unwrap();
    std::thread::spawn(move || -> io::Result<u64> {
        let (mut near, _) = listener.accept()?;
        seen.send(pyroscope::read_request(&mut BufReader::new(&near))?)
            .unwrap();
        near.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let (mut from, mut to) = (near.try_clone()?, far.try_clone()?);
        std::thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both)));
        io::copy(&mut far, &mut near)
    });

    let ca = dir.path().join("ca.pem").display().to_string();
    Push::one_line(&server)
        .args(&["--proxy", &proxy, "--ca-cert", &ca])
        .succeeds();
    let request = requests.try_recv().unwrap();
    assert_eq!(request.line, format!("CONNECT {address}"));
    assert_eq!(request.headers["proxy-authorization"], "Basic bWU6aHVzaA==");
    assert_eq!(total_ns(&server), 99 * PERIOD_NS);
}
