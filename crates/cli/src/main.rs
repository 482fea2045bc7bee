//! The `gpuwhy` command.
#![deny(unsafe_code)]

mod args;
mod attach;
mod check;
mod completions;
mod demo;
#[allow(unsafe_code)]
mod driver;
#[cfg(test)]
mod examples;
mod explain;
mod export;
mod help;
mod hints;
mod library;
mod output;
mod page;
mod pprof;
mod progress;
mod report;
mod run;
mod sample;
mod sdk;
mod selection;
mod values;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use args::Command;
use gpuwhy_present::render::as_text;

fn main() -> ExitCode {
    gpuwhy_launcher::intercept();
    let command = args::parse_from(std::env::args_os()).unwrap_or_else(|error| error.exit());
    dispatch(command).unwrap_or_else(|error| {
        if is_unread(&error) {
            return ExitCode::SUCCESS;
        }
        say(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn dispatch(command: Command) -> Result<ExitCode> {
    let done = |()| ExitCode::SUCCESS;
    match command {
        Command::Run(options) => run::run(*options),
        Command::Attach(options) => attach::attach(&options),
        Command::Sample(options) => sample::sample(&options),
        Command::Explain(options) => explain::explain(&options),
        Command::Report(options) => report::report(&options).map(done),
        Command::Export(options) => export::export(&options).map(done),
        Command::Check { json } => check::check(json).map(done),
        Command::Sdk { folder } => sdk::write(&folder).map(done),
        Command::Demo => demo::demo().map(done),
        Command::Completions { shell } => Ok(completions::print(shell).map(done)?),
        Command::Watch { settings, listener } => run::watch(settings, listener).map(done),
        Command::AttachHelper(command) => attach::help(command),
        Command::SampleHelper(command) => sample::help(command),
        Command::Look => Ok(gpuwhy_watcher::serve_look().map(done)?),
        Command::Warps => Ok(gpuwhy_watcher::serve_warps().map(done)?),
        Command::Hang { seconds } => demo::hang(seconds).map(done),
    }
}

/// `gpuwhy … | head` is no error.
fn is_unread(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// One line on stderr, which may be closed or full.
fn say(line: &str) {
    let _ = io::stderr().write_all(format!("gpuwhy: {}\n", as_text(line)).as_bytes());
}

fn print_lines(lines: impl IntoIterator<Item = String>) -> io::Result<()> {
    let text: String = lines.into_iter().map(|line| as_text(&line) + "\n").collect();
    io::stdout().write_all(text.as_bytes())
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}
