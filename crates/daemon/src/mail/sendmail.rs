//! Sends email through the machine's `sendmail`, on a dedicated thread.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use slotwise_model::escape_control_characters;
use tracing::warn;

/// Maximum number of queued emails. Further emails are dropped and logged.
const QUEUE_CAPACITY: usize = 10_000;

pub struct Email {
    pub sendmail: PathBuf,
    pub to: Vec<String>,
    pub subject: String,
    pub body: String,
}

pub struct MailQueue(SyncSender<Box<Email>>);

impl MailQueue {
    pub fn spawn() -> io::Result<MailQueue> {
        let (sender, receiver) = mpsc::sync_channel::<Box<Email>>(QUEUE_CAPACITY);
        thread::Builder::new().name("mail".into()).spawn(move || {
            for email in receiver {
                if let Err(error) = email.send() {
                    warn!(sendmail = %email.sendmail.display(), %error, "cannot send mail");
                }
            }
        })?;
        Ok(MailQueue(sender))
    }

    pub fn enqueue(&self, email: Email) {
        if self.0.try_send(Box::new(email)).is_err() {
            warn!(capacity = QUEUE_CAPACITY, "dropped an email, because the mail queue is full");
        }
    }
}

impl Email {
    fn send(&self) -> io::Result<()> {
        let mut command = Command::new(&self.sendmail);
        command.args(["-i", "--"]).args(&self.to).stdin(Stdio::piped()).stdout(Stdio::null());
        let mut sendmail = command.spawn()?;
        let message = format!(
            "To: {}\nSubject: {}\nAuto-Submitted: auto-generated\nMIME-Version: 1.0\n\
             Content-Type: text/plain; charset=utf-8\n\n{}",
            self.to.join(", "),
            escape_control_characters(&self.subject),
            self.body
        );
        let written = sendmail.stdin.take().map(|mut pipe| pipe.write_all(message.as_bytes()));
        let status = sendmail.wait()?;
        if !status.success() {
            return Err(io::Error::other(status.to_string()));
        }
        written.unwrap_or(Ok(()))
    }
}

/// Accepts only plain addresses, because `sendmail` interprets some other strings as a program, a
/// file or an option.
pub fn is_valid_address(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "@._+-='".contains(c))
}
