//! A name for a process that gives away none of its arguments, which may be secrets.

use super::maps::file_name;

pub fn program(pid: u32, kernel_name: &str) -> String {
    let command_line = super::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let executable = super::link(format!("/proc/{pid}/exe"));
    describe(&command_line, kernel_name, executable.as_deref().map_or(kernel_name, file_name))
}

pub(crate) fn describe(command_line: &str, kernel_name: &str, executable: &str) -> String {
    let mut arguments = command_line.split('\0');
    let first = arguments.next().unwrap_or_default();
    let name = file_name(first);
    let is_python = name.strip_prefix("python").is_some_and(|version| version.len() <= 6);
    let is_other_interpreter =
        matches!(name, "sh" | "bash" | "dash" | "zsh" | "perl" | "ruby" | "node" | "julia");
    // A process can write anything over its first argument, and some put the whole command there.
    let is_known = is_python || is_other_interpreter || name == kernel_name || executable.starts_with(name);
    if !is_known || name.is_empty() || first.contains(char::is_whitespace) {
        return executable.to_owned();
    }
    let script = if is_python {
        python_script(arguments)
    } else {
        let script =
            arguments.next().filter(|script| is_other_interpreter && !script.starts_with(['-', '+']));
        script.map(|script| file_name(script).to_owned())
    };
    script
        .filter(|script| !script.is_empty())
        .map_or_else(|| name.to_owned(), |script| format!("{name} {script}"))
}

fn python_script<'a>(mut arguments: impl Iterator<Item = &'a str>) -> Option<String> {
    loop {
        let argument = arguments.next()?;
        match argument.strip_prefix('-') {
            None => return Some(file_name(argument).to_owned()),
            Some("") => return None,
            Some("-check-hash-based-pycs") => _ = arguments.next(),
            Some(long) if long.starts_with('-') => {}
            Some(letters) => {
                // These options take a value: the rest of the word, or else the next word.
                let Some(at) = letters.find(['c', 'm', 'W', 'X', 'Q']) else { continue };
                let (option, rest) = letters[at..].split_at(1);
                let value = if rest.is_empty() { arguments.next()? } else { rest };
                match option {
                    "c" => return None,
                    "m" => return Some(format!("-m {value}")),
                    _ => {}
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_script_and_nothing_else() {
        for (command, executable, expected) in [
            ("/env/bin/python|-u|src/train.py|--key|secret", "python3.12", "python train.py"),
            ("python3|-X|secret|-Wignore|-um|pkg.run|secret", "python3.12", "python3 -m pkg.run"),
            ("python3|-uc|secret|secret", "python3.12", "python3"),
            ("python3|-|secret", "python3.12", "python3"),
            ("python3|", "python3.12", "python3"),
            ("sh|-c|secret", "dash", "sh"),
            ("bash|/a/job.sh|secret", "bash", "bash job.sh"),
            ("./solver|secret", "solver", "solver"),
            ("worker --url https://host/secret", "python3.12", "python3.12"),
            ("secret", "solver", "solver"),
            ("", "solver", "solver"),
        ] {
            assert_eq!(describe(&command.replace('|', "\0"), "thread", executable), expected);
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn nothing_after_the_script_shows(options in "(-[a-zA-Zé-]{0,3}\0){0,4}") {
            assert!(!describe(&format!("python\0{options}a\0b\0secret\0"), "python", "python").contains("secret"));
        }
    }
}
