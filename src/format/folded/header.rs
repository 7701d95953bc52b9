//! The line by which a folded file says what it holds: `# ebprof type=cpu unit=samples rate=999Hz 0`.
//!
//! inferno skips it as a comment, and flamegraph.pl takes it for a stack of weight zero. A file
//! without it holds CPU samples at the default rate.

use std::fmt;

use crate::error::with_help;
use crate::format::text::{excerpt, is_decimal};
use crate::profile::{DEFAULT_FREQUENCY_HZ, Meta, SampleType, Unit};

const PREFIX: &str = "# ebprof ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub sample_type: SampleType,
    pub frequency_hz: Option<u32>,
}

impl Header {
    /// Returns the header for a profile, or `None` if it holds what readers assume without a
    /// header.
    pub fn of(meta: &Meta) -> Option<Self> {
        let is_default = meta.sample_type == SampleType::CPU
            && (meta.frequency_hz).is_none_or(|hz| hz == DEFAULT_FREQUENCY_HZ);
        (!is_default).then(|| Self {
            sample_type: meta.sample_type.clone(),
            frequency_hz: meta.frequency_hz.filter(|_| meta.weight_ns().is_some()),
        })
    }

    pub fn looks_like(line: &str) -> bool {
        let field = line.strip_prefix(PREFIX).and_then(|r| r.split_once('='));
        field.is_some_and(|(key, _)| matches!(key.trim(), "type" | "unit" | "rate"))
    }

    /// Parses a line that [`Self::looks_like`] a header. Unknown keys are ignored, so that later
    /// versions can add some.
    pub fn parse(line: &str) -> anyhow::Result<Self> {
        let (mut name, mut unit, mut frequency_hz) = (SampleType::CPU.name(), Unit::Samples, None);
        for word in line[PREFIX.len()..].split_whitespace() {
            match word.split_once('=') {
                Some(("type", value)) if !value.is_empty() => name = value,
                Some(("unit", value)) if !value.is_empty() => unit = Unit::parse(value),
                Some(("rate", value)) if let Some(hz) = rate(value) => frequency_hz = Some(hz),
                Some((key, _)) if !matches!(key, "type" | "unit" | "rate") => {}
                // A differential file has two counts.
                None if is_decimal(word) => {}
                _ if line.contains(';') => return Err(super::run_together::refusal(word)),
                _ => {
                    return Err(with_help(
                        format!("`{}` does not belong in an `# ebprof` line", excerpt(word)),
                        "write it like `# ebprof type=cpu unit=samples rate=999Hz 0`",
                    ));
                }
            }
        }
        Ok(Self {
            sample_type: SampleType::new(name, unit),
            frequency_hz,
        })
    }

    /// The line without its prefix and its count.
    pub fn fields(&self) -> String {
        let (name, unit) = (self.sample_type.name(), self.sample_type.unit.name());
        match self.frequency_hz {
            Some(hz) => format!("type={name} unit={unit} rate={hz}Hz"),
            None => format!("type={name} unit={unit}"),
        }
    }
}

fn rate(text: &str) -> Option<u32> {
    let hz = text.strip_suffix("Hz").unwrap_or(text).parse().ok();
    hz.filter(|hz| (1..=1_000_000_000).contains(hz))
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{} 0", self.fields())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::format::Options;
    use crate::format::testing::{convert, folded, parse, refusal, seeded};

    const FAST: &str = "# ebprof type=cpu unit=samples rate=999Hz 0\n";
    const BLOCKED: &str = "# ebprof type=offcpu unit=microseconds 0\n";

    #[test]
    fn only_counts_that_readers_would_mistake_get_the_line() {
        for (stacks, sample_type, hz, expected) in [
            ("a;b 5\n", SampleType::CPU, 99, ""),
            ("a;b 5\n", SampleType::CPU, 999, FAST),
            ("a;b 5\n", SampleType::OFF_CPU, 99, BLOCKED),
            ("", SampleType::CPU, 999, ""),
        ] {
            let mut profile = parse(stacks);
            profile.meta = Meta::recorded(sample_type, hz);
            assert_eq!(folded(&profile), format!("{expected}{stacks}"));
        }
    }

    #[test]
    fn joined_files_must_have_the_same_line() {
        let joined = format!("{FAST}a;b 1\n\u{feff}{FAST}a;b 2\n").replace('\n', "\r\n");
        assert_eq!(
            convert(&joined, &Options::default()),
            (format!("{FAST}a;b 3\n"), String::new())
        );
        let error = refusal(&format!("{FAST}a;b 1\n{BLOCKED}a;b 2\n"));
        assert!(error.contains("line 3") && error.contains("rate=999Hz"));
    }

    #[test]
    fn stacks_above_the_line_are_taken_to_be_like_it_with_a_warning() {
        let (text, warnings) = convert(&format!("a;b 1\n{FAST}a;b 2\n"), &Options::default());
        assert_eq!(text, format!("{FAST}a;b 3\n"));
        assert!(warnings.contains("the stacks above"), "{warnings}");
    }

    #[test]
    fn a_damaged_line_is_refused_and_a_comment_is_not() {
        for fields in ["rate=0Hz", "rate=fast", "type=", "type=cpu samples"] {
            assert!(refusal(&format!("# ebprof {fields} 0\na 1")).contains("does not belong"));
        }
        assert_eq!(folded(&parse("# ebprof run 2\na 1")), "a 1\n");
        let later = FAST.replace(" 0", " host=a 0 0") + "a 1";
        assert_eq!(parse(&later).meta.frequency_hz, Some(999));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_type_reads_back(name in "[a =;#é\n0]{0,5}", unit in "ns|us|s|[b =;\n0]{0,4}") {
            let mut profile = parse("a;b 5");
            profile.meta.sample_type = SampleType::new(&name, Unit::parse(&unit));
            let text = folded(&profile);
            prop_assert!(text.ends_with(" 0\na;b 5\n") && text.matches(';').count() == 1);
            prop_assert_eq!(parse(&text).meta, profile.meta);
        }
    }
}
