//! Connects the standard streams of each task. A task gets the file or stream directly if possible,
//! and a pipe only if lines must be labelled or line-buffered.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::event::PollFd;
use rustix::process::{Resource, Rlimit};
use slotwise_model::Bytes;

use crate::output;
use crate::pattern::{self, PatternFields};
use crate::relay::{Relay, broadcast_input};
use crate::terminal::Terminal;

/// Each stream is a filename pattern, `none`, `all`, or the one rank that is connected to `srun`'s
/// stream.
#[derive(Clone, Debug, Default)]
pub struct Streams {
    /// Give task 0 a pseudo-terminal, and the others `/dev/null`. Standard input must be a
    /// terminal.
    pub pty: bool,
    /// Put the task's rank before each line.
    pub label: bool,
    /// Do not line-buffer the output of multiple tasks.
    pub unbuffered: bool,
    pub append: bool,
    pub stdin: Option<Bytes>,
    pub stdout: Option<Bytes>,
    /// `None` uses the value of `stdout`.
    pub stderr: Option<Bytes>,
}

enum StreamTarget {
    Inherit,
    Null,
    File(PathBuf),
}

#[derive(Default)]
pub struct TaskIo {
    relays: Vec<Relay>,
    terminal: Option<Terminal>,
}

struct TaskIoBuilder<'a> {
    streams: &'a Streams,
    task_count: u32,
    fields: PatternFields,
    dir: &'a Path,
    /// The open output files, so that each is truncated only once.
    files: HashMap<PathBuf, Rc<File>>,
    stdin_sinks: Vec<File>,
    task_io: TaskIo,
}

impl TaskIo {
    /// Calls `start` with the three streams of each task, and whether they are a terminal.
    pub fn connect(
        streams: &Streams,
        task_count: u32,
        fields: PatternFields,
        dir: &Path,
        mut start: impl FnMut(Vec<OwnedFd>, bool),
    ) -> io::Result<TaskIo> {
        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let (files, stdin_sinks, task_io) = Default::default();
        let mut builder =
            TaskIoBuilder { streams, task_count, fields, dir, files, stdin_sinks, task_io };
        let inherited = [
            io::stdout().as_fd().try_clone_to_owned()?,
            io::stderr().as_fd().try_clone_to_owned()?,
        ];
        let inherited = inherited.map(|stream| Rc::new(File::from(stream)));
        for rank in 0..task_count {
            builder.fields.rank = rank;
            start(builder.open_streams(&inherited)?, streams.pty && rank == 0);
        }
        if !builder.stdin_sinks.is_empty() {
            broadcast_input(builder.stdin_sinks)?;
        }
        Ok(builder.task_io)
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.relays.iter().map(Relay::poll_fd)
    }

    /// Forwards the output of each relay whose flag in `ready` is set. The order is that of
    /// `poll_fds`.
    pub fn forward_output(&mut self, ready: &[bool]) {
        let mut ready = ready.iter();
        self.relays.retain_mut(|relay| ready.next() != Some(&true) || relay.forward());
    }

    /// Calls `print` after forwarding the tasks' pending output, with the terminal out of raw mode.
    pub fn print_message(&mut self, print: impl FnOnce()) {
        self.relays.iter_mut().for_each(Relay::forward_pending);
        self.terminal.iter().for_each(|terminal| terminal.set_raw(false));
        print();
        self.terminal.iter().for_each(|terminal| terminal.set_raw(true));
    }

    pub fn resize(&self) {
        self.terminal.iter().for_each(Terminal::resize);
    }

    pub fn finish(self) {
        self.relays.into_iter().for_each(Relay::finish);
    }
}

impl TaskIoBuilder<'_> {
    fn open_streams(&mut self, [stdout, stderr]: &[Rc<File>; 2]) -> io::Result<Vec<OwnedFd>> {
        let Streams { pty, stdout: output, stderr: error, .. } = self.streams;
        if *pty {
            let stream_fd =
                if self.fields.rank == 0 { self.open_terminal(stdout)? } else { open_null()? };
            return Ok(vec![stream_fd.try_clone()?, stream_fd.try_clone()?, stream_fd]);
        }
        let error = error.as_ref().or(output.as_ref());
        Ok(vec![
            self.open_input()?,
            self.open_output(output.as_ref(), stdout)?,
            self.open_output(error, stderr)?,
        ])
    }

    fn open_terminal(&mut self, stdout: &Rc<File>) -> io::Result<OwnedFd> {
        let (terminal, slave) = Terminal::open()?;
        self.stdin_sinks.push(terminal.master.try_clone()?.into());
        self.task_io.relays.push(Relay::new(terminal.master.try_clone()?, stdout.clone(), None));
        self.task_io.terminal = Some(terminal);
        Ok(slave)
    }

    fn open_input(&mut self) -> io::Result<OwnedFd> {
        match self.resolve_target(self.streams.stdin.as_ref()) {
            StreamTarget::Null => open_null(),
            StreamTarget::File(path) => {
                Ok(File::open(&path).map_err(|error| add_path_context(&path, &error))?.into())
            }
            // A task is in its own session, so it would read from the terminal even while `srun` is
            // in the background.
            StreamTarget::Inherit if self.task_count == 1 && !io::stdin().is_terminal() => {
                io::stdin().as_fd().try_clone_to_owned()
            }
            StreamTarget::Inherit => {
                let (reader, writer) = io::pipe()?;
                self.stdin_sinks.push(OwnedFd::from(writer).into());
                Ok(reader.into())
            }
        }
    }

    fn open_output(&mut self, spec: Option<&Bytes>, inherited: &Rc<File>) -> io::Result<OwnedFd> {
        let Streams { label, unbuffered, append, .. } = *self.streams;
        let sink = match self.resolve_target(spec) {
            StreamTarget::Null => return open_null(),
            StreamTarget::Inherit => inherited.clone(),
            StreamTarget::File(path) if self.files.contains_key(&path) => self.files[&path].clone(),
            StreamTarget::File(path) => {
                let file = output::create(&path, append)
                    .map_err(|error| add_path_context(&path, &error))?;
                self.files.entry(path).or_insert(Rc::new(file)).clone()
            }
        };
        if !label && (unbuffered || self.task_count == 1) {
            return sink.as_fd().try_clone_to_owned();
        }
        let width = (self.task_count - 1).to_string().len();
        let label = if label { format!("{:width$}: ", self.fields.rank) } else { String::new() };
        let (reader, writer) = io::pipe()?;
        self.task_io.relays.push(Relay::new(reader.into(), sink, Some(label)));
        Ok(writer.into())
    }

    fn resolve_target(&self, spec: Option<&Bytes>) -> StreamTarget {
        let Some(spec) = spec else { return StreamTarget::Inherit };
        let keyword = spec.to_string().to_ascii_lowercase();
        match (&*keyword, keyword.parse::<u32>().ok().filter(|&rank| rank < self.task_count)) {
            ("all", _) => StreamTarget::Inherit,
            (_, Some(rank)) if rank == self.fields.rank => StreamTarget::Inherit,
            ("none", _) | (_, Some(_)) => StreamTarget::Null,
            _ => StreamTarget::File(
                self.dir.join(Bytes(pattern::expand(spec, &self.fields)).as_path()),
            ),
        }
    }
}

fn open_null() -> io::Result<OwnedFd> {
    Ok(File::options().read(true).write(true).open("/dev/null")?.into())
}

fn add_path_context(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot open {}: {error}", path.display()))
}
