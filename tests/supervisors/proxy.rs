//! A proxy between the daemon and a supervisor, which can record, replace and drop their messages.

use std::fs;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

/// Returns the messages to forward instead of one message, or `None` to close the connection.
pub type Filter = Box<dyn FnMut(Value) -> Option<Vec<Value>> + Send>;

pub fn forward_all() -> Filter {
    Box::new(|message| Some(vec![message]))
}

/// Takes over the control socket at `path`. Stops listening once the supervisor has exited.
pub fn start_proxy(path: &Path, command_filter: Filter, report_filter: Filter) {
    let supervisor_path = path.with_extension("real");
    fs::rename(path, &supervisor_path).unwrap();
    let listener = UnixListener::bind(path).unwrap();
    let filters = [command_filter, report_filter].map(|filter| Arc::new(Mutex::new(filter)));
    thread::spawn(move || {
        while let Ok((daemon, _)) = listener.accept()
            && let Ok(supervisor) = UnixStream::connect(&supervisor_path)
        {
            let directions = [[&daemon, &supervisor], [&supervisor, &daemon]];
            for (streams, filter) in directions.into_iter().zip(filters.clone()) {
                let [source, sink] = streams.map(|stream| stream.try_clone().unwrap());
                thread::spawn(move || forward_messages(source, sink, &filter));
            }
        }
    });
}

fn forward_messages(mut source: UnixStream, mut sink: UnixStream, filter: &Mutex<Filter>) {
    let apply_filter = |message| filter.lock().unwrap()(message);
    while let Some(messages) = read_frame(&mut source).ok().and_then(apply_filter) {
        messages.iter().for_each(|message| _ = write_frame(&mut sink, message));
    }
    let _ = [source, sink].map(|stream| stream.shutdown(Shutdown::Both));
}

pub fn read_frame(stream: &mut UnixStream) -> io::Result<Value> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_le_bytes(length) as usize];
    stream.read_exact(&mut body)?;
    Ok(serde_json::from_slice(&body)?)
}

pub fn write_frame(stream: &mut UnixStream, message: &Value) -> io::Result<()> {
    let body = message.to_string();
    stream.write_all(&[&(body.len() as u32).to_le_bytes(), body.as_bytes()].concat())
}
