//! `slotwise completions`

use std::collections::BTreeSet;
use std::io::{self, Write};

use clap::{Arg, ArgAction, ValueHint};
use clap_complete::Shell;

/// Print a shell completion script for `slotwise` and its commands.
#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

impl Args {
    pub fn run(self, mut program: clap::Command) -> anyhow::Result<()> {
        for command in slotwise_compat::COMMANDS {
            let operands = Arg::new("operands").num_args(..).value_hint(ValueHint::AnyPath);
            let options = parse_long_options(command.get_help().leak());
            program = program.mut_subcommand(command.name, |it| it.arg(operands).args(options));
        }
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, "slotwise", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

/// Extracts the long options that start the lines of `help`, excluding those that are accepted but
/// have no effect.
fn parse_long_options(help: &'static str) -> impl Iterator<Item = Arg> {
    let lines = help.lines().take_while(|line| !line.starts_with("Accepted"));
    let spellings =
        lines.flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')));
    let names = spellings.filter_map(|word| word.strip_prefix("--")?.split(['=', '[', ',']).next());
    let names: BTreeSet<_> = names.filter(|&name| name != "help").collect();
    names.into_iter().map(|name| Arg::new(name).long(name).action(ArgAction::SetTrue))
}
