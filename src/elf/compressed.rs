//! Decompresses sections lazily, only as far as they are read.
//!
//! The output is limited in proportion to the input, so a small file cannot use up much memory.

use std::io::{self, Cursor, Read};
use std::num::NonZeroUsize;

use object::read::elf::CompressionHeader;
use object::{LittleEndian as LE, elf};
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

use super::address::ElfAddr;
use super::layout::Layout;
use crate::sys::mapped::{Buffer, Bytes};

const MAX_BYTES: usize = 1 << 30;
/// Debug sections shrink by a factor of 2 to 20.
const MAX_RATIO: usize = 100;
/// The dictionary size of `xz -9`.
const MAX_XZ_DICTIONARY_BYTES: usize = 64 << 20;

fn max_output_bytes(input: &[u8]) -> usize {
    let by_ratio = input.len().saturating_mul(MAX_RATIO);
    by_ratio.clamp(1 << 20, MAX_BYTES)
}

/// A section's contents, decompressed.
#[derive(Clone, Debug)]
pub struct Section {
    pub address: ElfAddr,
    pub bytes: Bytes,
}

/// A section whose contents are produced on demand.
pub struct LazySection {
    address: ElfAddr,
    len_bytes: usize,
    available: Bytes,
    /// The decoder and its output buffer. This is `None` once decompression has ended.
    rest: Option<(Box<dyn Read + Send>, Buffer)>,
}

impl From<Bytes> for LazySection {
    fn from(bytes: Bytes) -> Self {
        Self {
            address: ElfAddr(0),
            len_bytes: bytes.len(),
            available: bytes,
            rest: None,
        }
    }
}

impl Default for LazySection {
    fn default() -> Self {
        Bytes::default().into()
    }
}

impl LazySection {
    pub(super) fn find(layout: &Layout, name: &str) -> Option<Self> {
        let Some(header) = layout.section(name) else {
            return Self::find_zdebug(layout, name);
        };
        match (header.is_compressed, layout.is_64) {
            (true, true) => Self::with_header::<elf::CompressionHeader64<LE>>(&header.bytes),
            (true, false) => Self::with_header::<elf::CompressionHeader32<LE>>(&header.bytes),
            (false, _) => Some(Self {
                address: header.address,
                ..header.bytes.clone().into()
            }),
        }
    }

    /// Finds a section in the older GNU form. Its name starts with `.zdebug_`, and its data starts
    /// with `ZLIB` and a big-endian length.
    fn find_zdebug(layout: &Layout, name: &str) -> Option<Self> {
        let name = format!(".zdebug_{}", name.strip_prefix(".debug_")?);
        let bytes = &layout.section(&name)?.bytes;
        let len = u64::from_be_bytes(*bytes.strip_prefix(b"ZLIB")?.first_chunk()?);
        Self::compressed(elf::ELFCOMPRESS_ZLIB, bytes, 12, len)
    }

    fn with_header<H: CompressionHeader<Endian = LE>>(bytes: &Bytes) -> Option<Self> {
        let (header, _) = object::pod::from_bytes::<H>(bytes).ok()?;
        let len = header.ch_size(LE).into();
        Self::compressed(header.ch_type(LE), bytes, size_of::<H>() as u64, len)
    }

    fn compressed(format: u32, bytes: &Bytes, header_len: u64, len: u64) -> Option<Self> {
        let len_bytes = usize::try_from(len).ok();
        let len_bytes = len_bytes.filter(|&len| len <= max_output_bytes(bytes))?;
        let mut input = Cursor::new(bytes.clone());
        input.set_position(header_len);
        let decoder: Box<dyn Read + Send> = match format {
            elf::ELFCOMPRESS_ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(input)),
            elf::ELFCOMPRESS_ZSTD => Box::new(ZstdFrames(StreamingDecoder::new(input).ok()?)),
            _ => return None,
        };
        Some(Self {
            // Compressed sections are never loaded into memory, so they have no address.
            address: ElfAddr(0),
            len_bytes,
            available: Bytes::default(),
            rest: Some((decoder, Buffer::new(len_bytes).ok()?)),
        })
    }

    pub fn len_bytes(&self) -> usize {
        self.len_bytes
    }

    pub fn address(&self) -> ElfAddr {
        self.address
    }

    /// Returns at least the first `len_bytes` of the section, or less if it is shorter or corrupt.
    pub fn prefix(&mut self, len_bytes: usize) -> Bytes {
        if let Some((decoder, buffer)) = &mut self.rest {
            let failed = buffer.fill(decoder, len_bytes).is_err();
            self.available = buffer.filled();
            if failed || self.available.len() == self.len_bytes {
                self.rest = None;
            }
        }
        self.available.clone()
    }

    pub fn release_pages(&self) {
        self.available.release();
    }

    pub fn into_whole(mut self) -> Option<Section> {
        Some(Section {
            address: self.address,
            bytes: self.whole()?,
        })
    }

    pub fn whole(&mut self) -> Option<Bytes> {
        Some(self.prefix(self.len_bytes)).filter(|bytes| bytes.len() == self.len_bytes)
    }
}

/// Reads concatenated Zstandard frames, which linkers write when they compress in parallel.
struct ZstdFrames(StreamingDecoder<Cursor<Bytes>, FrameDecoder>);

impl Read for ZstdFrames {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        // Reads are kept small, because the decoder buffers a second copy of what one call asks
        // for.
        let len = output.len().min(1 << 17);
        loop {
            let count = self.0.read(&mut output[..len])?;
            let input = self.0.get_ref();
            if count > 0 || input.position() >= input.get_ref().len() as u64 {
                return Ok(count);
            }
            self.0 = StreamingDecoder::new(input.clone()).map_err(io::Error::other)?;
        }
    }
}

/// Decompresses a whole xz stream.
pub fn unxz(input: Bytes) -> Option<Bytes> {
    let limit = max_output_bytes(&input);
    let decoder = xz4rust::XzDecoder::in_heap_with_alloc_dict_size(
        xz4rust::DICT_SIZE_MIN,
        MAX_XZ_DICTIONARY_BYTES,
    );
    let chunk = NonZeroUsize::new(1 << 14)?;
    let mut reader =
        xz4rust::XzReader::new_with_buffer_size_and_decoder(Cursor::new(input), chunk, decoder);
    let mut buffer = Buffer::new(limit).ok()?;
    buffer.fill(&mut reader, limit).ok()?;
    Some(buffer.filled()).filter(|output| output.len() < limit)
}
