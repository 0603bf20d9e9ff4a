//! Conversions to the API's error type.

use slotwise_api::ApiError;

pub type ApiResult<T> = Result<T, ApiError>;

pub fn to_storage_error(error: slotwise_store::Error) -> ApiError {
    ApiError::Storage(describe_storage_error(&error))
}

/// Describes an error of the open state file.
pub fn describe_storage_error(error: &slotwise_store::Error) -> String {
    match error.is_damage() {
        true => format!(
            "state/slotwise.db: {error}; to recover, an admin stops the daemon and runs \
             `slotwise restore BACKUP`"
        ),
        false => error.to_string(),
    }
}
