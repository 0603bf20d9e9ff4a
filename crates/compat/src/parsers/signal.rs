//! Parses signal names and numbers, and values such as `--signal=B:USR1@60`.

use slotwise_core::Duration;
use slotwise_model::WarningSignal;

const SIGNAL_NAMES: [(&str, i32); 18] = [
    ("HUP", libc::SIGHUP),
    ("INT", libc::SIGINT),
    ("QUIT", libc::SIGQUIT),
    ("ABRT", libc::SIGABRT),
    ("KILL", libc::SIGKILL),
    ("USR1", libc::SIGUSR1),
    ("USR2", libc::SIGUSR2),
    ("PIPE", libc::SIGPIPE),
    ("ALRM", libc::SIGALRM),
    ("TERM", libc::SIGTERM),
    ("CONT", libc::SIGCONT),
    ("STOP", libc::SIGSTOP),
    ("TSTP", libc::SIGTSTP),
    ("TTIN", libc::SIGTTIN),
    ("TTOU", libc::SIGTTOU),
    ("URG", libc::SIGURG),
    ("XCPU", libc::SIGXCPU),
    ("WINCH", libc::SIGWINCH),
];

pub fn parse(text: &str) -> Result<i32, String> {
    let upper = text.trim().to_ascii_uppercase();
    let name = upper.strip_prefix("SIG").unwrap_or(&upper);
    let by_name = SIGNAL_NAMES.iter().find(|(known, _)| *known == name).map(|(_, number)| *number);
    let by_number = name.parse().ok().filter(|number| (1..=libc::SIGRTMAX()).contains(number));
    by_name.or(by_number).ok_or_else(|| format!("Unknown job signal: {text}"))
}

pub fn parse_warning(text: &str) -> Result<WarningSignal, String> {
    let (flags, rest) = text.split_once(':').unwrap_or(("", text));
    let (signal, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
    let flags = flags.to_ascii_uppercase();
    match seconds.parse::<u16>() {
        Ok(seconds) if ["", "B", "R", "BR", "RB"].contains(&&*flags) => Ok(WarningSignal {
            signal: parse(signal)?,
            before: Duration(seconds.into()),
            to_shell: flags.contains('B'),
        }),
        _ => Err(format!("{text:?} is not of the form [B:]SIGNAL[@SECONDS]")),
    }
}
