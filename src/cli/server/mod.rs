//! The options that say which servers to upload to, as whom, and under what labels.
//!
//! An option overrides its environment variable. No option takes a secret as its value, because
//! every user can read a command line.

mod otlp;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use ureq::tls::RootCerts;

use super::values::parse_duration;
use crate::error::{Help, with_help};
use crate::export::{Client, Config, Labels, Pyroscope, SERVICE_LABEL};
use crate::http::{self, Credentials, Endpoint, Env, Headers};

const DEFAULT_URL: &str = "http://localhost:4040";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_SECRET_BYTES: u64 = 64 << 10;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Server")]
pub struct ServerArgs {
    /// Pyroscope's base URL [default: $PYROSCOPE_SERVER_ADDRESS; for a bare --url, else
    /// localhost:4040]
    #[arg(long, value_name = "URL", value_hint = clap::ValueHint::Url)]
    pub url: Option<Option<String>>,

    /// Send OTLP profiles over HTTP to this base URL, beside or instead of --url [default for a
    /// bare --otlp: $OTEL_EXPORTER_OTLP_ENDPOINT, else localhost:4318]
    #[arg(long, value_name = "URL", value_hint = clap::ValueHint::Url)]
    pub otlp: Option<Option<String>>,

    /// The service to file the profiles under [default: $PYROSCOPE_APPLICATION_NAME, else from
    /// the profile]
    #[arg(long, value_name = "NAME")]
    pub service: Option<String>,

    /// A label for the profiles, besides those of $PYROSCOPE_LABELS; repeatable
    #[arg(long = "label", value_name = "KEY=VALUE")]
    pub labels: Vec<String>,

    /// The tenant, on a server that has several [default: $PYROSCOPE_TENANT_ID]
    #[arg(long, value_name = "ID")]
    pub tenant: Option<String>,

    /// The user for Basic authentication [default: $PYROSCOPE_BASIC_AUTH_USER]
    #[arg(long, value_name = "NAME")]
    pub auth_user: Option<String>,

    /// A file with that user's password [default: $PYROSCOPE_BASIC_AUTH_PASSWORD holds it]
    #[arg(long, value_name = "FILE")]
    pub password_file: Option<PathBuf>,

    /// A file with a Bearer token [default: $PYROSCOPE_AUTH_TOKEN holds it]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["auth_user", "password_file"])]
    pub token_file: Option<PathBuf>,

    /// A PEM file with the only certificate authorities to trust [default: $SSL_CERT_FILE, else
    /// the machine's]
    #[arg(long, value_name = "FILE")]
    pub ca_cert: Option<PathBuf>,

    /// An HTTP proxy [default: $https_proxy or $http_proxy, subject to $no_proxy]
    #[arg(long, value_name = "URL", value_hint = clap::ValueHint::Url)]
    pub proxy: Option<String>,

    /// How long one request may take [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_request_timeout)]
    pub timeout: Option<Duration>,
}

/// The process's own environment, as an [`Env`].
pub fn environment(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

impl ServerArgs {
    /// Whether profiles go to Pyroscope. Its variable alone does not add it to `--otlp`, which may
    /// well name the same server.
    pub fn has_pyroscope(&self, env: Env) -> bool {
        self.url.is_some() || self.otlp.is_none() && env("PYROSCOPE_SERVER_ADDRESS").is_some()
    }

    pub fn pyroscope_client(&self, env: Env) -> anyhow::Result<Client> {
        let endpoint = self.endpoint(env)?;
        Client::new(Config {
            protocol: Arc::new(Pyroscope),
            is_full_url: false,
            credentials: self.credentials(&endpoint, env)?,
            tenant: self.tenant.clone().or_else(|| env("PYROSCOPE_TENANT_ID")),
            headers: Headers::default(),
            proxy: http::choose_proxy(self.proxy.as_deref(), &endpoint, env)?,
            roots: self.roots(&endpoint, env("SSL_CERT_FILE"))?,
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT),
            endpoint,
        })
    }

    /// `inherited` is the file of authorities that the environment names.
    fn roots(&self, endpoint: &Endpoint, inherited: Option<String>) -> anyhow::Result<RootCerts> {
        let inherited = inherited.filter(|_| endpoint.is_https());
        let file = self.ca_cert.as_deref();
        http::trusted_roots(file.or(inherited.as_deref().map(Path::new)))
    }

    /// Fills the unset options from `file`. If the options give Basic or Bearer credentials, the
    /// file's credentials of the other kind are ignored.
    pub fn or(mut self, mut file: Self) -> Self {
        if self.token_file.is_some() {
            (file.auth_user, file.password_file) = (None, None);
        } else if self.auth_user.is_some() || self.password_file.is_some() {
            file.token_file = None;
        }
        if !matches!(self.url, Some(Some(_))) {
            self.url = file.url.or(self.url);
        }
        if !matches!(self.otlp, Some(Some(_))) {
            self.otlp = file.otlp.or(self.otlp);
        }
        Self {
            tenant: self.tenant.or(file.tenant),
            auth_user: self.auth_user.or(file.auth_user),
            password_file: self.password_file.or(file.password_file),
            token_file: self.token_file.or(file.token_file),
            ca_cert: self.ca_cert.or(file.ca_cert),
            proxy: self.proxy.or(file.proxy),
            timeout: self.timeout.or(file.timeout),
            ..self
        }
    }

    fn endpoint(&self, env: Env) -> anyhow::Result<Endpoint> {
        match (&self.url, env("PYROSCOPE_SERVER_ADDRESS")) {
            (Some(Some(url)), _) => Endpoint::parse(url).context("cannot use --url"),
            (_, Some(url)) => Endpoint::parse(&url).context("cannot use PYROSCOPE_SERVER_ADDRESS"),
            (Some(None), None) => Endpoint::parse(DEFAULT_URL),
            (None, None) => Err(with_help(
                "no server to push to",
                format!(
                    "pass --url URL or --otlp URL, or set PYROSCOPE_SERVER_ADDRESS; a bare --url is {DEFAULT_URL}"
                ),
            )),
        }
    }

    /// Chooses the credentials. Options take precedence over the URL, and the URL over the
    /// environment. In the environment, Basic takes precedence over Bearer.
    fn credentials(&self, endpoint: &Endpoint, env: Env) -> anyhow::Result<Option<Credentials>> {
        if let Some(path) = &self.token_file {
            return Credentials::bearer(&read_secret(path)?).map(Some);
        }
        let has_option = self.auth_user.is_some() || self.password_file.is_some();
        if !has_option && endpoint.credentials.is_some() {
            return Ok(endpoint.credentials.clone());
        }
        let user = self
            .auth_user
            .clone()
            .or_else(|| env("PYROSCOPE_BASIC_AUTH_USER"));
        let password = match &self.password_file {
            Some(path) => Some(read_secret(path)?),
            None => env("PYROSCOPE_BASIC_AUTH_PASSWORD"),
        };
        let credentials = match (user, password, env("PYROSCOPE_AUTH_TOKEN")) {
            (Some(user), Some(password), _) => Credentials::basic(&user, &password),
            (_, _, Some(token)) if !has_option => Credentials::bearer(&token),
            (None, None, _) => return Ok(None),
            (Some(_), None, _) => Err(with_help(
                "Basic authentication has a user but no password",
                "set PYROSCOPE_BASIC_AUTH_PASSWORD, or pass --password-file",
            )),
            (None, Some(_), _) => Err(with_help(
                "Basic authentication has a password but no user",
                "set PYROSCOPE_BASIC_AUTH_USER, or pass --auth-user",
            )),
        };
        credentials.map(Some)
    }

    /// The labels that the user gave, with the service if that was given too.
    pub fn labels(&self, env: Env) -> anyhow::Result<Labels> {
        let mut labels = Labels::default();
        if let Some(service) = &self.service {
            labels.insert(SERVICE_LABEL, service)?;
        }
        for pair in &self.labels {
            let (name, value) = split_label(pair, &['='])?;
            labels.insert(name, value)?;
        }
        add_inherited(&mut labels, env).context("cannot use the labels in the environment")?;
        Ok(labels)
    }
}

