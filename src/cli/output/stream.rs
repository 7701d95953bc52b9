//! Writes to stdout, a device or a FIFO. It distinguishes a reader that stopped after reading some
//! data from one that died before reading any.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, Instant};

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{Errno, ioctl_fionread};

use super::render::{Delivery, Render, buffered};
use crate::sys::poll;

/// How often a pipe is polled to see whether its reader has begun to read.
const READ_CHECK: Duration = Duration::from_millis(1);
/// A reader that has neither read nor died after this long is taken to be merely slow.
const SLOW_READER: Duration = Duration::from_millis(500);

pub struct Stream {
    file: File,
    pub is_pipe: bool,
    written: u64,
    broken: bool,
}

impl Stream {
    pub fn new(file: File) -> io::Result<Self> {
        if fcntl_getfl(&file)? & OFlags::RWMODE == OFlags::RDONLY {
            return Err(Errno::BADF.into());
        }
        let kind = file.metadata()?.file_type();
        Ok(Self {
            file,
            // Some shells build pipelines from sockets.
            is_pipe: kind.is_fifo() || kind.is_socket(),
            written: 0,
            broken: false,
        })
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    pub fn reader_gone_within(&self, time: Duration) -> bool {
        self.is_pipe && poll::closed(self.file.as_fd(), time)
    }

    pub fn send(&mut self, render: Render) -> anyhow::Result<Delivery> {
        let result = buffered(self, render);
        if !self.broken {
            result?;
        }
        Ok(self.delivery())
    }

    /// Waits to see whether the reader takes any data. A successful write only shows that the data
    /// is in the pipe's buffer.
    fn delivery(&self) -> Delivery {
        let start = Instant::now();
        let untouched = || ioctl_fionread(&self.file).is_ok_and(|unread| unread >= self.written);
        let waiting = self.is_pipe && (self.written > 0 || self.broken);
        while waiting && untouched() && start.elapsed() < SLOW_READER {
            if self.reader_gone_within(READ_CHECK) && untouched() {
                return Delivery::Unread;
            }
        }
        Delivery::Done
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.file.write(bytes) {
                Ok(length) => {
                    self.written += length as u64;
                    return Ok(length);
                }
                // Whoever shares the descriptor may have made it non-blocking.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    poll::writable(self.file.as_fd(), Duration::MAX);
                }
                Err(error) => {
                    self.broken |= error.kind() == io::ErrorKind::BrokenPipe;
                    return Err(error);
                }
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
