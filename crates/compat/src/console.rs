//! The standard output and daemon connection of a running command.

use std::fmt::Display;
use std::io::{self, BufWriter, Stdout, Write};
use std::time::Duration;

use slotwise_api::{Call, Client, GetStatus, JobView, WaitForJob};
use slotwise_core::Name;

use crate::failure::{Failure, print_stderr};
use crate::timestamp;

pub struct Console {
    pub name: &'static str,
    pub out: BufWriter<Stdout>,
    client: Option<Client>,
}

impl Console {
    pub fn new(name: &'static str) -> Console {
        Console { name, out: BufWriter::with_capacity(1 << 16, io::stdout()), client: None }
    }

    pub fn print_line(&mut self, text: impl Display) -> Result<(), Failure> {
        Ok(writeln!(self.out, "{text}")?)
    }

    pub fn flush(&mut self) -> Result<(), Failure> {
        Ok(self.out.flush()?)
    }

    /// Prints `text` to standard error, prefixed with the command name.
    pub fn print_notice(&self, text: impl Display) {
        print_stderr(format!("{}: {text}", self.name));
    }

    pub fn print_warnings(&self, warnings: &[String]) {
        warnings.iter().for_each(|warning| self.print_notice(format_args!("warning: {warning}")));
    }

    pub fn get_client(&mut self) -> Result<&mut Client, Failure> {
        let client = self.client.take().map_or_else(Client::discover, Ok)?;
        Ok(self.client.insert(client))
    }

    pub fn call<C: Call>(&mut self, call: &C) -> Result<C::Reply, Failure> {
        Ok(self.get_client()?.call(call)?)
    }

    pub fn wait_for_job(&mut self, request: &WaitForJob) -> Result<JobView, Failure> {
        Ok(self.get_client()?.wait_for_job(request)?)
    }

    /// Calls `print` once, or with `--iterate` after each `interval`, followed by an empty line.
    pub fn print_repeatedly(
        &mut self,
        interval: Option<Duration>,
        print: impl Fn(&mut Console) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let Some(interval) = interval else { return print(self) };
        loop {
            print(self)?;
            self.print_line("")?;
            self.flush()?;
            std::thread::sleep(interval);
            timestamp::refresh_now();
        }
    }

    /// Returns the local cluster name, or `None` if `names` (from `--clusters`) is empty. Fails if
    /// `names` lists only other clusters, where the same job ids identify different jobs.
    pub fn resolve_cluster(&mut self, names: &[Name]) -> Result<Option<Name>, Failure> {
        if names.is_empty() {
            return Ok(None);
        }
        let local_cluster = self.call(&GetStatus {})?.cluster_name;
        if names.iter().any(|name| *name == local_cluster || name.eq_ignore_ascii_case("all")) {
            return Ok(Some(local_cluster));
        }
        Err(Failure::Error(format!(
            "No cluster '{}' is known: this one is '{local_cluster}'",
            names[0]
        )))
    }
}
