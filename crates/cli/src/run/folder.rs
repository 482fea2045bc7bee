//! Names the recording's folder so that all the watchers of one job choose the same.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub const PARENT: &str = "gpuwhy-out";
/// Slurm, PBS, LSF, Flux and Cobalt.
const JOB_IDS: [&str; 5] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "COBALT_JOBID"];

pub fn default() -> PathBuf {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let name = shared_name(variable).unwrap_or_else(|| {
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(':', "");
        // Jobs that start in the same second are still two jobs, unless one launcher started both.
        match variable("PMIX_NAMESPACE").or_else(|| variable("PALS_APID")) {
            Some(launch) => plain(&launch),
            None => format!("{now}-{}", std::process::id()),
        }
    });
    Path::new(PARENT).join(name)
}

fn shared_name(variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let rendezvous = || {
        Some(
            [variable("MASTER_ADDR")?]
                .into_iter()
                .chain(variable("MASTER_PORT"))
                .collect::<Vec<_>>()
                .join("-"),
        )
    };
    JOB_IDS.into_iter().find_map(&variable).or_else(rendezvous).map(|name| plain(&name))
}

/// One file name, which needs no quoting.
fn plain(name: &str) -> String {
    let is_plain = |index, c: char| c.is_ascii_alphanumeric() || (index > 0 && matches!(c, '.' | '-'));
    name.chars().take(100).enumerate().map(|(index, c)| if is_plain(index, c) { c } else { '_' }).collect()
}

#[cfg(test)]
mod tests {
    fn name(variables: &[(&str, &str)]) -> Option<String> {
        super::shared_name(|name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        })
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
