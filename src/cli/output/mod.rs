//! Opens and writes outputs. An output is checked when it is opened, so that a bad path fails
//! before the work is done.

mod file;
mod render;
mod resolve;
mod stream;

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use rustix::fs::{Mode, OFlags};

pub use file::exit_between_files;
pub use render::{Delivery, Render};

use crate::error::{self, Help};
use file::WholeFile;
use resolve::{Destination, resolve};
use stream::Stream;

enum Sink {
    File(Box<WholeFile>),
    Stream(Stream),
}

pub struct Output {
    /// The path that was given, or `None` for stdout.
    path: Option<PathBuf>,
    sink: Sink,
}

impl Output {
    /// Opens `path` for writing. No path, or `-`, means stdout.
    pub fn open(path: Option<&Path>) -> anyhow::Result<Self> {
        let is_stdout = |path: &Path| ["-", "/dev/stdout"].iter().any(|s| path.as_os_str() == *s);
        let path = path.filter(|path| !is_stdout(path));
        Ok(Self {
            sink: explained(path, open_sink(path))?,
            path: path.map(Path::to_owned),
        })
    }

    pub fn is_stdout(&self) -> bool {
        self.path.is_none()
    }

    /// Returns the path if the output is a regular file.
    pub fn file(&self) -> Option<&Path> {
        let is_file = matches!(self.sink, Sink::File(_));
        self.path.as_deref().filter(|_| is_file)
    }

    pub fn is_terminal(&self) -> bool {
        matches!(&self.sink, Sink::Stream(stream) if stream.is_terminal())
    }

    pub fn is_pipe(&self) -> bool {
        matches!(&self.sink, Sink::Stream(stream) if stream.is_pipe)
    }

    /// Whether both outputs are the same file or stream, so that one would overwrite the other.
    pub fn collides_with(&self, other: &Self) -> bool {
        match (&self.sink, &other.sink) {
            (Sink::File(one), Sink::File(other)) => one.is_same(other),
            _ => self.is_stdout() && other.is_stdout(),
        }
    }

    /// Whether this is a pipe that has no reader, or loses it within `time`.
    pub fn reader_gone_within(&self, time: Duration) -> bool {
        matches!(&self.sink, Sink::Stream(stream) if stream.reader_gone_within(time))
    }

    pub fn write(self, render: Render) -> anyhow::Result<Delivery> {
        let result = match self.sink {
            Sink::File(file) => file.write(render).map(|()| Delivery::Done),
            Sink::Stream(mut stream) => stream.send(render),
        };
        explained(self.path.as_deref(), result)
    }
}

/// Saves data under a new name in the first of `directories` that is writable, and returns the
/// path.
pub fn rescue(directories: &[PathBuf], extension: &str, render: Render) -> anyhow::Result<PathBuf> {
    let name = format!("ebprof-{:08x}.{extension}", fastrand::u32(..));
    let mut result = Err(anyhow::anyhow!("there is no directory to save in"));
    for directory in directories {
        let path = directory.join(&name);
        result = result.or_else(|_| Output::open(Some(&path))?.write(render).map(|_| path));
    }
    result
}

/// Writes `STEM-N.EXTENSION` in the current directory, with the first number whose name is free.
/// It never replaces a file or follows a link.
pub fn write_numbered(stem: &str, extension: &str, render: Render) -> anyhow::Result<PathBuf> {
    const MAX_NUMBER: u32 = 100_000;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let directory = rustix::fs::open(".", flags, Mode::empty())?;
    let names = (1..=MAX_NUMBER).map(|number| format!("{stem}-{number}.{extension}").into());
    WholeFile::check(directory, stem.into(), None)?.write_new(names, render)
}

/// Closes stdout, so that its reader sees the end of its input while ebprof is still running.
pub fn close_stdout() {
    if let Ok(null) = std::fs::File::options().write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdout(null);
    }
}

fn open_sink(path: Option<&Path>) -> anyhow::Result<Sink> {
    let destination = match path {
        Some(path) => resolve(path)?,
        None => Destination::Stream(io::stdout().as_fd().try_clone_to_owned()?.into()),
    };
    Ok(match destination {
        Destination::Stream(file) => Sink::Stream(Stream::new(file)?),
        Destination::File {
            directory,
            name,
            existing,
        } => Sink::File(Box::new(WholeFile::check(directory, name, existing)?)),
    })
}

/// Names the output in an error, and adds the remedy for its cause.
fn explained<T>(path: Option<&Path>, result: anyhow::Result<T>) -> anyhow::Result<T> {
    use io::ErrorKind::*;
    let name = path.unwrap_or("to stdout".as_ref()).display();
    let error = match result.with_context(|| format!("cannot write {name}")) {
        Err(error) if error::remedy(&error).is_none() => error,
        result => return result,
    };
    let cause = error.chain().find_map(|e| e.downcast_ref::<io::Error>());
    let remedy = match cause.map(io::Error::kind) {
        Some(StorageFull | QuotaExceeded) => "free some space, or write to another file system",
        Some(FileTooLarge) => "raise the limit on file size (`ulimit -f`)",
        Some(NotFound | NotADirectory) => "create the directory first, or choose another path",
        Some(IsADirectory) => "name a file in that directory",
        _ => "choose a file and a directory that you may write to",
    };
    Err(error).help(remedy)
}
