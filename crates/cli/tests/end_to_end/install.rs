//! What an installed copy meets: no place to unpack to, no root, many copies at once, and shells.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::job::{GPUWHY, Job, assert_has, command, run, run_inside, skip, text, unshare};
use crate::testkit::{cupti, driver, program};

/// Makes the folders from which nothing may run, and a home that cannot be written. The test's own files may lie
/// beneath one of them, so they are put back.
const CONFINE: &str = r#"
set -e
for kept in $KEEP; do mkdir -p "stash$kept"; mount --bind "$kept" "stash$kept"; done
mount -t tmpfs none /var/tmp
mount -t tmpfs -o mode=755 none /var/cache; mkdir /var/cache/home
mount -o "remount,bind,${VAR_CACHE_IS:-ro}" /var/cache
for folder in $NOEXEC; do mount -t tmpfs -o noexec none "$folder"; done
for kept in $KEEP; do [ -d "$kept" ] || { mkdir -p "$kept"; mount -c --bind "stash$kept" "$kept"; }; done
for folder in $FROZEN; do mount -o remount,bind,ro,noexec "$folder"; done
mount -t tmpfs -o "$HOME_IS,mode=755" none /var/cache/home
"$@"
"#;
const TEMPORARY: &str = "/tmp /var/tmp /dev/shm";

/// `gpuwhy run` in a container of its own, with a home that is mounted so.
fn confined(noexec: &str, home: &str, options: &str, job: &[&str]) -> Option<(TempDir, Command)> {
    let mut wrapper = unshare("-pfm")?;
    wrapper.extend(["--mount-proc", "sh", "-c", CONFINE, "sh"]);
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let mut command = run_inside(&wrapper, options, job);
    command.env("KEEP", target).env("NOEXEC", noexec).env("HOME", "/var/cache/home").env("HOME_IS", home);
    Some((folder, command))
}

#[test]
fn a_read_only_home_and_noexec_temporary_folders() {
    let script = format!("echo $LD_PRELOAD; {} 1", program("steps"));
    for (noexec, home, place) in
        [("/tmp", "ro", "/proc/"), (TEMPORARY, "rw", "/home/.cache/gpuwhy/"), (TEMPORARY, "ro", "/proc/")]
    {
        let Some((folder, mut command)) = confined(noexec, home, "", &["sh", "-c", &script]) else { return };
        let mut job = Job::start_in(folder, command.env("GPUWHY_STALL", "60s"));
        assert!(job.end().success() && job.read("stderr").is_empty(), "{}", job.read("stderr"));
        assert_has(job.read("stdout"), &[place]);
        assert_eq!(job.explain_json("--json")["totals"]["kernel_launches"], 501);
    }
}

#[test]
fn roots_library_lies_where_no_other_user_can_put_one() {
    let Some((folder, mut command)) = confined("", "rw", "", &["sh", "-c", "echo $LD_PRELOAD"]) else {
        return;
    };
    let mut job = Job::start_in(folder, command.env("VAR_CACHE_IS", "rw"));
    assert!(job.end().success());
    assert_has(job.read("stdout"), &["/var/cache/gpuwhy/libgpuwhy-"]);
}

/// On the node to which a launcher passes the variable, another user may own such a path.
#[test]
fn no_library_lies_below_a_folder_that_anyone_can_write_to() {
    for (name, value) in
        [("HOME", "/var/cache/none"), ("HOME", "/var/tmp/me"), ("XDG_CACHE_HOME", "/var/tmp/me")]
    {
        let Some((folder, mut command)) = confined("", "ro", "", &["sh", "-c", "echo $LD_PRELOAD"]) else {
            return;
        };
        let mut job = Job::start_in(folder, command.env(name, value));
        assert!(job.end().success() && job.read("stdout").starts_with("/proc/"), "{}", job.read("stdout"));
    }
}

/// Python closes the descriptors that its children would inherit.
#[test]
fn with_no_folder_at_all_a_grandchilds_hang_is_explained() {
    let script = format!("import subprocess; subprocess.run(['{}', 'sync'])", program("hang"));
    let Some((folder, mut command)) = confined(TEMPORARY, "ro", "", &["python3", "-c", &script]) else {
        return;
    };
    let verdict = Job::start_in(folder, command.env("FROZEN", TEMPORARY)).event("stall");
    assert_has(&verdict, &["await_reply has not finished", "hang.c"]);
    assert!(!verdict.to_string().contains("libgpuwhy"), "{verdict}");
}

#[test]
fn with_no_folder_at_all_the_tracer_works() {
    let Some((folder, mut command)) = confined(TEMPORARY, "ro", "--trace", &[&program("steps"), "1"]) else {
        return;
    };
    command.env("FROZEN", TEMPORARY).env("GPUWHY_CUPTI", cupti()).env("GPUWHY_STALL", "60s");
    let mut job = Job::start_in(folder, &mut command);
    assert!(job.end().success() && job.read("stderr").is_empty(), "{}", job.read("stderr"));
    assert_eq!(job.tracks()[0].2.len(), 501);
}

