//! Decodes the labels that BPF sends with a sample. Their text is the program's, and is untrusted.

use super::layout::{self, LABEL_NO_ROOM, MAX_LABEL_BYTES};
use crate::error::printable_line;
use crate::process::Mappings;
use crate::profile::label_limiter::{OTHER_VALUE, OVERFLOW};
use crate::runtime;

/// The value of a label whose text was not in memory, and is no constant.
const UNREAD_VALUE: &str = "[unknown]";

/// Printable keys and values, in the order of the keys. None is empty, and each key comes once.
#[derive(Clone, Debug, Default)]
pub struct SampleLabels(Box<[(Box<str>, Box<str>)]>);

impl SampleLabels {
    pub(super) fn decode(sent: &[layout::Label], mappings: &Mappings) -> Self {
        let decode = |label: &layout::Label| {
            if label.key.len_bytes == u64::from(LABEL_NO_ROOM) {
                return Some((OVERFLOW.0.into(), OVERFLOW.1.into()));
            }
            let key = text(&label.key, mappings)?;
            let value = match label.value.len_bytes == u64::from(LABEL_NO_ROOM) {
                true => OTHER_VALUE.into(),
                false => text(&label.value, mappings).unwrap_or_else(|| UNREAD_VALUE.into()),
            };
            (!key.is_empty() && !value.is_empty()).then_some((key, value))
        };
        let mut labels = Vec::from_iter(sent.iter().filter_map(decode));
        labels.sort_unstable();
        labels.dedup_by(|a, b| a.0 == b.0);
        Self(labels.into())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The memory that they take.
    pub fn len_bytes(&self) -> usize {
        let texts = self.iter().map(|(key, value)| key.len() + value.len());
        size_of_val(&*self.0) + texts.sum::<usize>()
    }
}

/// A text that was cut ends in an ellipsis.
fn text(sent: &layout::LabelText, mappings: &Mappings) -> Option<Box<str>> {
    let len = MAX_LABEL_BYTES.min(sent.len_bytes as usize);
    let bytes = match sent.unread_address {
        0 => sent.bytes[..len].to_vec(),
        address => runtime::constant(mappings, address, len)?,
    };
    let mut text = String::from_utf8_lossy(&bytes).into_owned();
    if sent.len_bytes > len as u64 {
        text.truncate(text.trim_end_matches(char::REPLACEMENT_CHARACTER).len());
        text.push('…');
    }
    Some(printable_line(&text.replace(char::REPLACEMENT_CHARACTER, "?")).into())
}
