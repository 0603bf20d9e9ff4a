//! A minimal HTTP/1.1 client for the daemon's API.

use std::io::{self, ErrorKind, Read, Write};

use crate::Staleness;

pub struct Response {
    pub status: u16,
    pub body: Vec<u8>,
    pub staleness: Option<Staleness>,
}

pub fn send_post(
    stream: &mut (impl Read + Write),
    path: &str,
    body: &[u8],
) -> io::Result<Response> {
    let mut request = Vec::with_capacity(body.len() + 160);
    write!(request, "POST {path} HTTP/1.1\r\nHost: localhost\r\n")?;
    write!(request, "Content-Type: application/json\r\nContent-Length: {}\r\n\r\n", body.len())?;
    request.extend_from_slice(body);
    match stream.write_all(&request) {
        // The daemon may send an error response without reading the whole request.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => read_response(stream).or(Err(error)),
        sent => sent.and_then(|()| read_response(stream)),
    }
}

fn read_response(stream: &mut impl Read) -> io::Result<Response> {
    let mut buffer = [0; 4096];
    let mut filled = 0;
    let (mut response, head_length, content_length) = loop {
        match stream.read(&mut buffer[filled..]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => filled += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        }
        if let Some(head) = parse_head(&buffer[..filled])? {
            break head;
        }
    };
    let body = &mut response.body;
    body.extend_from_slice(&buffer[head_length..filled]);
    let remaining_length = content_length.saturating_sub(body.len());
    body.try_reserve_exact(remaining_length)?;
    if stream.take(remaining_length as u64).read_to_end(body)? < remaining_length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(response)
}

/// Returns the response without its body, the head length and the content length, or `None` if the
/// head is incomplete.
fn parse_head(bytes: &[u8]) -> io::Result<Option<(Response, usize, usize)>> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(head_length) =
        response.parse(bytes).map_err(io::Error::other)?
    else {
        return Ok(None);
    };
    let find_header = |name| response.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name));
    let staleness =
        find_header(Staleness::HEADER).and_then(|it| serde_json::from_slice(it.value).ok());
    let content_length = find_header("content-length")
        .and_then(|header| str::from_utf8(header.value).ok()?.parse().ok())
        .ok_or_else(|| io::Error::other("the reply has no valid Content-Length header"))?;
    let status = response.code.unwrap_or_default();
    Ok(Some((Response { status, body: Vec::new(), staleness }, head_length, content_length)))
}
