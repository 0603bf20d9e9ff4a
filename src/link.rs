//! `slotwise link`

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

/// Create symlinks named sbatch, squeue, qsub and so on, which run Slotwise's versions of those
/// commands.
#[derive(clap::Args)]
pub struct Args {
    /// The directory for the links, preferably one on PATH
    dir: PathBuf,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let (program, dir) = (std::env::current_exe()?, self.dir.display());
        let links = || slotwise_compat::COMMANDS.iter().map(|command| self.dir.join(command.name));
        if let Some(conflict) = links().find(|link| is_another_program(link, &program)) {
            bail!("{} is another program, so no link was made", conflict.display());
        }
        fs::create_dir_all(&self.dir).with_context(|| format!("cannot create {dir}"))?;
        for link in links() {
            let removed = if link.is_symlink() { fs::remove_file(&link) } else { Ok(()) };
            let created = removed.and_then(|()| symlink(&program, &link));
            created.with_context(|| format!("cannot make {}", link.display()))?;
        }
        if let Some(shadowed) = find_shadowed_command(&self.dir, &program) {
            eprintln!("slotwise: warning: {dir} is earlier on PATH than {}", shadowed.display());
        }
        Ok(writeln!(io::stdout(), "Linked {} commands in {dir}", links().count())?)
    }
}

/// Returns another scheduler's command that the links in `dir` shadow on PATH.
fn find_shadowed_command(dir: &Path, program: &Path) -> Option<PathBuf> {
    let (dir, path) = (dir.canonicalize().ok()?, std::env::var_os("PATH")?);
    let is_link_directory =
        |directory: &PathBuf| directory.canonicalize().is_ok_and(|directory| directory == dir);
    let later_directories =
        std::env::split_paths(&path).skip_while(|directory| !is_link_directory(directory));
    let mut commands =
        later_directories.flat_map(|directory| ["sbatch", "qsub"].map(|name| directory.join(name)));
    commands.find(|command| is_another_program(command, program))
}

/// False for a symlink to any copy of Slotwise, even a dangling one, which may be replaced.
fn is_another_program(link: &Path, program: &Path) -> bool {
    match fs::read_link(link) {
        Ok(target) => target.file_name() != program.file_name(),
        Err(_) => link.exists(),
    }
}
