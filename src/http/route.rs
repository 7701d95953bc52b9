//! How a server is reached: its URL, the proxy on the way and the certificates to trust.
//!
//! A URL may hold a password, so no error here quotes one.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use percent_encoding::percent_decode_str;
use ureq::Proxy;
use ureq::http::Uri;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig};

use super::{Credentials, Env};
use crate::error::{Help, with_help};

const MAX_BUNDLE_BYTES: u64 = 16 << 20;

/// A server's base URL. It displays without the credentials that it was written with.
#[derive(Clone)]
pub struct Endpoint {
    base: String,
    host: String,
    pub credentials: Option<Credentials>,
}

impl Endpoint {
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        let invalid = |fault: &str| {
            with_help(
                format!("the server's URL {fault}"),
                "write it like http://localhost:4040 or https://example.com/pyroscope",
            )
        };
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        if scheme != "http" && scheme != "https" {
            return Err(invalid("does not start with http:// or https://"));
        } else if rest.contains(['?', '#']) {
            return Err(invalid("has a `?` or `#` in it"));
        }
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if path.contains('@') {
            return Err(invalid(
                "has an `@` after a `/`; in a password, write `/` as %2F",
            ));
        }
        let (user_info, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let path = path.trim_end_matches('/');
        let base = format!("{scheme}://{address}{path}");
        let uri: Uri = base.parse().map_err(|_| invalid("is malformed"))?;
        let host = uri.host().filter(|host| !host.is_empty());
        let host = host.ok_or_else(|| invalid("has no host"))?;
        if host != address && uri.port_u16().is_none() {
            return Err(invalid("has a port that is not a number up to 65535"));
        }
        let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
        let [user, password] = [user, password].map(|s| percent_decode_str(s).decode_utf8_lossy());
        let credentials = (!user_info.is_empty()).then(|| Credentials::basic(&user, &password));
        Ok(Self {
            base,
            host: host.trim_matches(['[', ']']).to_ascii_lowercase(),
            credentials: credentials.transpose()?,
        })
    }

    /// Removes `path` from the end of the URL, in case the user gave the URL of a request instead
    /// of the base URL.
    pub fn without_suffix(mut self, path: &str) -> Self {
        if let Some(base) = self.base.strip_suffix(path).filter(|b| b.contains("://")) {
            self.base = base.to_owned();
        }
        self
    }

    pub fn is_https(&self) -> bool {
        self.base.starts_with("https")
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    /// Whether an entry of `no_proxy` covers the host: `*`, a domain, an address or a network.
    fn is_covered_by(&self, entry: &str) -> bool {
        let entry = entry.trim().to_ascii_lowercase();
        let domain = entry
            .trim_start_matches(['*', '.'])
            .trim_matches(['[', ']']);
        let is_under = |rest: &str| rest.is_empty() || rest.ends_with('.');
        entry == "*"
            || (!domain.is_empty() && self.host.strip_suffix(domain).is_some_and(is_under))
            || self.is_in_network(&entry) == Some(true)
    }

    fn is_in_network(&self, network: &str) -> Option<bool> {
        let (address, bits) = network.split_once('/')?;
        let shared_bits = match (self.host.parse().ok()?, address.parse().ok()?) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return None,
        };
        Some(shared_bits >= bits.parse().ok()?)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.base)
    }
}

/// Builds a TLS configuration that uses ring, which is smaller than ureq's default provider and
/// compiles much faster.
#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
pub fn tls_config(roots: RootCerts) -> TlsConfig {
    TlsConfig::builder()
        .root_certs(roots)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .build()
}

