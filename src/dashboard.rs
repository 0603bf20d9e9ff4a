//! `slotwise dashboard`

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::Context;
use slotwise_api::{Client, GetStatus};
use slotwise_web::dashboard::{self, Access, Token};

const DEFAULT_PORT: u16 = 8470;
/// How long the redirect file exists for the browser to read.
const REDIRECT_FILE_LIFETIME: Duration = Duration::from_secs(30);

/// Serve the read-only dashboard and Prometheus metrics, and open the dashboard in a browser.
#[derive(clap::Args)]
pub struct Args {
    /// Address to listen on, such as 0.0.0.0:8470 [default: 127.0.0.1:8470, or any free port if
    /// that is taken]
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: Option<SocketAddr>,
    /// A host name by which browsers reach the dashboard, other than localhost or an IP address
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
    /// Read the token from this file, creating it if missing, and do not print the token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Require no token: anyone who can connect sees everything that you can see
    #[arg(long, conflicts_with = "token_file")]
    no_token: bool,
    /// Do not open a browser
    #[arg(long)]
    no_open: bool,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let mut client = Client::discover()?;
        let host = client.call(&GetStatus {})?.host;
        let token = match &self.token_file {
            Some(path) => {
                Some(load_or_create_token(path).with_context(|| path.display().to_string())?)
            }
            None => (!self.no_token).then(Token::random).transpose()?,
        };
        let listener = self.bind_listener()?;
        let address = listener.local_addr()?;
        let base_url = match (self.host.first(), address.ip().is_unspecified()) {
            (Some(name), _) if !address.ip().is_loopback() => format!("{name}:{}", address.port()),
            (_, true) => format!("localhost:{}", address.port()),
            _ => address.to_string(),
        };
        let base_url = format!("http://{base_url}/");
        let url =
            token.as_ref().map_or(base_url.clone(), |token| format!("{base_url}#token={token}"));
        writeln!(io::stdout(), "{}", if self.token_file.is_some() { &base_url } else { &url })?;
        if !address.ip().is_loopback() {
            eprintln!("slotwise: nothing is encrypted, so put a TLS proxy in front of {address}");
        } else if env::var_os("SSH_CONNECTION").is_some() {
            let port = address.port();
            eprintln!(
                "slotwise: to reach it from your own machine: ssh -L {port}:{address} {host}"
            );
        }
        let has_display = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|it| env::var_os(it).is_some());
        if has_display && !self.no_open {
            thread::spawn(move || {
                open_browser(&url)
                    .inspect_err(|error| eprintln!("slotwise: cannot open a browser: {error}"))
            });
        }
        Ok(dashboard::serve(listener, client.home().clone(), Access { token, hosts: self.host })?)
    }

    fn bind_listener(&self) -> anyhow::Result<TcpListener> {
        let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let addresses =
            self.listen.map_or(vec![loopback(DEFAULT_PORT), loopback(0)], |one| vec![one]);
        TcpListener::bind(&addresses[..])
            .with_context(|| format!("cannot listen on {}", addresses[0]))
    }
}

fn load_or_create_token(path: &Path) -> io::Result<Token> {
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Ok(mut file) => writeln!(file, "{}", Token::random()?)?,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error),
    }
    let text = fs::read_to_string(path)?;
    text.trim_start_matches('\u{feff}').trim().parse().map_err(io::Error::other)
}

/// Opens `url` through a private redirect file, because other users can read a command line.
fn open_browser(url: &str) -> io::Result<()> {
    let mut file = tempfile::Builder::new().prefix("slotwise").suffix(".html").tempfile()?;
    writeln!(file, r#"<meta http-equiv="refresh" content="0; url={url}">"#)?;
    let mut opener = Command::new("xdg-open").arg(file.path()).stdout(Stdio::null()).spawn()?;
    thread::sleep(REDIRECT_FILE_LIFETIME);
    drop(file);
    opener.wait().map(drop)
}
