//! The settings that can come from an option or from the config file, and the parsers for their
//! values.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueHint;

use crate::cli::values::{parse_duration, parse_min_block};
pub use crate::cli::values::{parse_pid, parse_size};

const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// The server refuses a profile that began over an hour ago.
const MAX_TIME: Duration = Duration::from_mins(30);

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Settings {
    /// The length of each profile [default: 15s]
    #[arg(long, value_name = "TIME", value_parser = parse_interval)]
    pub interval: Option<Duration>,

    /// Samples for each second of CPU time [default: 99]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = parse_frequency)]
    pub frequency: Option<u32>,

    /// Also record the time that threads spend blocked, as profiles of the type offcpu
    #[arg(long)]
    pub off_cpu: bool,

    /// Leave out waits shorter than TIME, such as 100us, which bounds the cost [default: keep all]
    #[arg(long, value_name = "TIME", value_parser = parse_min_block)]
    pub min_block: Option<Duration>,

    /// Also record all of each thread's time, as profiles of the type wall
    #[arg(long)]
    pub wall: bool,

    /// Also record the growth of resident memory, as profiles of the type memory
    #[arg(long)]
    pub memory: bool,

    /// Leave out the pprof labels of goroutines, each set of which becomes a series
    #[arg(long)]
    pub no_sample_labels: bool,

    /// Write the profiles to DIR as pprof files, beside or instead of pushing them
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub output_dir: Option<PathBuf>,

    /// Delete the oldest of those files beyond SIZE [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub output_dir_max: Option<u64>,

    /// Keep up to SIZE of profiles while the server is away, then drop the oldest [default: 32MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub queue_max: Option<u64>,

    /// Keep those profiles in DIR, so that they survive a restart [default: queue in the
    /// service's state directory, /var/lib/ebprof]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub queue_dir: Option<PathBuf>,

    /// Keep them only in memory
    #[arg(long, conflicts_with = "queue_dir")]
    pub no_queue_dir: bool,

    /// Serve /healthz and /metrics at ADDR, such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,

    /// Where the host's /var and /run are mounted, for the names of containers [default: /]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub host_root: Option<PathBuf>,

    /// How long delivering the last profiles may take, after SIGTERM or Ctrl-C [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub shutdown_timeout: Option<Duration>,
}

impl Settings {
    pub fn or(self, file: Self) -> Self {
        Self {
            interval: self.interval.or(file.interval),
            frequency: self.frequency.or(file.frequency),
            off_cpu: self.off_cpu || file.off_cpu,
            wall: self.wall || file.wall,
            memory: self.memory || file.memory,
            min_block: self.min_block.or(file.min_block),
            no_sample_labels: self.no_sample_labels || file.no_sample_labels,
            output_dir: self.output_dir.or(file.output_dir),
            output_dir_max: self.output_dir_max.or(file.output_dir_max),
            queue_max: self.queue_max.or(file.queue_max),
            no_queue_dir: self.no_queue_dir || file.no_queue_dir && self.queue_dir.is_none(),
            queue_dir: self.queue_dir.or(file.queue_dir),
            listen: self.listen.or(file.listen),
            host_root: self.host_root.or(file.host_root),
            shutdown_timeout: self.shutdown_timeout.or(file.shutdown_timeout),
        }
    }
}

pub fn parse_time(text: &str) -> Result<Duration, String> {
    let time = Some(parse_duration(text)?).filter(|&time| time <= MAX_TIME);
    time.ok_or_else(|| "expected at most 30m".to_owned())
}

pub fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = Some(parse_time(text)?).filter(|&time| time >= MIN_INTERVAL);
    interval.ok_or_else(|| "expected at least 100ms".to_owned())
}

pub fn parse_frequency(text: &str) -> Result<u32, String> {
    let hz = text.parse().ok().filter(|&hz| hz > 0);
    hz.ok_or_else(|| "expected a whole number above zero, such as 99".to_owned())
}

/// Parses an address to listen on. `:PORT` means every interface, as it does for Prometheus
/// exporters.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let on = |ip: Ipv4Addr, port: &str| Some(SocketAddr::from((ip, port.parse().ok()?)));
    let address = match text.split_once(':') {
        Some(("", port)) => on(Ipv4Addr::UNSPECIFIED, port),
        Some(("localhost", port)) => on(Ipv4Addr::LOCALHOST, port),
        _ => text.parse().ok(),
    };
    address.ok_or_else(|| "expected an IP address and a port, such as 127.0.0.1:9464".to_owned())
}
