//! Decides which job events send an email, and composes it.

use std::io;
use std::path::PathBuf;

use slotwise_core::{JobRef, Name, Policy, Time};
use slotwise_model::{JobState, MailEvent, escape_control_characters};
use slotwise_store::JobRecord;

use super::sendmail::{Email, MailQueue};
use crate::jobs::{JobEvent, JobTable};

pub struct Mailer {
    queue: MailQueue,
    sendmail: PathBuf,
    cluster_name: Name,
}

impl Mailer {
    /// Call [`Mailer::configure`] before the first event.
    pub fn spawn() -> io::Result<Mailer> {
        Ok(Mailer {
            queue: MailQueue::spawn()?,
            sendmail: PathBuf::new(),
            cluster_name: Name::default(),
        })
    }

    pub fn configure(&mut self, policy: &Policy, cluster_name: &Name) {
        (self.sendmail, self.cluster_name) = (policy.jobs.sendmail.clone(), cluster_name.clone());
    }

    pub fn observe(&self, event: &JobEvent, table: &JobTable) {
        match event {
            JobEvent::Started(job, _) => self.notify_start(*job, table),
            JobEvent::Ended { record, .. } if !is_mail_per_array(record) => self.notify_end(record),
            JobEvent::Ended { record, is_last: true } => self.notify_array_end(record, table),
            JobEvent::DependencyNeverSatisfied(record) => {
                self.send_mail(record, &[MailEvent::InvalidDependency])
            }
            _ => {}
        }
    }

    /// Sends the time limit notifications of `job` that are due at exactly `time`.
    pub fn notify_time_limit(&self, job: JobRef, time: Time, table: &JobTable) {
        let Some(record) = table.get(job) else { return };
        for (_, event) in iter_time_limit_thresholds(record).filter(|(due, _)| *due == time) {
            self.send_mail(record, &[event]);
        }
    }

    fn notify_start(&self, job: JobRef, table: &JobTable) {
        let Some(record) = table.get(job) else { return };
        let first_task = record.job.array.as_ref().and_then(|array| array.tasks.first());
        if !is_mail_per_array(record) || record.task == first_task {
            self.send_mail(record, &[MailEvent::Begin]);
        }
    }

    /// Reports a task that failed earlier, if there is one, and otherwise `last_task`.
    fn notify_array_end(&self, last_task: &JobRecord, table: &JobTable) {
        let mut failed_task = None;
        let _ = table.for_each_ended(last_task.job.id.into(), |task| {
            if task.state != JobState::Completed && task.key() != last_task.key() {
                failed_task = Some(task.clone());
            }
        });
        self.notify_end(failed_task.as_ref().unwrap_or(last_task));
    }

    fn notify_end(&self, record: &JobRecord) {
        match record.state {
            _ if record.superseded => self.send_mail(record, &[MailEvent::Requeue]),
            JobState::Completed => self.send_mail(record, &[MailEvent::End]),
            _ => self.send_mail(record, &[MailEvent::Fail, MailEvent::End]),
        }
    }

    /// Sends one email, for the first of `events` to which the job subscribed.
    fn send_mail(&self, record: &JobRecord, events: &[MailEvent]) {
        let Some(mail) = &record.metadata.details.mail else { return };
        let Some(&event) = events.iter().find(|event| mail.on.contains(event)) else { return };
        let job = if is_mail_per_array(record) { record.job.id.into() } else { record.reference() };
        let description = match event {
            MailEvent::Begin => "has started".into(),
            MailEvent::End | MailEvent::Fail => format!("has ended as {}", record.state.name()),
            MailEvent::Requeue => "has been queued again".into(),
            MailEvent::InvalidDependency => "has a dependency that can never be met".into(),
            MailEvent::TimeLimit(percent) => format!("has used {percent}% of its time limit"),
        };
        let subject = format!("Job {job} ({}) {description}", record.job.name);
        let owner = || vec![record.metadata.owner.name.to_string()];
        self.queue.enqueue(Email {
            sendmail: self.sendmail.clone(),
            to: if mail.to.is_empty() { owner() } else { mail.to.clone() },
            body: self.format_mail_body(record),
            subject,
        });
    }

    fn format_mail_body(&self, JobRecord { job, metadata, run_state, .. }: &JobRecord) -> String {
        let (run, end) = (run_state.run.as_deref(), run_state.end.as_deref());
        let finished_run = run.zip(end);
        let lines = [
            ("Cluster", Some(self.cluster_name.to_string())),
            ("Directory", Some(metadata.details.work_dir.to_string())),
            ("Waited", run.map(|run| (run.start - job.submitted).to_string())),
            ("Ran", finished_run.map(|(run, end)| (end.time - run.start).to_string())),
            (
                "Exit code",
                finished_run.map(|(_, end)| format!("{}:{}", end.exit.code, end.exit.signal)),
            ),
            ("Cause", end.and_then(|end| end.cause.clone())),
        ];
        let format_line = |(label, text): (&str, Option<String>)| {
            Some(format!("{label}: {}\n", escape_control_characters(&text?)))
        };
        lines.into_iter().filter_map(format_line).collect()
    }
}

/// Whether the job's email is sent once for the whole array rather than for each task.
fn is_mail_per_array(record: &JobRecord) -> bool {
    let mail = record.metadata.details.mail.as_ref();
    record.job.array.is_some() && mail.is_some_and(|mail| !mail.each_task)
}

/// The times at which a running job reaches each percentage of its time limit to which it
/// subscribed.
pub fn iter_time_limit_thresholds(record: &JobRecord) -> impl Iterator<Item = (Time, MailEvent)> {
    let mail = record.metadata.details.mail.iter().filter(|_| !is_mail_per_array(record));
    mail.flat_map(|mail| &mail.on).filter_map(|&event| {
        let MailEvent::TimeLimit(percent) = event else { return None };
        let offset = record.metadata.resolved.time_limit?.scaled(f64::from(percent) / 100.0);
        Some((record.run_state.run.as_ref()?.start + offset, event))
    })
}
