//! Turns UTF-16, which Windows PowerShell's `>` writes, into UTF-8 as it is read.

use std::io::{self, BufRead, Read};

type Order = fn([u8; 2]) -> u16;

/// The byte order, if `head` has a byte order mark or begins as ASCII does in UTF-16.
pub fn order(head: &[u8]) -> Option<Order> {
    let orders: [Order; 2] = [u16::from_le_bytes, u16::from_be_bytes];
    orders.into_iter().find(|order| {
        let mut units = head.as_chunks().0.iter().map(|&pair| order(pair)).take(8);
        let is_text = |unit| matches!(unit, 9 | 10 | 13 | 32..127);
        units.clone().next() == Some(0xfeff) || (units.len() >= 3 && units.all(is_text))
    })
}

pub struct Decoder<R> {
    source: R,
    order: Order,
    text: io::Cursor<String>,
}

impl<R: BufRead> Decoder<R> {
    pub fn new(source: R, order: Order) -> Self {
        let text = io::Cursor::default();
        Self {
            source,
            order,
            text,
        }
    }

    fn refill(&mut self) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.source.by_ref().take(1 << 14).read_to_end(&mut bytes)?;
        let splits_pair = |&last| (0xd800..0xdc00).contains(&(self.order)(last));
        if bytes.last_chunk().is_some_and(splits_pair) {
            self.source.by_ref().take(2).read_to_end(&mut bytes)?;
        }
        let (pairs, odd) = bytes.as_chunks();
        let characters = char::decode_utf16(pairs.iter().map(|&pair| (self.order)(pair)));
        let mut text: String = characters.map(|c| c.unwrap_or('?')).collect();
        // Half a character may be half a digit, so the line must not pass for whole.
        text.extend(odd.iter().map(|_| '?'));
        self.text = io::Cursor::new(text);
        Ok(())
    }
}

impl<R: BufRead> Read for Decoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.text.fill_buf()?.is_empty() {
            self.refill()?;
        }
        self.text.read(buffer)
    }
}
