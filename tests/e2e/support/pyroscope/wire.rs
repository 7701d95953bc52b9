//! Decodes protocol buffers by field number, with neither prost nor ebprof's message types.

enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

pub struct Message<'a>(Vec<(u64, Value<'a>)>);

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

impl<'a> Message<'a> {
    /// Parses a message. Fields of 32 bits are refused, because none of the protocols has any.
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let key = varint(&mut bytes)?;
            let value = match key & 7 {
                0 => Value::Number(varint(&mut bytes)?),
                1 => Value::Number(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)),
                2 => {
                    let len = varint(&mut bytes)? as usize;
                    Value::Bytes(bytes.split_off(..len)?)
                }
                _ => return None,
            };
            fields.push((key >> 3, value));
        }
        Some(Self(fields))
    }

    fn values(&self, field: u64) -> impl Iterator<Item = &Value<'a>> {
        self.0
            .iter()
            .filter(move |(n, _)| *n == field)
            .map(|(_, value)| value)
    }

    /// A repeated number, packed or not.
    pub fn numbers(&self, field: u64) -> Vec<u64> {
        let mut numbers = Vec::new();
        for value in self.values(field) {
            match *value {
                Value::Number(number) => numbers.push(number),
                Value::Bytes(mut packed) => {
                    numbers.extend(std::iter::from_fn(|| varint(&mut packed)))
                }
            }
        }
        numbers
    }

    pub fn number(&self, field: u64) -> u64 {
        self.numbers(field).pop().unwrap_or(0)
    }

    pub fn all_bytes(&self, field: u64) -> Vec<&'a [u8]> {
        let bytes = self.values(field).filter_map(|value| match *value {
            Value::Bytes(bytes) => Some(bytes),
            Value::Number(_) => None,
        });
        bytes.collect()
    }

    pub fn bytes(&self, field: u64) -> &'a [u8] {
        self.all_bytes(field).pop().unwrap_or_default()
    }

    pub fn messages(&self, field: u64) -> Option<Vec<Self>> {
        self.all_bytes(field).into_iter().map(Self::parse).collect()
    }
}
