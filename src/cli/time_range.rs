//! `--from` and `--until`: when a profile was taken.

use std::time::{Duration, SystemTime};

use crate::error::with_help;
use crate::profile::Meta;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct TimeRange {
    /// For convert and push, when the profile began: 2030-01-31T12:00:00Z, Unix time, now, or now-5m
    #[arg(long, value_name = "TIME", value_parser = parse_bound)]
    from: Option<Bound>,

    /// When the profile ended, written like --from [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_bound)]
    until: Option<Bound>,
}

#[derive(Clone, Copy, Debug)]
enum Bound {
    Clock(SystemTime),
    /// A time with a unit, such as `7s`, which counts from the profile's start.
    Offset,
}

impl TimeRange {
    /// Fails if either option was given. This is for commands in which they could only select a
    /// part of the profile.
    pub fn refuse_selection(&self) -> anyhow::Result<()> {
        match self.from.or(self.until) {
            Some(_) => Err(no_time_axis()),
            None => Ok(()),
        }
    }

    /// Gives the profile the times of the options, in place of its own.
    pub fn stamp(&self, meta: &mut Meta) -> anyhow::Result<()> {
        let [from, until] = [self.from, self.until].map(|bound| match bound {
            Some(Bound::Clock(time)) => Ok(Some(time)),
            Some(Bound::Offset) => Err(no_time_axis()),
            None => Ok(None),
        });
        let (from, until) = (from?, until?);
        let duration = match (from, until) {
            (Some(from), Some(until)) => Some(until.duration_since(from).map_err(|_| {
                with_help(
                    "--until is before --from",
                    "give the earlier time to --from",
                )
            })?),
            (Some(from), None) => from.elapsed().ok(),
            (None, _) => None,
        };
        meta.duration = duration.or(meta.duration);
        let before_end = |end: SystemTime| end.checked_sub(meta.duration.unwrap_or_default());
        meta.start = from.or(until.and_then(before_end)).or(meta.start);
        Ok(())
    }
}

fn no_time_axis() -> anyhow::Error {
    with_help(
        "--from and --until cannot select a part of the profile: it has no time axis",
        "leave them out, or record only that part; in `convert` and `push`, a clock time says \
         when the whole profile was taken",
    )
}

fn parse_bound(text: &str) -> Result<Bound, String> {
    parse_time(text).map(Bound::Clock).or_else(|error| {
        let offset = humantime::parse_duration(text);
        offset.map(|_| Bound::Offset).map_err(|_| error)
    })
}

fn parse_time(text: &str) -> Result<SystemTime, String> {
    let time = if text == "now" {
        Some(SystemTime::now())
    } else if let Some(ago) = text.strip_prefix("now-") {
        let ago = humantime::parse_duration(ago).ok();
        ago.and_then(|ago| SystemTime::now().checked_sub(ago))
    } else {
        unix_time(text).or_else(|| rfc3339(text))
    };
    // pprof counts nanoseconds since 1970 in 63 bits.
    let fits = |time: &SystemTime| {
        let since = time.duration_since(SystemTime::UNIX_EPOCH);
        since.is_ok_and(|since| i64::try_from(since.as_nanos()).is_ok())
    };
    time.filter(fits).ok_or_else(|| {
        "expected a time such as 2030-01-31T12:00:00Z, 1896091200, now or now-5m".to_owned()
    })
}

/// Parses a Unix time in seconds. A number of 13, 16 or 19 digits is in milliseconds, microseconds
/// or nanoseconds.
fn unix_time(text: &str) -> Option<SystemTime> {
    let since = match (text.parse(), text.len()) {
        (Ok(count), 13) => Duration::from_millis(count),
        (Ok(count), 16) => Duration::from_micros(count),
        (Ok(count), 19) => Duration::from_nanos(count),
        _ => Duration::try_from_secs_f64(text.parse().ok()?).ok()?,
    };
    SystemTime::UNIX_EPOCH.checked_add(since)
}

/// Parses an RFC 3339 time. The offset that `date -Iseconds` prints is handled here, because
/// humantime reads only UTC.
fn rfc3339(text: &str) -> Option<SystemTime> {
    let (local, offset) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
    let Some((hours, minutes)) = offset
        .strip_prefix(['+', '-'])
        .and_then(|o| o.split_once(':'))
    else {
        return humantime::parse_rfc3339_weak(text).ok();
    };
    let shift = Duration::from_mins(hours.parse::<u64>().ok()? * 60 + minutes.parse::<u64>().ok()?);
    let local = humantime::parse_rfc3339_weak(local).ok()?;
    if offset.starts_with('+') {
        local.checked_sub(shift)
    } else {
        local.checked_add(shift)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_time_agrees() {
        let noon = SystemTime::UNIX_EPOCH + Duration::from_secs(1_896_091_200);
        for text in [
            "2030-01-31T12:00:00Z",
            "2030-01-31 12:00:00",
            "2030-01-31T17:30:00+05:30",
            "2030-01-31T04:00:00-08:00",
            "1896091200",
            "1896091200.0",
            "1896091200000",
            "1896091200000000",
            "1896091200000000000",
        ] {
            assert_eq!(parse_time(text), Ok(noon), "{text}");
        }
        let ago = parse_time("now-5m").unwrap().elapsed().unwrap();
        assert_eq!(ago.as_secs() / 60, 5);
        for text in ["", "soon", "-5", "1e18", "now-", "now-99y", "ééééééé"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
