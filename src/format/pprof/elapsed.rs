//! The time axis in pprof. Each sample has the start of its bucket in the numeric label `elapsed`,
//! and a comment gives the buckets' width.

use std::time::Duration;

use super::proto;

pub const KEY: &str = "elapsed";
pub const UNIT: &str = "milliseconds";
/// The prefix of the comment. The width follows in milliseconds.
const WIDTH_COMMENT: &str = "ebprof.bucket_ms ";

pub fn width_comment(bucket: Duration) -> String {
    format!("{WIDTH_COMMENT}{}", bucket.as_millis())
}

pub fn parse_width(comment: &str) -> Option<Duration> {
    let ms = comment.strip_prefix(WIDTH_COMMENT)?.parse().ok()?;
    (ms > 0).then(|| Duration::from_millis(ms))
}

/// `text` looks up the string table. A negative time counts as none.
pub fn of<'a>(sample: &proto::Sample, text: impl Fn(i64) -> Option<&'a str>) -> Option<Duration> {
    let is_elapsed = |label: &&proto::Label| {
        text(label.key) == Some(KEY) && matches!(text(label.num_unit), Some(UNIT | "ms"))
    };
    let ms = sample.label.iter().find(is_elapsed)?.num;
    Some(Duration::from_millis(ms.try_into().ok()?))
}
