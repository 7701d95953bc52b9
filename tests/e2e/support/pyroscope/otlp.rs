//! Decodes an OTLP request strictly, by the field numbers of release 1.10 of the protocol.

use std::collections::BTreeMap;
use std::io::Read;

use super::store::Stored;
use super::wire::Message;

pub const PATH: &str = "/v1development/profiles";

struct Dictionary<'a> {
    mappings: Vec<Message<'a>>,
    locations: Vec<Message<'a>>,
    functions: Vec<Message<'a>>,
    strings: Vec<&'a [u8]>,
    attributes: Vec<Message<'a>>,
    stacks: Vec<Message<'a>>,
}

pub fn gunzip(body: &[u8]) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    let read = flate2::read::GzDecoder::new(body).read_to_end(&mut plain);
    read.ok().map(|_| plain)
}

/// The labels of each profile are the attributes of its resource, and its values are multiplied by
/// the period if they count samples.
pub fn decode(body: &[u8]) -> Option<Vec<Stored>> {
    let plain = gunzip(body)?;
    let request = Message::parse(&plain)?;
    let tables = Message::parse(request.bytes(2))?;
    let starts_with_zero = |field| tables.all_bytes(field).first() == Some(&&b""[..]);
    let has_zeros = [1, 2, 3, 5, 6, 7].into_iter().all(starts_with_zero);
    let dictionary = (has_zeros && tables.all_bytes(4).len() == 1).then_some(Dictionary {
        mappings: tables.messages(1)?,
        locations: tables.messages(2)?,
        functions: tables.messages(3)?,
        strings: tables.all_bytes(5),
        attributes: tables.messages(6)?,
        stacks: tables.messages(7)?,
    })?;
    let mut profiles = Vec::new();
    for resource in request.messages(1)? {
        let mut labels = BTreeMap::new();
        for pair in Message::parse(resource.bytes(1))?.messages(1)? {
            let repeated = labels.insert(utf8(pair.bytes(1))?, value(&pair)?);
            repeated.is_none().then_some(())?;
        }
        for scope in resource.messages(2)? {
            for profile in scope.all_bytes(2) {
                profiles.push(dictionary.profile(profile, labels.clone())?);
            }
        }
    }
    Some(profiles)
}

fn utf8(bytes: &[u8]) -> Option<String> {
    String::from_utf8(bytes.to_vec()).ok()
}

fn value(attribute: &Message) -> Option<String> {
    utf8(Message::parse(attribute.bytes(2))?.bytes(1))
}

impl Dictionary<'_> {
    fn string(&self, message: &Message, field: u64) -> Option<String> {
        utf8(self.strings.get(message.number(field) as usize)?)
    }

    fn attributes(&self, message: &Message, field: u64) -> Option<Vec<String>> {
        let pair = |index| {
            let attribute = self.attributes.get(index as usize)?;
            Some(format!(
                "{}={}",
                self.string(attribute, 1)?,
                value(attribute)?
            ))
        };
        message.numbers(field).into_iter().map(pair).collect()
    }

    fn profile(&self, raw: &[u8], labels: BTreeMap<String, String>) -> Option<Stored> {
        let profile = Message::parse(raw)?;
        let mut names = Vec::new();
        for value_type in [1, 5].map(|field| Message::parse(profile.bytes(field))) {
            let value_type = value_type?;
            names.extend([self.string(&value_type, 1)?, self.string(&value_type, 2)?]);
        }
        let mut stored = Stored {
            type_id: names.join(":"),
            labels,
            time_ns: profile.number(3),
            duration_ns: profile.number(4),
            period_ns: profile.number(6),
            raw: raw.to_vec(),
            ..Stored::default()
        };
        let factor = if names[0] == "samples" {
            stored.period_ns
        } else {
            1
        };
        for sample in profile.messages(2)? {
            let mut frames = Vec::new();
            for index in self.stacks.get(sample.number(1) as usize)?.numbers(1) {
                let location = self.locations.get(index as usize)?;
                let mapping = self.mappings.get(location.number(1) as usize)?;
                let attributes = [self.attributes(location, 4)?, self.attributes(mapping, 5)?];
                for line in location.messages(3)? {
                    let name = self.string(self.functions.get(line.number(1) as usize)?, 1)?;
                    (stored.frame_attributes).insert(name.clone(), attributes.concat().join(" "));
                    frames.push(name);
                }
            }
            frames.reverse();
            let [value] = sample.numbers(4)[..] else {
                return None;
            };
            stored.stacks.push((frames, value * factor));
            stored
                .sample_labels
                .push(self.attributes(&sample, 2)?.join(" "));
        }
        (profile.bytes(7).len() == 16).then_some(stored)
    }
}