#[test]
fn an_ordinary_user_without_a_home_gets_a_verdict_with_stacks() {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    for file in [GPUWHY.into(), program("hang").into(), driver().join("libcuda.so.1")] {
        fs::copy(&file, folder.path().join(file.file_name().unwrap())).unwrap();
    }
    let template = run("", &["./hang", "sync"]);
    let is_root = rustix::process::geteuid().is_root();
    // No account has this number.
    let user = if is_root { 54_321 } else { rustix::process::geteuid().as_raw() };
    let mut command = Command::new("setpriv");
    command
        .args(is_root.then_some(["--reuid=54321", "--regid=54321", "--clear-groups"]).into_iter().flatten());
    command.arg("./gpuwhy").args(template.get_args()).env_clear();
    command.envs(template.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut job = Job::start_in(folder, command.env("HOME", "/nonexistent").env("LD_LIBRARY_PATH", "."));
    let verdict = job.event("stall");
    assert_has(&verdict["summary"], &["await_reply has not finished"]);
    assert!(job.end().success());
    assert_has(text(&job.explain("--all").stdout), &["cuStreamSynchronize", "main", "hang.c"]);
    assert!(!verdict["gaps"].to_string().contains("stacks"), "{verdict}");
    assert_eq!(job.path("out").metadata().unwrap().uid(), user);
}

#[test]
fn sixty_four_copies_start_at_once_on_an_empty_cache() {
    let script = format!(
        r#"mkfifo gate; exec 3<> gate
        for copy in $(seq 64); do
            (read _ <&3; {GPUWHY} run -- sh -c 'stat -c %i $LD_PRELOAD; exec {} 1' || echo failed >&2) &
        done
        seq 64 >&3; wait"#,
        program("steps")
    );
    let mut command = command("sh");
    let (job, _) = Job::complete(command.args(["-c", &script]).env("GPUWHY_CACHE", "a/cache"));
    assert_eq!(job.read("stderr"), "");
    let stdout = job.read("stdout");
    let files: std::collections::HashSet<&str> = stdout.lines().filter(|line| *line != "done").collect();
    assert_eq!(
        (files.len(), job.path("a/cache").read_dir().unwrap().count()),
        (1, 1),
        "no copy replaces another's"
    );
    let launches = job.path("gpuwhy-out").read_dir().unwrap().map(|recording| {
        let explained =
            Command::new(GPUWHY).args(["explain", "--json"]).arg(recording.unwrap().path()).output();
        serde_json::from_slice::<Value>(&explained.unwrap().stdout).unwrap()["totals"]["kernel_launches"]
            .clone()
    });
    assert_eq!(launches.collect::<Vec<_>>(), [501; 64]);
}

#[test]
fn a_damaged_library_in_the_cache_is_replaced() {
    let script = format!(
        "{GPUWHY} run -o first -- true; truncate -s 5000 cache/*; {GPUWHY} run -o out -- {} 1",
        program("steps")
    );
    let (job, status) = Job::complete(command("sh").args(["-c", &script]).env("GPUWHY_CACHE", "cache"));
    assert!(status.success());
    assert_eq!(job.explain_json("--json")["totals"]["kernel_launches"], 501);
}

#[test]
fn each_shell_completes_commands_options_and_values() {
    const BASH: &str = r#"source <(gpuwhy completions bash); read -a COMP_WORDS <<< "$LINE"
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _gpuwhy gpuwhy "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    const FISH: &str = r#"gpuwhy completions fish | source; complete -C "$LINE" | cut -f1"#;
    // Only a terminal completes. The first word of its line is made to print the rest.
    const ZSH: &str = r#"zmodload zsh/zpty; zpty z zsh -fi
        zpty -w z 'autoload compinit; compinit -Du; source <(gpuwhy completions zsh); gpuwhy() { print "<$@[-1]>" }'
        zpty -w z "$LINE"$'\t'; zpty -w z exit; zpty -r z > ~/seen; sed -n 's/.*<\([a-z-]*\)>.*/\1/p' ~/seen"#;
    let path =
        format!("{}:{}", Path::new(GPUWHY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    for (shell, script) in [("bash", BASH), ("fish", FISH), ("zsh", ZSH)] {
        // The hidden commands `sampler` and `source` begin in the same way.
        for (line, word) in [
            ("gpuwhy sa", "sample"),
            ("gpuwhy run --kill", "--kill-after"),
            ("gpuwhy export --format kin", "kineto"),
        ] {
            let home = TempDir::new().unwrap();
            let mut command = command(shell);
            command.args(["-c", script]).env("PATH", &path).env("HOME", home.path()).env("LINE", line);
            let Ok(output) = command.output() else {
                skip(&format!("{shell} is absent; scripts/setup installs it"));
                break;
            };
            assert_eq!(text(&output.stdout).trim(), word, "{shell}: {}", text(&output.stderr));
        }
    }
}
