//! Names the recording's folder so that all the watchers of one job choose the same.

use std::fs::DirBuilder;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use gpuwhy_recording::Folder;
use gpuwhy_recording::rendezvous::ROOT;
use gpuwhy_sampler::JOB_IDS;
use gpuwhy_watcher::launch::{self, Endpoint, option, plain, variable};

use crate::console::say;

pub const PARENT: &str = "gpuwhy-out";
const NO_COMMON_NAME: &str = "nothing names this job the same on every node, so each gives its own verdict. Give them all one folder on a shared file system with -o or GPUWHY_OUTPUT.";

/// A folder for a run that finds the default in use by another, and is not known to be of its job.
pub fn unless_in_use(folder: &Path, words: &[String]) -> Option<PathBuf> {
    let has_peers = launch::membership().launch.is_some()
        || launch::own_rank_and_size().is_some_and(|(_, size)| size > 1)
        || has_many_nodes(words, variable);
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(std::path::absolute(folder).ok()?);
    let name = SocketAddr::from_abstract_name(format!("gpuwhy-folder-{hash:016x}")).ok()?;
    // Unlike a lock file, the name needs no file system, and is free again when this process ends.
    let is_in_use = UnixDatagram::bind_addr(&name)
        .map(std::mem::forget)
        .is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
    // Slurm places the steps of one task on any node. The folder in which watchers meet goes with the last of them.
    let is_step = !has_peers && variable("SLURM_STEP_NUM_TASKS").is_some();
    let meet =
        || Folder::make(folder, &[]).and_then(|_| DirBuilder::new().mode(0o700).create(folder.join(ROOT)));
    let is_in_use =
        is_in_use || is_step && meet().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists);
    (is_in_use && !has_peers).then(|| format!("{}-{}", folder.display(), std::process::id()).into())
}

/// `words` are the job's command.
pub fn default(words: &[String]) -> PathBuf {
    // Jobs that start in the same second are still two jobs, unless one launcher started both.
    let launched = || variable("PMIX_NAMESPACE").or_else(|| variable("PALS_APID")).or_else(launch::hydra);
    let name = shared_name(words, variable).or_else(|| Some(plain(&launched()?))).unwrap_or_else(|| {
        let own = launch::own_rank_and_size();
        // Of the watchers of single ranks, one is enough to say so.
        if own.map_or_else(|| has_many_nodes(words, variable), |(rank, size)| rank == 0 && size > 1) {
            say(NO_COMMON_NAME);
        }
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(':', "");
        format!("{now}-{}", std::process::id())
    });
    Path::new(PARENT).join(name)
}

fn has_many_nodes(words: &[String], variable: impl Fn(&str) -> Option<String>) -> bool {
    let names = ["--nnodes", "--num_nodes", "--num-nodes", "--num_machines", "--num-machines"];
    let nodes = option(words, &names).map(Into::into).or_else(|| variable("PET_NNODES"));
    // torchrun takes a range, as in 1:4.
    let most = nodes.and_then(|nodes| nodes.rsplit(':').next()?.parse::<u32>().ok());
    let is_ray = words.windows(2).any(|pair| pair[0].rsplit('/').next() == Some("ray") && pair[1] == "start");
    most.is_some_and(|most| most > 1) || is_ray && option(words, &["--address"]).is_some()
}

pub fn rendezvous(words: &[String], variable: impl Fn(&str) -> Option<String>) -> Option<Endpoint> {
    let given =
        |names: &[&str], name: &str| option(words, names).map(String::from).or_else(|| variable(name));
    let endpoint = given(&["--rdzv-endpoint", "--rdzv_endpoint"], "PET_RDZV_ENDPOINT").map(|endpoint| {
        endpoint
            .rsplit_once(':')
            .map_or((endpoint.clone(), None), |(host, port)| (host.into(), Some(port.into())))
    });
    let master = || {
        let hosts = ["--master-addr", "--master_addr", "--main_process_ip", "--main-process-ip"];
        let ports = ["--master-port", "--master_port", "--main_process_port", "--main-process-port"];
        Some((given(&hosts, "PET_MASTER_ADDR")?, given(&ports, "PET_MASTER_PORT")))
    };
    let (host, port) = endpoint.or_else(master).filter(|_| has_many_nodes(words, &variable))?;
    let id = given(&["--rdzv-id", "--rdzv_id"], "PET_RDZV_ID");
    let node = given(&["--node-rank", "--node_rank", "--machine-rank", "--machine_rank"], "PET_NODE_RANK");
    // Other back ends number the nodes themselves, whatever they are told.
    let is_static =
        given(&["--rdzv-backend", "--rdzv_backend"], "PET_RDZV_BACKEND").is_none_or(|name| name == "static");
    Some(Endpoint { host, port, id, node: node.filter(|_| is_static).and_then(|node| node.parse().ok()) })
}

fn shared_name(words: &[String], variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let join = |first: String, second: Option<String>| {
        [first].into_iter().chain(second).collect::<Vec<_>>().join("-")
    };
    // The elements of an LSF array have one job id.
    let element = variable("LSB_JOBINDEX").filter(|index| index != "0");
    let job = JOB_IDS.into_iter().find_map(&variable).map(|id| join(id, element));
    let set = || Some(join(variable("MASTER_ADDR")?, variable("MASTER_PORT")));
    let given = || rendezvous(words, &variable).map(|at| join(at.host, at.port));
    job.or_else(set).or_else(given).map(|name| plain(&name))
}

#[cfg(test)]
mod tests {
    fn name(variables: &[(&str, &str)]) -> Option<String> {
        super::shared_name(&[], |name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn the_command_names_a_job_of_many_nodes() {
        let name =
            |line: &str| super::shared_name(&line.split(' ').map(Into::into).collect::<Vec<_>>(), |_| None);
        assert_eq!(name("torchrun --nnodes=1:4 --rdzv-endpoint head:29400 a.py").unwrap(), "head-29400");
        assert_eq!(name("torchrun --nnodes 2 --master_addr=head --master_port=5 a.py").unwrap(), "head-5");
        assert_eq!(name("torchrun --rdzv-endpoint localhost:0 a.py"), None);
    }

    #[test]
    fn the_scheduler_names_the_job_and_else_its_rendezvous() {
        let rendezvous = [("MASTER_ADDR", "node1"), ("MASTER_PORT", "29500")];
        assert_eq!(name(&[rendezvous[0], ("SLURM_JOB_ID", "81723")]).unwrap(), "81723");
        assert_eq!(name(&rendezvous).unwrap(), "node1-29500");
        assert_eq!(name(&[("PBS_JOBID", "../7[1].pbs")]).unwrap(), "_._7_1_.pbs");
        assert_eq!(name(&[("LSB_JOBID", "7"), ("LSB_JOBINDEX", "3")]).unwrap(), "7-3");
        assert_eq!(name(&[]), None);
    }
}
