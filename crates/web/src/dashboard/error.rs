//! The error that a failed request returns.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use slotwise_api::ClientError;

/// An HTTP status and an error message for the user.
#[derive(Debug)]
pub struct HttpError(pub StatusCode, pub String);

impl HttpError {
    pub fn bad_request(message: String) -> HttpError {
        HttpError(StatusCode::BAD_REQUEST, message)
    }
}

impl From<ClientError> for HttpError {
    fn from(error: ClientError) -> HttpError {
        let status = match &error {
            ClientError::Api(error) => StatusCode::from_u16(error.http_status()).ok(),
            _ => None,
        };
        HttpError(status.unwrap_or(StatusCode::SERVICE_UNAVAILABLE), error.to_string())
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}
