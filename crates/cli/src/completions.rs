//! `gpuwhy completions`.

use std::io::{self, Write};

use clap_complete::aot;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

pub fn print(shell: Shell, all: &clap::Command) -> io::Result<()> {
    let shell = match shell {
        Shell::Bash => aot::Shell::Bash,
        Shell::Zsh => aot::Shell::Zsh,
        Shell::Fish => aot::Shell::Fish,
    };
    // The generator would offer the hidden commands too, and panics where it cannot write.
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("gpuwhy").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    aot::generate(shell, &mut command, "gpuwhy", &mut script);
    io::stdout().write_all(&script)
}
