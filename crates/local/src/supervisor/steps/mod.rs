//! The supervisor's side of `srun`: client connections, and the steps that they request.

mod allocation;
mod running;

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::event::PollFd;
use rustix::process::Pid;
use slotwise_model::{Bytes, Exit, Step};

use super::context::SupervisorContext;
use super::environment::Environment;
use super::run::Run;
use super::spawn::ReapedChild;
use crate::protocol::Report;
use slotwise_step::channel::Channel;
use slotwise_step::messages::{ClientRequest, PROTOCOL_VERSION, Request, Response};

use allocation::StepRequirements;
use running::RunningStep;

/// The maximum number of steps in a job, as in Slurm.
const MAX_STEPS: usize = 40_000;
/// The maximum number of open connections. Below the usual limit of 1,024 open files.
const MAX_CLIENTS: usize = 700;
/// The maximum total size of pending and running requests. The supervisor's memory is not charged
/// to the job.
const MAX_REQUEST_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Steps {
    /// In order of id.
    pub records: Vec<Step>,
    /// The exit status that the job's holder sent, if it could not reach the daemon.
    pub holder_exit: Option<Exit>,
    /// In order of arrival.
    clients: Vec<Client>,
}

struct Client {
    /// `None` once the client has disconnected.
    channel: Option<Channel>,
    pid: Pid,
    /// The protocol version of the client: 1 until it states another.
    version: u32,
    request_bytes: usize,
    state: ClientState,
}

enum ClientState {
    Idle,
    Pending { request: Box<Request>, requirements: StepRequirements, was_notified: bool },
    Running(Box<RunningStep>),
    ReportedExit(Exit),
}

impl Steps {
    pub fn accept_client(&mut self, stream: UnixStream, run: &Run) {
        let Ok(peer) = rustix::net::sockopt::socket_peercred(&stream) else { return };
        let mut channel = Channel::new(stream);
        if peer.uid.as_raw() != run.launch.owner.uid && !peer.uid.is_root() {
            channel.send(&Response::Denied);
        } else if self.clients.len() >= MAX_CLIENTS {
            channel.send(&Response::Rejected(format!(
                "a job may have at most {MAX_CLIENTS} steps at once"
            )));
        } else {
            self.clients.push(Client {
                channel: Some(channel),
                pid: peer.pid,
                version: 1,
                request_bytes: 0,
                state: ClientState::Idle,
            });
        }
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.clients.iter().filter_map(|client| Some(client.channel.as_ref()?.poll_fd()))
    }