/// Chooses the proxy that was given, or else the one in the environment. ureq's own lookup is not
/// used, because it ignores the URL's scheme and would send a request for localhost to the proxy.
pub fn choose_proxy(
    given: Option<&str>,
    endpoint: &Endpoint,
    env: Env,
) -> anyhow::Result<Option<Proxy>> {
    let var = |name: &str| env(name).or_else(|| env(&name.to_uppercase()));
    let exempt = var("no_proxy").unwrap_or_default();
    let url = match given {
        Some(url) => Some(url.to_owned()),
        None if endpoint.is_loopback() => None,
        None if exempt.split(',').any(|entry| endpoint.is_covered_by(entry)) => None,
        None if endpoint.is_https() => var("https_proxy").or_else(|| var("all_proxy")),
        None => var("http_proxy").or_else(|| var("all_proxy")),
    };
    let parse = |url: String| {
        let is_http = |proxy: &Proxy| {
            proxy
                .uri()
                .scheme_str()
                .is_some_and(|s| s.starts_with("http"))
        };
        Proxy::new(&url).ok().filter(is_http).ok_or_else(|| {
            with_help(
                "the proxy's URL is not that of an HTTP or HTTPS proxy",
                "give --proxy, or the variable that names the proxy, a URL like http://proxy:3128",
            )
        })
    };
    url.map(parse).transpose()
}

/// Returns the authorities in `file`, or the machine's if there is no file.
pub fn trusted_roots(file: Option<&Path>) -> anyhow::Result<RootCerts> {
    let Some(file) = file else {
        return Ok(system_roots());
    };
    read_roots(file)
        .with_context(|| format!("cannot read certificates from {}", file.display()))
        .help("give a PEM file that holds the certificate of the server's authority")
}

/// Returns the machine's authorities. A container may have none, and then gets Mozilla's.
fn system_roots() -> RootCerts {
    let found = rustls_native_certs::load_native_certs().certs;
    if found.is_empty() {
        return RootCerts::WebPki;
    }
    let certificates = found
        .iter()
        .map(|der| Certificate::from_der(der).to_owned());
    RootCerts::new_with_certs(&Vec::from_iter(certificates))
}

fn read_roots(path: &Path) -> anyhow::Result<RootCerts> {
    let mut pem = Vec::new();
    File::open(path)?
        .take(MAX_BUNDLE_BYTES)
        .read_to_end(&mut pem)?;
    let mut certificates = Vec::new();
    for item in ureq::tls::parse_pem(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem)) {
        if let PemItem::Certificate(certificate) = item? {
            certificates.push(certificate);
        }
    }
    anyhow::ensure!(!certificates.is_empty(), "it holds none");
    Ok(RootCerts::new_with_certs(&certificates))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_keeps_its_prefix_and_loses_its_password() {
        for (url, base) in [
            ("HTTP://host:4040//", "http://host:4040"),
            ("https://me:p%40ss@[::1]/a/b/", "https://[::1]/a/b"),
            ("http://host/a/push.v1.PusherService/Push", "http://host/a"),
        ] {
            let endpoint = Endpoint::parse(url).unwrap();
            let endpoint = endpoint.without_suffix("/push.v1.PusherService/Push");
            assert_eq!(endpoint.to_string(), base);
        }
        for url in [
            "me:hush@host",
            "ftp://me:hush@host",
            "http://me:hush@",
            "http://me:1/hush@host",
            "http://me:hush@host:99999",
            "http://me:hush@a b",
            "http://host?key=hush",
        ] {
            let error = Endpoint::parse(url).err().expect(url);
            assert!(!crate::error::render(&error).contains("hush"));
        }
    }

    #[test]
    fn the_proxy_follows_the_scheme_and_the_exemptions() {
        let env = |name: &str| match name {
            "HTTPS_PROXY" => Some("secure:1".to_owned()),
            "all_proxy" => Some("http://any:1".to_owned()),
            "NO_PROXY" => Some("corp.test, .lab.test,,10.0.0.0/8".to_owned()),
            _ => None,
        };
        for (url, expected) in [
            ("https://far.test", Some("secure")),
            ("http://notcorp.test", Some("any")),
            ("http://11.0.0.1", Some("any")),
            ("http://10.9.8.7:4040", None),
            ("https://a.corp.test", None),
            ("https://LAB.test", None),
            ("http://localhost:4040", None),
            ("http://[::1]:4040", None),
        ] {
            let proxy = choose_proxy(None, &Endpoint::parse(url).unwrap(), &env).unwrap();
            assert_eq!(proxy.as_ref().map(Proxy::host), expected, "{url}");
        }
        let endpoint = Endpoint::parse("http://far.test").unwrap();
        assert!(choose_proxy(Some("socks5://proxy:1"), &endpoint, &env).is_err());
    }
}
