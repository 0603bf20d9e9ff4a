//! How the user's shell reaches Slotwise's versions of Slurm's commands.

/// Returns what must precede `scontrol` in a command line for this program to run it.
pub fn find_command_prefix() -> anyhow::Result<String> {
    let program = std::env::current_exe()?;
    let is_this_program = |name: &str| {
        which::which(name).is_ok_and(|it| it.canonicalize().is_ok_and(|it| it == program))
    };
    Ok(match () {
        () if ["scontrol", "scancel", "squeue", "sacct"].into_iter().all(is_this_program) => {
            String::new()
        }
        () if is_this_program("slotwise") => "slotwise ".into(),
        () => format!("{} ", shell_words::quote(&program.to_string_lossy())),
    })
}
