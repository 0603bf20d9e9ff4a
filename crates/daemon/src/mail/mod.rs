//! Email notifications about jobs.

mod notifications;
mod sendmail;

pub use notifications::{Mailer, iter_time_limit_thresholds};
pub use sendmail::is_valid_address;
