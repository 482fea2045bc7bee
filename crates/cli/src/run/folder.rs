//! Names the recording's folder so that all the watchers of one job choose the same.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use gpuwhy_sampler::JOB_IDS;
use gpuwhy_watcher::launch::{self, option, plain, variable};

use crate::say;

pub const PARENT: &str = "gpuwhy-out";
const NO_COMMON_NAME: &str = "nothing names this job the same on every node, so each gives its own verdict. Give them all one folder on a shared file system with -o or GPUWHY_OUTPUT.";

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

fn shared_name(words: &[String], variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let join =
        |host: String, port: Option<String>| [host].into_iter().chain(port).collect::<Vec<_>>().join("-");
    let set = |prefix: &str| {
        Some(join(variable(&format!("{prefix}MASTER_ADDR"))?, variable(&format!("{prefix}MASTER_PORT"))))
    };
    let given = || {
        let option = |names: &[&str]| option(words, names).map(String::from);
        let endpoint =
            option(&["--rdzv-endpoint", "--rdzv_endpoint"]).or_else(|| variable("PET_RDZV_ENDPOINT"));
        let master = || {
            let host = option(&["--master-addr", "--master_addr", "--main_process_ip", "--main-process-ip"])?;
            Some(join(
                host,
                option(&["--master-port", "--master_port", "--main_process_port", "--main-process-port"]),
            ))
        };
        let found =
            endpoint.map(|endpoint| endpoint.replace(':', "-")).or_else(master).or_else(|| set("PET_"));
        found.filter(|_| has_many_nodes(words, &variable))
    };
    JOB_IDS.into_iter().find_map(&variable).or_else(|| set("")).or_else(given).map(|name| plain(&name))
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
        assert_eq!(name(&[]), None);
    }
}
