//! Parsers for the values that the options of several commands take.

use std::time::Duration;

/// Reads `30s`, `500ms`, `2m` or a number of seconds. Zero is an error.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "expected a time above zero, such as 30s, 500ms, 2m or 1.5".to_owned())
}

/// Like [`parse_duration`], but zero keeps every wait.
pub fn parse_min_block(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) => Ok(duration),
        Err(_) => parse_duration(text).map_err(|_| "expected a time, such as 100us or 2ms".into()),
    }
}

pub fn parse_pid(text: &str) -> Result<u32, String> {
    let pid = text.trim().parse().ok().filter(|&pid: &i32| pid > 0);
    pid.map(i32::cast_unsigned)
        .ok_or_else(|| "expected a PID, such as 412".to_owned())
}

/// Reads `32MiB`, `32M` (the same), `1.5GB` (powers of 1000) or a number of bytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_ascii_lowercase();
    let power = ["k", "m", "g", "t"]
        .iter()
        .zip(1..)
        .find_map(|(prefix, power)| Some((unit.strip_prefix(prefix)?, power)));
    let scale = match power {
        Some(("" | "i" | "ib", power)) => Some(1024_f64.powi(power)),
        Some(("b", power)) => Some(1000_f64.powi(power)),
        _ => matches!(&*unit, "" | "b").then_some(1.0),
    };
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(scale)
        .map(|(number, scale)| number * scale);
    let bytes = bytes.filter(|bytes| (1.0..1e18).contains(bytes));
    bytes
        .map(|bytes| bytes as u64)
        .ok_or_else(|| "expected a size above zero, such as 32MiB, 1GB or 4096".to_owned())
}

/// The value of one `--pid`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pids(pub Vec<u32>);

/// Reads PIDs between commas, spaces or line breaks, as `pgrep` and `pidof` print them.
pub fn parse_pids(text: &str) -> Result<Pids, String> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace());
    let pids = words.filter(|word| !word.is_empty()).map(parse_pid);
    match pids.collect::<Result<Vec<_>, _>>()? {
        pids if pids.is_empty() => Err(
            "expected a PID; if this is the output of `pgrep` or `pidof`, no process matched"
                .to_owned(),
        ),
        pids => Ok(Pids(pids)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_a_unit_or_is_seconds() {
        let cases = [("30s", 30_000), ("500ms", 500), ("2m", 120_000)];
        for (text, ms) in cases.into_iter().chain([("1.5", 1500), ("1.5s", 1500)]) {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)));
        }
        for text in ["", "0", "0s", "-1", "nan", "inf", "1e99", "soon"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn pids_may_be_listed_as_any_tool_prints_them() {
        for text in [
            "4,12",
            "4\n12",
            "4 12",
            "4\r\n12\r\n",
            "    4\n   12",
            "4, 12,",
        ] {
            assert_eq!(parse_pids(text), Ok(Pids(vec![4, 12])), "{text:?}");
        }
        for text in ["", "\n", "0", "4 x", "-1", "2147483648"] {
            assert!(parse_pids(text).is_err(), "{text:?}");
        }
    }
}
