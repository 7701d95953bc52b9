//! What files and streams share: the callback that produces the data, and the result of a write.

use std::io::{BufWriter, Write};

/// Writes the data. It is called again if the data has to be saved elsewhere.
pub type Render<'a> = &'a dyn Fn(&mut dyn Write) -> anyhow::Result<()>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// The data was written, or the reader took a part and exited, as `head` does.
    Done,
    /// The reader went away without reading a byte.
    Unread,
}

pub fn buffered(sink: &mut dyn Write, render: Render) -> anyhow::Result<()> {
    let mut writer = BufWriter::with_capacity(64 * 1024, sink);
    render(&mut writer)?;
    Ok(writer.flush()?)
}
