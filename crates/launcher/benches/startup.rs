//! The time from spawn to exit of `true`: alone, under a peer, and under the launcher. Runs are interleaved.

use std::process::Command;
use std::time::Instant;

const TESTBED: &str = env!("CARGO_BIN_EXE_launcher-testbed");
const ROUNDS: usize = 500;

fn main() -> std::io::Result<()> {
    let mut cases = [
        ("alone", &["true"][..], None),
        ("under GNU timeout", &["timeout", "10", "true"], None),
        ("under the launcher", &[TESTBED, "run", "true"], None),
        ("with an idle watcher too", &[TESTBED, "run", "true"], Some(("TESTBED_WATCHER", "quiet"))),
    ]
    .map(|(name, words, variable)| {
        let mut command = Command::new(words[0]);
        // Cargo's library path would slow every start.
        command.args(&words[1..]).env_remove("LD_LIBRARY_PATH").envs(variable);
        (name, command, Vec::new())
    });
    for _ in 0..ROUNDS {
        for (name, command, times) in &mut cases {
            let start = Instant::now();
            assert!(command.status()?.success(), "{name}");
            times.push(start.elapsed());
        }
    }
    for (name, _, times) in &mut cases {
        times.sort();
        let [low, median, high] =
            [10, 50, 90].map(|percent| times[ROUNDS * percent / 100].as_secs_f64() * 1e3);
        println!("{name:26} {median:.2} ms  (10th to 90th percentile: {low:.2} to {high:.2})");
    }
    Ok(())
}
