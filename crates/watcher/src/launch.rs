//! What launchers tell a watcher of its job.

use std::path::Path;

use gpuwhy_inspect::proc;
use gpuwhy_recording::rendezvous::Membership;
use serde::{Deserialize, Serialize};

use crate::ranks::Variables;
pub use crate::tree::command_line;

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The rank that a launcher gave this very process, and how many there are.
pub fn own_rank_and_size() -> Option<(u32, u32)> {
    let place = Variables::read(|name| variable(name)?.parse().ok()).places().next()?;
    place.rank.zip(place.size)
}

pub fn membership() -> Membership {
    let mut random = [0; 4];
    let _ = rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty());
    let host = plain(&crate::host_name()).replace('.', "_");
    Membership {
        id: format!("{host}-{}-{:08x}", std::process::id(), u32::from_le_bytes(random)),
        launch: launch(variable).or_else(hydra).map(|launch| plain(&launch)),
        rank: own_rank_and_size().map(|(rank, _)| rank),
        clock_offset_ms: 0,
    }
}

/// Where the command of a job of many nodes says that they meet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: Option<String>,
    /// One endpoint can serve several jobs.
    pub id: Option<String>,
    pub node: Option<u32>,
}

/// The same for the names that nodes have for one host: with its domain, without, and `localhost`.
pub(crate) fn host_key(host: &str) -> String {
    let address = host.parse::<std::net::IpAddr>().ok();
    let is_here = host == "localhost" || address.is_some_and(|ip| ip.is_loopback() || ip.is_unspecified());
    let name = match address {
        _ if is_here => crate::host_name(),
        Some(_) => return host.into(),
        None => host.into(),
    };
    name.split('.').next().unwrap_or_default().into()
}

/// What a launcher told all the watchers that it started at once.
fn launch(variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let is_many =
        |size| variable(size).and_then(|size| size.parse::<u32>().ok()).is_some_and(|size| size > 1);
    if variable("TORCHELASTIC_RUN_ID").is_some() || variable("MPI_LOCALRANKID").is_some() {
        None
    } else if variable("OMPI_COMM_WORLD_SIZE").is_some() {
        variable("PMIX_NAMESPACE").filter(|_| is_many("OMPI_COMM_WORLD_SIZE"))
    } else if let Some(application) = variable("PALS_APID") {
        Some(application)
    } else {
        let step = [variable("SLURM_JOB_ID")?, variable("SLURM_STEP_ID")?].into_iter();
        let step = step.chain(variable("SLURM_RESTART_COUNT")).collect::<Vec<_>>().join(".");
        is_many("SLURM_STEP_NUM_TASKS").then_some(step)
    }
}

/// MPICH's ranks are told no name of their job, but every node's proxy is told where `mpiexec` listens.
pub fn hydra() -> Option<String> {
    variable("MPI_LOCALRANKID")?;
    let parent = |pid: &u32| Some(proc::pulse(*pid)?.parent);
    std::iter::successors(Some(std::process::id()), parent).take(8).find_map(|pid| {
        let words = command_line(pid);
        words.iter().position(|word| word == "--control-port").and_then(|at| words.get(at + 1).cloned())
    })
}

/// One file name, which needs no quoting.
pub fn plain(name: &str) -> String {
    let is_plain = |index, c: char| c.is_ascii_alphanumeric() || (index > 0 && matches!(c, '.' | '-'));
    name.chars().take(100).enumerate().map(|(index, c)| if is_plain(index, c) { c } else { '_' }).collect()
}

/// The value of the first of these options, as `--name value` or `--name=value`.
pub fn option<'a>(words: &'a [String], names: &[&str]) -> Option<&'a str> {
    words.iter().enumerate().find_map(|(at, word)| match word.split_once('=') {
        Some((name, value)) => names.contains(&name).then_some(value),
        None => words.get(at + 1).filter(|_| names.contains(&word.as_str())).map(String::as_str),
    })
}

/// A warning, if this command starts ranks that will not be below it, and no gpuwhy with them.
pub fn starts_ranks_elsewhere(words: &[String]) -> Option<String> {
    const HOSTS: [&str; 5] = ["-H", "-host", "--host", "-hosts", "--hosts"];
    const HOST_FILES: [&str; 5] = ["-f", "-hostfile", "--hostfile", "-machinefile", "--machinefile"];
    let program = Path::new(words.first()?).file_name()?.to_str()?;
    let is_elsewhere = |host: &str| {
        let (host, own) = (host.split([':', '.']).next().unwrap_or(host), crate::host_name());
        !["localhost", "127", own.split('.').next().unwrap_or(&own)].contains(&host)
    };
    let leaves_the_node = || match (option(words, &HOSTS), option(words, &HOST_FILES)) {
        (Some(hosts), _) => hosts.split(',').any(is_elsewhere),
        (None, file) => match file.map(Into::into).or_else(|| variable("PBS_NODEFILE")) {
            Some(file) => hosts_in(&file).iter().any(|host| is_elsewhere(host)),
            None => variable("SLURM_JOB_NUM_NODES").is_some_and(|nodes| nodes != "1"),
        },
    };
    let is_outside = match program.split('.').next()? {
        // Even on this node, their tasks are a daemon's children.
        "srun" | "aprun" | "jsrun" | "ibrun" | "blaunch" => {
            words.len() > 2 || !words.last()?.starts_with('-')
        }
        "mpirun" | "mpiexec" | "orterun" | "prterun" => leaves_the_node(),
        _ => false,
    };
    let has_gpuwhy = words
        .iter()
        .any(|word| word.split_whitespace().any(|word| word.rsplit('/').next() == Some("gpuwhy")));
    (is_outside && !has_gpuwhy).then(|| {
        format!("{program} starts ranks that this gpuwhy cannot see, such as those on other nodes. Put it inside: {program} … gpuwhy run -- COMMAND")
    })
}

fn hosts_in(file: &str) -> Vec<String> {
    // A pipe must be left for the launcher to read.
    let is_small = std::fs::metadata(file).is_ok_and(|file| file.is_file() && file.len() < 16 << 20);
    let text = is_small.then(|| std::fs::read(file).ok()).flatten().unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let first_words =
        text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split_whitespace().next());
    first_words.filter(|word| !word.starts_with('#')).map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    fn launch(variables: &[(&str, &str)]) -> Option<String> {
        super::launch(|name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn only_a_launch_of_many_watchers_sets_them_apart() {
        let step = |tasks| [("SLURM_JOB_ID", "7"), ("SLURM_STEP_ID", "2"), ("SLURM_STEP_NUM_TASKS", tasks)];
        assert_eq!(launch(&step("4")).unwrap(), "7.2");
        assert_eq!(launch(&step("1")), None);
        let mpi = [("OMPI_COMM_WORLD_SIZE", "4"), ("PMIX_NAMESPACE", "12")];
        assert_eq!(launch(&[&step("2")[..], &mpi].concat()).unwrap(), "12", "the innermost is right");
    }

    #[test]
    fn only_a_launcher_that_leaves_the_tree_earns_a_warning() {
        let warns = |line: &str| {
            super::starts_ranks_elsewhere(&line.split(' ').map(Into::into).collect::<Vec<_>>()).is_some()
        };
        assert!(
            warns("/usr/bin/srun -N2 python train.py")
                && warns("mpiexec.openmpi --host=far:2,farther:2 a.out")
        );
        assert!(!warns("srun -N2 /opt/gpuwhy run -- python train.py") && !warns("srun --version"));
        assert!(!warns("mpirun -H localhost:4 a.out") && !warns("torchrun --nnodes 2 train.py"));
    }
}
