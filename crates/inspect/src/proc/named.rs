//! Finds processes by the name of their program or script.

use gpuwhy_recording::snapshot::RunState;

use super::files::{link, numbered_entries};
use super::maps::file_name;
use super::process::{live_thread, process_state};
use super::program::{command_line, describe, has_title, is_python};
use super::stat::Stat;

/// The kernel keeps this many bytes of a name.
const SHORT_NAME: usize = 15;

/// Every live process whose executable, first argument, script, Python module or title has this name. The folders
/// of a path are ignored.
pub fn named(name: &str) -> Vec<u32> {
    let name = file_name(name);
    let is_named = |&pid: &u32| {
        let stat = Stat::of_thread(pid, pid).filter(|stat| process_state(pid, stat) != RunState::Ended);
        stat.is_some_and(|stat| {
            let reader = live_thread(pid);
            let executable = link(format!("/proc/{reader}/exe")).unwrap_or_default();
            has_name(name, &command_line(reader), &stat.name, file_name(&executable))
        })
    };
    let mut found: Vec<u32> = numbered_entries("/proc").into_iter().filter(is_named).collect();
    found.sort_unstable();
    found
}

fn has_name(name: &str, command_line: &str, kernel_name: &str, executable: &str) -> bool {
    let first = file_name(command_line.split('\0').next().unwrap_or_default());
    let program = describe(command_line, kernel_name, executable);
    let script = program.split_once(' ').map(|(_, script)| script.trim_start_matches("-m "));
    let stem = script.and_then(|script| script.strip_suffix(".py"));
    // A kernel thread has no command line, and a name that fills the kernel's field may have been cut.
    let renamed = Some(kernel_name).filter(|name| name.len() < SHORT_NAME);
    // A title replaces the script, and the name by which the program was started.
    let is_titled = || {
        let title = command_line.trim_end_matches(['\0', ' ']);
        let first_word = title.split(' ').next().map(|word| word.trim_end_matches(':'));
        file_name(title) == name
            || first_word == Some(name)
            || (is_python(name) && executable.starts_with(name))
    };
    !name.is_empty()
        && !command_line.is_empty()
        && ([Some(first), Some(executable), script, stem, renamed].contains(&Some(name))
            || (has_title(command_line) && is_titled()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_or_its_script_matches_but_no_argument() {
        for (name, command, expected) in [
            ("a_name_longer_than_fifteen", "./a_name_longer_than_fifteen|x", true),
            ("a_name_longer_t", "./a_name_longer_than_fifteen|x", false),
            ("train.py", "/env/bin/python3|-u|src/train.py|--lr|1", true),
            ("train", "python3|train.py", true),
            ("pkg.train", "python3|-m|pkg.train", true),
            ("train.py", "python3|/env/bin/torchrun|train.py", false),
            ("train.py", "vim|train.py", false),
            ("solver", "mpirun|-n|2|solver", false),
        ] {
            let executable = file_name(command.split('|').next().unwrap());
            let short = &executable[..executable.len().min(SHORT_NAME)];
            assert_eq!(
                has_name(name, &command.replace('|', "\0"), short, executable),
                expected,
                "{name} in {command}"
            );
        }
    }
}
