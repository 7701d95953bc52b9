//! Where data goes. An output is checked when it is opened, before the work that fills it.

mod file;
mod resolve;
mod stream;

use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

pub use file::exit_between_files;

use crate::error::{self, Help};
use file::WholeFile;
use resolve::{Place, resolve};
use stream::Stream;

/// Produces the data. It may be called again for another place.
pub type Render<'a> = &'a dyn Fn(&mut dyn Write) -> anyhow::Result<()>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// Also when the reader left after a part, as `head` does.
    Done,
    /// The reader went away without reading a byte.
    Unread,
}

enum Sink {
    File(Box<WholeFile>),
    Stream(Stream),
}

pub struct Output {
    /// `None` for stdout.
    path: Option<PathBuf>,
    sink: Sink,
}

impl Output {
    /// No path, or `-`, is stdout.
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

    /// The path, if it is a regular file's.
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

    /// Whether writing both would spoil one.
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

/// Saves data that cannot be made again under a new name, in the first of `directories` that
/// takes it. Returns its path.
pub fn rescue(directories: &[PathBuf], extension: &str, render: Render) -> anyhow::Result<PathBuf> {
    let name = format!("ebprof-{:08x}.{extension}", fastrand::u32(..));
    let mut result = Err(anyhow::anyhow!("there is no directory to save in"));
    for directory in directories {
        let path = directory.join(&name);
        result = result.or_else(|_| Output::open(Some(&path))?.write(render).map(|_| path));
    }
    result
}

/// Lets the reader of stdout see the end of its input while ebprof lives on.
pub fn close_stdout() {
    if let Ok(null) = std::fs::File::options().write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdout(null);
    }
}

fn open_sink(path: Option<&Path>) -> anyhow::Result<Sink> {
    let place = match path {
        Some(path) => resolve(path)?,
        None => Place::Stream(io::stdout().as_fd().try_clone_to_owned()?.into()),
    };
    Ok(match place {
        Place::Stream(file) => Sink::Stream(Stream::new(file)?),
        Place::Entry {
            directory,
            name,
            existing,
        } => Sink::File(Box::new(WholeFile::check(directory, name, existing)?)),
    })
}

fn buffered(sink: &mut dyn Write, render: Render) -> anyhow::Result<()> {
    let mut writer = BufWriter::with_capacity(64 * 1024, sink);
    render(&mut writer)?;
    Ok(writer.flush()?)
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
