//! Reads the agent's config file. The whole file is checked, and each error is reported with its
//! line.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::quote;
use super::settings::{self, Settings};
use crate::agent::{Condition, Selector, Target};
use crate::cli::server::{ServerArgs, parse_request_timeout};
use crate::cli::values::parse_min_block;
use crate::error::{self, Help, with_help};
use crate::export::{Labels, SERVICE_LABEL};

const MAX_BYTES: u64 = 1 << 20;
const MAX_FAULTS: usize = 10;
const KEYS: &str = "the keys are url, otlp, interval, frequency, service, labels, tenant, auth_user, \
    password_file, token_file, ca_cert, proxy, timeout, output_dir, output_dir_max, queue_max, \
    queue_dir, listen, host_root, off_cpu, min_block, wall, memory, sample_labels, \
    shutdown_timeout and [[target]]";
const TARGET_KEYS: &str = "a target has service, labels, pids, cmdline, cgroup, container, \
    namespace, pod, and the last six with exclude_ before them; other keys go above the first [[target]]";

type Value<'a> = Spanned<DeValue<'a>>;

#[derive(Debug, Default)]
pub struct File {
    pub settings: Settings,
    pub server: ServerArgs,
    pub labels: Labels,
    pub targets: Vec<Target>,
}

pub fn read(path: &Path) -> Result<File> {
    let load = || {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?
            .take(MAX_BYTES + 1)
            .read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "it is over 1 MiB");
        String::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8 text"))
    };
    let text = load()
        .with_context(|| format!("cannot read {}", path.display()))
        .help("give --config a TOML file")?;
    parse(&text, path)
}

/// Relative paths in `text` start from the directory of `path`.
pub fn parse(text: &str, path: &Path) -> Result<File> {
    let text = text.trim_start_matches('\u{feff}');
    let mut reader = Reader {
        directory: path.parent().unwrap_or(Path::new("")),
        file: File::default(),
        faults: Vec::new(),
    };
    match DeTable::parse(text) {
        Ok(table) => reader.each(table.get_ref(), Reader::setting),
        Err(fault) => reader.faults.push((
            fault.span().map_or(0, |span| span.start),
            with_help(
                fault.message(),
                "write TOML: key = \"text\", or 'text' if it has a backslash",
            ),
        )),
    }
    reader.faults.sort_by_key(|(offset, _)| *offset);
    let describe = |(offset, fault): &(usize, anyhow::Error)| {
        let (number, line) = quote::line_at(text, *offset);
        format!(
            "{}, line {number}: {fault:#}\n{number:>5} | {line}",
            path.display()
        )
    };
    let shown = &reader.faults[..reader.faults.len().min(MAX_FAULTS)];
    let message = Vec::from_iter(shown.iter().map(describe)).join("\n");
    match shown.iter().find_map(|(_, fault)| error::remedy(fault)) {
        _ if shown.is_empty() => Ok(reader.file),
        Some(remedy) => Err(with_help(message, remedy)),
        None => Err(anyhow!(message)),
    }
}

struct Reader<'a> {
    directory: &'a Path,
    file: File,
    /// The errors so far, each with its byte offset in the text.
    faults: Vec<(usize, anyhow::Error)>,
}

