//! Guards the libraries that panic on a date that a wrong clock can give.

use std::time::{Duration, SystemTime};

use crate::error::with_help;

/// pprof counts nanoseconds since 1970 in 63 bits, which last until 2262.
const RANGE: Duration = Duration::from_nanos(i64::MAX as u64);

/// The nearest time that can be printed and stored.
pub fn clamp(time: SystemTime) -> SystemTime {
    time.clamp(SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH + RANGE)
}

/// Fails if the clock is before 1970, where rustls panics as it checks a certificate.
pub fn check() -> anyhow::Result<()> {
    SystemTime::UNIX_EPOCH.elapsed().map(drop).map_err(|_| {
        with_help(
            "this machine's clock is set to a time before 1970",
            "set the clock, as with `sudo timedatectl set-ntp true`",
        )
    })
}