    pub fn handle_io(&mut self, ready: &[bool], run: &Run, context: &mut SupervisorContext) {
        let count_bytes = |client: &Client| {
            client.request_bytes + client.channel.as_ref().map_or(0, Channel::buffered_bytes)
        };
        let is_full = self.clients.iter().map(count_bytes).sum::<usize>() > MAX_REQUEST_BYTES;
        let connected = self.clients.iter_mut().filter(|client| client.channel.is_some());
        for (client, _) in connected.zip(ready).filter(|(_, ready)| **ready) {
            if client.handle_io(is_full, run, context).is_err() {
                client.disconnect();
            } else if let ClientState::ReportedExit(exit) = client.state {
                self.holder_exit = Some(exit);
                client.send_response(&Response::Ended);
                client.state = ClientState::Idle;
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.iter_running().filter_map(RunningStep::deadline).min()
    }

    pub fn has_client(&self, process: Pid) -> bool {
        self.clients
            .iter()
            .any(|client| client.pid == process && matches!(client.state, ClientState::Running(_)))
    }

    pub fn signal(&self, signal: i32, step_id: Option<u32>) {
        let targets = self.iter_running().filter(|step| step_id.is_none_or(|id| id == step.id));
        targets.for_each(|step| step.signal(signal));
    }

    /// Sends `line` to each `srun`, which prints it.
    pub fn broadcast_message(&mut self, line: &str) {
        let sruns =
            self.clients.iter_mut().filter(|client| !matches!(client.state, ClientState::Idle));
        sruns.for_each(|client| client.send_response(&Response::Message(line.into())));
    }

    /// Sends `line` to the `srun` or `salloc` that holds the job. Returns false if that has sent no
    /// request yet.
    pub fn send_to_holder(&mut self, line: &str) -> bool {
        let first = self.clients.iter_mut().find(|client| client.request_bytes > 0);
        first.map(|client| client.send_response(&Response::Message(line.into()))).is_some()
    }

    fn iter_running(&self) -> impl Iterator<Item = &RunningStep> + Clone {
        self.clients.iter().filter_map(|client| match &client.state {
            ClientState::Running(step) => Some(&**step),
            _ => None,
        })
    }

    pub fn handle_task_exit(&mut self, child: &ReapedChild, run: &Run) {
        for client in &mut self.clients {
            let ClientState::Running(step) = &mut client.state else { continue };
            let Some(rank) = step.handle_task_exit(child, run) else { continue };
            if let Some(failure) = &child.failure {
                client.send_response(&Response::Message(format!("slotwise: error: {failure}")));
            }
            return client.send_response(&Response::TaskEnded { rank, exit: child.exit });
        }
    }

    /// Finishes the completed steps and, if `accepts_steps`, starts the pending steps that now fit.
    pub fn advance(&mut self, accepts_steps: bool, run: &Run, context: &mut SupervisorContext) {
        for client in &mut self.clients {
            let ClientState::Running(step) = &mut client.state else { continue };
            let message = step.enforce_time_limit(run);
            if step.is_finished() {
                let id = step.id;
                context.reports.push(Report::Step(
                    run.launch.run,
                    client.finish_step(&mut self.records[id as usize]),
                ));
            }
            message.into_iter().for_each(|line| client.send_response(&Response::Message(line)));
        }
        self.clients.retain(|client| {
            client.channel.is_some() || matches!(client.state, ClientState::Running(_))
        });
        if accepts_steps {
            (0..self.clients.len()).for_each(|index| self.try_to_start(index, run, context));
        }
    }

    fn try_to_start(&mut self, index: usize, run: &Run, context: &mut SupervisorContext) {
        let ClientState::Pending { requirements, .. } = &self.clients[index].state else { return };
        let allocation = requirements
            .try_allocate(&run.launch.devices, self.iter_running().map(|step| &step.allocation));
        let client = &mut self.clients[index];
        let ClientState::Pending { request, was_notified, .. } = &mut client.state else { return };
        let Some(allocation) = allocation else {
            if !std::mem::replace(was_notified, true) {
                client.send_response(&Response::Waiting);
            }
            return;
        };
        if self.records.len() >= MAX_STEPS {
            client.state = ClientState::Idle;
            return client.send_response(&Response::Rejected(format!(
                "a job may have at most {MAX_STEPS} steps"
            )));
        }
        let step = RunningStep::new(self.records.len() as u32, std::mem::take(request), allocation);
        let record = step.build_record();
        client.send_response(&Response::Granted {
            version: PROTOCOL_VERSION,
            tasks: record.tasks,
            fields: run.launch.build_pattern_fields(Some(step.id)),
        });
        client.state = ClientState::Running(Box::new(step));
        context.reports.push(Report::Step(run.launch.run, record.clone()));
        self.records.push(record);
    }

    /// Call when the job has no process left. Finishes and returns all its steps.
    pub fn close(&mut self) -> Vec<Step> {
        for mut client in self.clients.drain(..) {
            if let ClientState::Running(step) = &client.state {
                let id = step.id;
                client.finish_step(&mut self.records[id as usize]);
            }
        }
        std::mem::take(&mut self.records)
    }
}

impl Client {
    fn send_response(&mut self, response: &Response) {
        self.channel.iter_mut().for_each(|channel| channel.send(response));
    }

    fn handle_io(
        &mut self,
        is_full: bool,
        run: &Run,
        context: &mut SupervisorContext,
    ) -> io::Result<()> {
        let Some(channel) = &mut self.channel else { return Ok(()) };
        let is_open = channel.fill();
        let size = channel.buffered_bytes();
        if is_full && (size > 1024 || matches!(self.state, ClientState::Idle)) {
            let megabytes = MAX_REQUEST_BYTES >> 20;
            channel.send(&Response::Rejected(format!(
                "the requests of a job's steps may take at most {megabytes} MB"
            )));
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        while let Some(request) = self.channel.as_mut().and_then(|it| it.receive().transpose()) {
            self.request_bytes = self.request_bytes.max(size);
            match request {
                Ok(request) => self.handle_request(request, run, context)?,
                Err(error) => self.skip_request(&error),
            }
        }
        if is_open { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    /// Tells the client that its request was unreadable. A step that it has requested continues.
    fn skip_request(&mut self, error: &io::Error) {
        let message = format!(
            "the supervisor (protocol version {PROTOCOL_VERSION}) cannot read a request: {error}"
        );
        self.send_response(&match self.state {
            ClientState::Idle => Response::Rejected(message),
            _ => Response::Message(format!(
                "slotwise: warning: {message}; srun has version {}",
                self.version
            )),
        });
    }

    fn handle_request(
        &mut self,
        client_request: ClientRequest,
        run: &Run,
        context: &mut SupervisorContext,
    ) -> io::Result<()> {
        let launch = &run.launch;
        match (client_request, &mut self.state) {
            // The supervisor is reused, so a late request may be for a previous job.
            (ClientRequest::Environment(id), ClientState::Idle) if id == launch.raw_id => {
                let variables = Environment::for_allocation(launch, &context.directories);
                self.send_response(&Response::Environment(
                    variables.entries().map(|entry| Bytes(entry.into())).collect(),
                ));
            }
            (ClientRequest::Step(id, request), ClientState::Idle) if id == launch.raw_id => {
                self.version = request.version;
                let requirements =
                    StepRequirements::from_request(&request, launch.details.tasks, &launch.devices);
                match request.check_node(&launch.node).and(requirements) {
                    Ok(requirements) => {
                        self.state =
                            ClientState::Pending { request, requirements, was_notified: false }
                    }
                    Err(message) => self.send_response(&Response::Rejected(message)),
                }
            }
            (ClientRequest::ExitStatus(id, exit), ClientState::Idle) if id == launch.raw_id => {
                self.state = ClientState::ReportedExit(exit);
            }
            (ClientRequest::Task { on_terminal }, ClientState::Running(step)) => {
                let streams = self.channel.iter_mut().flat_map(Channel::take_descriptors).collect();
                if let Err(error) = step.start_task(streams, on_terminal, run, context) {
                    self.send_response(&Response::Rejected(format!(
                        "cannot start a task: {error}"
                    )));
                    return Err(error);
                }
            }
            (ClientRequest::Signal(signal), ClientState::Running(step)) => step.signal(signal),
            (ClientRequest::Signal(_) | ClientRequest::Task { .. }, _) => {}
            (
                ClientRequest::Environment(_)
                | ClientRequest::Step(..)
                | ClientRequest::ExitStatus(..),
                _,
            ) => {
                return Err(io::ErrorKind::InvalidInput.into());
            }
        }
        Ok(())
    }

    /// Aborts the client's step, because a step does not outlive its `srun`.
    fn disconnect(&mut self) {
        self.channel = None;
        match &mut self.state {
            ClientState::Running(step) => step.abort(),
            state => *state = ClientState::Idle,
        }
    }

    fn finish_step(&mut self, record: &mut Step) -> Step {
        if let ClientState::Running(step) = std::mem::replace(&mut self.state, ClientState::Idle) {
            record.end = Some(step.finish());
            self.send_response(&Response::Ended);
        }
        record.clone()
    }
}
