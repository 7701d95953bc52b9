//! Headers that the user adds to each request. Any of them may be a secret, so none is displayed.

use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::error::with_help;

/// A shorter value cannot be much of a secret, and would be found inside ordinary words.
const MIN_SECRET_BYTES: usize = 4;

#[derive(Clone, Default)]
pub struct Headers(HeaderMap);

impl Headers {
    /// Reads `NAME=VALUE,NAME=VALUE`, with percent-encoded values. Headers that describe the body
    /// are refused.
    pub fn parse(list: &str) -> anyhow::Result<Self> {
        let mut headers = HeaderMap::new();
        for (number, pair) in (1..).zip(pairs(list)) {
            let header = pair.and_then(|(name, value)| {
                let name = HeaderName::try_from(name).ok()?;
                let is_ours =
                    name.as_str().starts_with("content-") || name == header::TRANSFER_ENCODING;
                Some((name, HeaderValue::try_from(value).ok()?)).filter(|_| !is_ours)
            });
            let Some((name, mut value)) = header else {
                return Err(with_help(
                    format!("header {number} is malformed, or is one that ebprof sets itself"),
                    "write them like api-key=secret,authorization=Bearer%20token",
                ));
            };
            value.set_sensitive(true);
            headers.try_insert(name, value)?;
        }
        Ok(Self(headers))
    }

    /// Removes a header, and returns its value.
    pub fn take(&mut self, name: &str) -> Option<String> {
        let value = self.0.remove(name)?;
        Some(String::from_utf8_lossy(value.as_bytes()).into_owned())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
        self.0.iter()
    }

    /// Removes the values from `text`, which a server wrote. A value may be a scheme and a secret.
    pub fn redact(&self, text: String) -> String {
        let values = self.0.values().filter_map(|value| value.to_str().ok());
        let words = values.flat_map(str::split_whitespace);
        let secrets = words.filter(|word| word.len() >= MIN_SECRET_BYTES);
        secrets.fold(text, |text, secret| text.replace(secret, "***"))
    }
}

/// Splits a list in the notation of OpenTelemetry's variables. An entry without `=` is `None`.
pub fn pairs(list: &str) -> impl Iterator<Item = Option<(&str, String)>> {
    let entries = list.split(',').filter(|entry| !entry.trim().is_empty());
    entries.map(|entry| {
        let (name, value) = entry.split_once('=')?;
        let value = percent_decode_str(value.trim()).decode_utf8_lossy();
        Some((name.trim(), value.into_owned()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_decoded_and_never_shown() {
        let mut headers = Headers::parse(" Api-Key = hush%2C1== ,, a=Token%20quiet").unwrap();
        assert_eq!(headers.redact("bad quiet, hush,1==".into()), "bad ***, ***");
        assert_eq!(headers.take("api-key").as_deref(), Some("hush,1=="));
        for list in ["hush", "a b=hush", "a=hush%0A", "content-type=hush"] {
            let error = Headers::parse(list).err().expect(list);
            assert!(!crate::error::render(&error).contains("hush"));
        }
    }
}
