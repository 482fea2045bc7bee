//! How each launcher is told to start one task on each node, beside a job that already has the nodes.

use std::env;
use std::ffi::OsString;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Launcher {
    /// Open MPI's or MPICH's; MPIEXEC names another program
    #[value(alias = "mpirun")]
    Mpiexec,
    /// Slurm's, inside the job's allocation or with `-- --jobid=ID`
    Srun,
}

const SLURM: &str =
    "--overlap --ntasks-per-node=1 --kill-on-bad-exit=0 --wait=0 --mpi=none --cpu-bind=none --chdir=/";
const OPEN_MPI: &str = "--map-by ppr:1:node --bind-to none --tag-output --wdir /";
const HYDRA: &str = "-ppn 1 -prepend-rank -disable-auto-cleanup -wdir /";
const OTHER_MPI: &str = "-ppn 1";
/// Inside an allocation, these would give the step as many tasks as the job has.
const TASK_COUNTS: [&str; 4] =
    ["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE", "SLURM_NTASKS_PER_GPU"];

impl Launcher {
    pub fn command(self, arguments: &[OsString]) -> Result<Command> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let (mut command, options) = match self {
            Self::Srun => {
                let mut srun = Command::new("srun");
                match job_id(arguments) {
                    Some(job) => srun.args(all_nodes(&job, arguments)),
                    None if variable("SLURM_JOB_ID").is_some() => &mut srun,
                    None => bail!("outside the job's allocation, srun needs its id: add `-- --jobid=ID`"),
                };
                TASK_COUNTS.iter().for_each(|name| _ = srun.env_remove(name));
                (srun, SLURM)
            }
            Self::Mpiexec => {
                let program = variable("MPIEXEC").unwrap_or_else(|| "mpiexec".into());
                let version = Command::new(&program).arg("--version").stdin(Stdio::null()).output();
                let version =
                    version.with_context(|| format!("cannot run {program:?}; MPIEXEC names another"))?;
                let options = match String::from_utf8_lossy(&version.stdout) {
                    text if text.contains("Open MPI") || text.contains("OpenRTE") => OPEN_MPI,
                    text if text.contains("HYDRA") || text.contains("Intel(R) MPI") => HYDRA,
                    _ => OTHER_MPI,
                };
                (Command::new(program), options)
            }
        };
        command.args(options.split(' ')).args(arguments);
        Ok(command)
    }
}

fn job_id(arguments: &[OsString]) -> Option<String> {
    let mut words =
        arguments.iter().map(|word| word.to_string_lossy()).skip_while(|word| !word.starts_with("--jobid"));
    let first = words.next()?;
    first.strip_prefix("--jobid=").map(String::from).or_else(|| words.next().map(String::from))
}

/// From outside an allocation, srun takes one of its nodes unless it is told how many.
fn all_nodes(job: &str, arguments: &[OsString]) -> Option<String> {
    let chooses = |word: &OsString| {
        ["-N", "-w", "-x", "--node", "--exclude"]
            .iter()
            .any(|start| word.to_string_lossy().starts_with(start))
    };
    let ask = || {
        Command::new("squeue")
            .args(["--noheader", "--format=%D", "--jobs", job])
            .stdin(Stdio::null())
            .output()
            .ok()
    };
    let answer = (!arguments.iter().any(chooses)).then(ask)??.stdout;
    Some(format!(
        "--nodes={}",
        String::from_utf8_lossy(&answer).split_whitespace().next()?.parse::<u32>().ok()?
    ))
}

/// The nodes that the arguments or a Slurm step's list name.
pub fn listed_nodes(arguments: &[OsString], slurm_list: &str) -> Vec<String> {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let after = |options: &[&str]| {
        words
            .windows(2)
            .find(|pair| options.contains(&pair[0].trim_start_matches('-')))
            .map(|pair| pair[1].to_string())
    };
    let expanded = || {
        Command::new("scontrol").args(["show", "hostnames", slurm_list]).stdin(Stdio::null()).output().ok()
    };
    let list = after(&["H", "host", "hosts"])
        .map(|list| list.replace(',', "\n"))
        .or_else(|| std::fs::read_to_string(after(&["f", "hostfile", "machinefile"])?).ok())
        .or_else(|| Some(String::from_utf8_lossy(&expanded()?.stdout).into_owned()));
    let list = list.unwrap_or_default();
    let names = list
        .lines()
        .filter_map(|line| line.trim().split([':', ' ', '\t', '#']).next())
        .filter(|name| !name.is_empty());
    gpuwhy_diagnose::coalesce::distinct(names.map(String::from))
}