impl Reader<'_> {
    fn each(
        &mut self,
        table: &DeTable,
        mut read: impl FnMut(&mut Self, &str, &Value) -> Result<()>,
    ) {
        for (key, value) in table {
            if self.faults.len() < MAX_FAULTS
                && let Err(fault) = read(self, key.get_ref(), value)
            {
                self.faults.push((key.span().start, fault));
            }
        }
    }

    fn setting(&mut self, key: &str, value: &Value) -> Result<()> {
        let directory = self.directory;
        let path = || text(value).map(|name| directory.join(name));
        let settings = &mut self.file.settings;
        match key {
            "interval" => settings.interval = Some(scalar(value, settings::parse_interval)?),
            "frequency" => {
                let hz = scalar(value, settings::parse_frequency)?;
                crate::perf::check_frequency(hz)?;
                settings.frequency = Some(hz);
            }
            "off_cpu" => settings.off_cpu = switch(value)?,
            "wall" => settings.wall = switch(value)?,
            "memory" => settings.memory = switch(value)?,
            "sample_labels" => settings.no_sample_labels = !switch(value)?,
            "min_block" => settings.min_block = Some(scalar(value, parse_min_block)?),
            "output_dir" => settings.output_dir = Some(path()?),
            "output_dir_max" => {
                settings.output_dir_max = Some(scalar(value, settings::parse_size)?)
            }
            "queue_max" => settings.queue_max = Some(scalar(value, settings::parse_size)?),
            "queue_dir" if value.get_ref().as_bool() == Some(false) => settings.no_queue_dir = true,
            "queue_dir" => settings.queue_dir = Some(path()?),
            "listen" => settings.listen = Some(scalar(value, settings::parse_address)?),
            "host_root" => settings.host_root = Some(path()?),
            "shutdown_timeout" => {
                settings.shutdown_timeout = Some(scalar(value, settings::parse_time)?)
            }
            "service" | "labels" => {
                let mut labels = std::mem::take(&mut self.file.labels);
                let outcome = self.label(&mut labels, key, value);
                self.file.labels = labels;
                outcome?;
            }
            "target" => {
                let tables = value
                    .get_ref()
                    .as_array()
                    .context("write [[target]], in double brackets")?;
                ensure!(
                    !tables.is_empty(),
                    "no target: leave the key out to profile everything"
                );
                for table in tables {
                    let table = table
                        .get_ref()
                        .as_table()
                        .context("a target is a table: write [[target]]")?;
                    let mut target = Target::default();
                    self.each(table, |reader, key, value| {
                        reader.target(&mut target, key, value)
                    });
                    self.file.targets.push(target);
                }
            }
            _ => self.server(key, value, path)?,
        }
        Ok(())
    }

    /// Reads one server setting. It is validated on its own, so that an error can point to its
    /// line.
    fn server(
        &mut self,
        key: &str,
        value: &Value,
        path: impl Fn() -> Result<PathBuf>,
    ) -> Result<()> {
        let owned = || text(value).map(str::to_owned);
        // The error does not quote the path, because the user may have written the secret itself
        // there.
        let secret = || {
            let path = path()?;
            std::fs::metadata(&path)
                .context("cannot find that file")
                .help("give the path of a file that holds the secret")?;
            anyhow::Ok(path)
        };
        let mut one = ServerArgs::default();
        match key {
            "url" => {
                crate::http::Endpoint::parse(text(value)?)?;
                one.url = Some(Some(owned()?));
            }
            "otlp" if let Some(is_on) = value.get_ref().as_bool() => {
                one.otlp = is_on.then_some(None)
            }
            "otlp" => {
                crate::http::Endpoint::parse(text(value)?)?;
                one.otlp = Some(Some(owned()?));
            }
            "tenant" => one.tenant = Some(owned()?),
            "auth_user" => one.auth_user = Some(owned()?),
            "password_file" => one.password_file = Some(secret()?),
            "token_file" => one.token_file = Some(secret()?),
            "ca_cert" => one.ca_cert = Some(path()?),
            "proxy" => one.proxy = Some(owned()?),
            "timeout" => one.timeout = Some(scalar(value, parse_request_timeout)?),
            _ => return Err(with_help("unknown key", KEYS)),
        }
        // The trial client sends nothing. These variables stand in for the credentials that other
        // keys or the environment may supply.
        let rest = ["PYROSCOPE_BASIC_AUTH_USER", "PYROSCOPE_BASIC_AUTH_PASSWORD"];
        let mut trial = one.clone();
        trial.url.get_or_insert(None);
        trial.pyroscope_client(&|name| rest.contains(&name).then(|| name.to_owned()))?;

        let server = &mut self.file.server;
        let is_basic = server.auth_user.is_some() || server.password_file.is_some();
        // Keys are visited in alphabetical order, so `token_file` comes after the other two.
        ensure!(
            !(is_basic && one.token_file.is_some()),
            "a token cannot go with auth_user or password_file"
        );
        *server = one.or(std::mem::take(server));
        Ok(())
    }

    fn target(&mut self, target: &mut Target, key: &str, value: &Value) -> Result<()> {
        let kind = key.strip_prefix("exclude_").unwrap_or(key);
        let read: fn(&Value) -> Result<Selector> = match kind {
            "service" | "labels" if kind == key => {
                return self.label(&mut target.labels, key, value);
            }
            "pids" => |value| scalar(value, settings::parse_pid).map(Selector::Pid),
            "cmdline" => |value| Selector::command_line(text(value)?),
            "cgroup" => |value| Selector::cgroup(text(value)?),
            "container" => |value| Selector::container(text(value)?),
            "namespace" => |value| Selector::namespace(text(value)?),
            "pod" => |value| Selector::pod(text(value)?),
            _ => return Err(with_help("unknown key in a target", TARGET_KEYS)),
        };
        let values = value
            .get_ref()
            .as_array()
            .map_or(std::slice::from_ref(value), |list| list);
        let excludes = kind != key;
        ensure!(
            excludes || !values.is_empty(),
            "an empty list selects nothing"
        );
        let mut any_of = Vec::new();
        for value in values {
            match read(value) {
                Ok(selector) => any_of.push(selector),
                Err(fault) => self.faults.push((value.span().start, fault)),
            }
        }
        target.conditions.push(Condition { any_of, excludes });
        Ok(())
    }

    /// Reads the key `service` or `labels` into `labels`.
    fn label(&mut self, labels: &mut Labels, key: &str, value: &Value) -> Result<()> {
        if key == "service" {
            return labels.insert(SERVICE_LABEL, text(value)?);
        }
        let table = value
            .get_ref()
            .as_table()
            .context("expected a table, such as { env = \"prod\" }")?;
        self.each(table, |_, name, value| labels.insert(name, text(value)?));
        Ok(())
    }
}

fn text<'a>(value: &'a Value) -> Result<&'a str> {
    match value.get_ref().as_str() {
        Some("") => bail!("the value is empty"),
        Some(text) => Ok(text),
        None => bail!(
            "expected text in quotes, found {}",
            value.get_ref().type_str()
        ),
    }
}

fn switch(value: &Value) -> Result<bool> {
    value.get_ref().as_bool().context("expected true or false")
}

/// Reads a number or a string as the option of the same name would.
fn scalar<T>(value: &Value, parse: fn(&str) -> Result<T, String>) -> Result<T> {
    let text = match value.get_ref() {
        DeValue::Integer(number) => {
            i64::from_str_radix(number.as_str(), number.radix())?.to_string()
        }
        DeValue::Float(number) => number.as_str().to_owned(),
        other => other.as_str().unwrap_or_default().to_owned(),
    };
    parse(&text).map_err(anyhow::Error::msg)
}
