//! Access control. The token is sent in a header and never in a cookie, which browsers would also
//! send to other users' servers on the same machine.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

pub struct Access {
    /// `None` disables authentication.
    pub token: Option<Token>,
    /// The allowed values of the `Host` header, besides `localhost` and IP addresses.
    pub hosts: Vec<String>,
}

pub struct Token(String);

impl Token {
    pub fn random() -> io::Result<Token> {
        let mut bytes = [0; 16];
        File::open("/dev/urandom")?.read_exact(&mut bytes)?;
        Ok(Token(format!("{:032x}", u128::from_le_bytes(bytes))))
    }

    /// Compares in constant time, so that timing does not reveal how much of `candidate` is
    /// correct.
    fn matches(&self, candidate: &[u8]) -> bool {
        let differences = self
            .0
            .bytes()
            .zip(candidate)
            .fold(0, |all, (expected, actual)| all | expected ^ actual);
        self.0.len() == candidate.len() && differences == 0
    }
}

impl FromStr for Token {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Token, Self::Err> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.~+/=".contains(&byte);
        let is_valid = (16..=256).contains(&text.len()) && text.bytes().all(is_allowed);
        let message =
            "a token is one line of 16 to 256 letters, digits and characters from -_.~+/=";
        is_valid.then(|| Token(text.into())).ok_or(message)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Access {
    /// Guards against DNS rebinding: another site can point its own name at this machine, but not
    /// an IP address.
    fn allows_host(&self, host: &Authority) -> bool {
        let name = host.host();
        let mut allowed = self.hosts.iter().map(String::as_str).chain(["localhost"]);
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || allowed.any(|allowed| allowed.eq_ignore_ascii_case(name))
    }
}

pub async fn require_known_host(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Response {
    let host = request.headers().get(header::HOST);
    let host = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if host.is_some_and(|host| access.allows_host(&host)) {
        return next.run(request).await;
    }
    let message =
        "The name in the Host header is not allowed. To allow it, start it with --host NAME.";
    (StatusCode::MISDIRECTED_REQUEST, message).into_response()
}

pub async fn require_token(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Response {
    let credentials = request.headers().get(header::AUTHORIZATION).map(|value| value.as_bytes());
    let candidate = credentials.and_then(|credentials| credentials.strip_prefix(b"Bearer "));
    if access
        .token
        .as_ref()
        .is_none_or(|token| candidate.is_some_and(|candidate| token.matches(candidate)))
    {
        return next.run(request).await;
    }
    let message = "This needs the dashboard's token, as in `Authorization: Bearer TOKEN`.";
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], message).into_response()
}