fn add_inherited(labels: &mut Labels, env: Env) -> anyhow::Result<()> {
    let mut inherited = Labels::default();
    if let Some(service) = env("PYROSCOPE_APPLICATION_NAME") {
        inherited.insert(SERVICE_LABEL, &service)?;
    }
    let pairs = env("PYROSCOPE_LABELS").unwrap_or_default();
    for pair in pairs.split(',').filter(|pair| !pair.trim().is_empty()) {
        // Pyroscope's Java client writes `k=v`, and its .NET client `k:v`.
        let (name, value) = split_label(pair, &['=', ':'])?;
        inherited.insert(name.trim(), value.trim())?;
    }
    for (name, value) in inherited.iter() {
        if labels.get(name).is_none() {
            labels.insert(name, value)?;
        }
    }
    Ok(())
}

fn split_label<'a>(pair: &'a str, separators: &[char]) -> anyhow::Result<(&'a str, &'a str)> {
    pair.split_once(separators).ok_or_else(|| {
        with_help(
            format!("label `{pair:.60}` has no `=`"),
            "write it like env=prod",
        )
    })
}

fn read_secret(path: &Path) -> anyhow::Result<String> {
    let read = || {
        let mut text = String::new();
        File::open(path)?
            .take(MAX_SECRET_BYTES + 1)
            .read_to_string(&mut text)?;
        anyhow::ensure!(text.len() as u64 <= MAX_SECRET_BYTES, "it is over 64 KiB");
        let secret = text
            .trim_start_matches('\u{feff}')
            .trim_matches(['\r', '\n']);
        anyhow::ensure!(
            secret.lines().count() == 1,
            "it does not hold exactly one line"
        );
        Ok(secret.to_owned())
    };
    read()
        .with_context(|| format!("cannot read a secret from {}", path.display()))
        .help("give a file that holds the password or the token, and nothing else")
}

pub fn parse_request_timeout(text: &str) -> Result<Duration, String> {
    // The server refuses a profile that is over an hour old, so a longer timeout is of no use.
    match parse_duration(text)? {
        timeout if timeout > Duration::from_hours(1) => Err("expected at most 1h".to_owned()),
        timeout => Ok(timeout),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        server: ServerArgs,
    }

    #[test]
    fn the_url_comes_from_the_option_then_the_environment_then_the_default() {
        for (args, variable, expected) in [
            (
                "x --url http://a.test",
                Some("http://b.test"),
                Some("http://a.test"),
            ),
            ("x --url", Some("http://b.test"), Some("http://b.test")),
            ("x", Some("http://b.test"), Some("http://b.test")),
            ("x --url", None, Some("http://localhost:4040")),
            ("x", None, None),
        ] {
            let server = Command::parse_from(args.split(' ')).server;
            let endpoint = server.endpoint(&|_| variable.map(String::from));
            assert_eq!(endpoint.ok().map(|e| e.to_string()).as_deref(), expected);
        }
    }
}
