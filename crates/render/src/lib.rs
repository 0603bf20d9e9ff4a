//! The text that users read about jobs, pending reasons and forecasts. The core produces typed
//! values with numbers; the commands, the dashboard and the engines all render them here.

mod audit;
mod comment;
mod describe;
mod explanation;
mod limit_code;
pub mod notices;
mod reason_code;

pub use audit::describe_start;
pub use comment::{FORECAST_SEPARATOR, format_forecast_comment, format_reason_comment};
pub use describe::{Describe, format_billing_note};
pub use explanation::{Section, format_count, render_explanation, render_what_if_report};
pub use reason_code::ReasonCode;
