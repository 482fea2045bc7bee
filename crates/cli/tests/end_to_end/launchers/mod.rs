//! Real Open MPI, MPICH and Slurm on a private cluster inside this machine.
//!
//! The cluster has a network of its own, with nothing but a loopback interface. Its nodes are `node1`, `node2` and
//! so on: each has its own host name and sees only its own processes. Commands start on `head`. Files are shared.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::job::{command, skip, text};

pub const OPEN_MPI: &str = "mpiexec.openmpi";
pub const MPICH: &str = "mpiexec.mpich";

/// Dropping it ends every process in it.
pub struct Cluster {
    keeper: Child,
    folder: TempDir,
}

impl Cluster {
    /// With Slurm running. `None` after saying that the test is skipped.
    pub fn with_slurm(nodes: usize) -> Option<Self> {
        Self::start(nodes, &["slurmctld", "slurmd", "srun"], Some("slurm"))
    }

    /// For [`OPEN_MPI`] or [`MPICH`], which reach the nodes as they would through ssh. Name them with
    /// `--host node1:2,node2:2` or `-hosts node1:2,node2:2`.
    pub fn with_mpi(mpiexec: &str, nodes: usize) -> Option<Self> {
        Self::start(nodes, &[mpiexec], None)
    }

    fn start(nodes: usize, needs: &[&str], mode: Option<&str>) -> Option<Self> {
        let is_installed = |name: &&&str| {
            ["/usr/bin", "/usr/sbin"].iter().any(|folder| Path::new(folder).join(name).exists())
        };
        if let Some(missing) = needs.iter().chain(&["ip"]).find(|name| !is_installed(name)) {
            skip(&format!("{missing} is not installed; scripts/setup-launchers installs it"));
            return None;
        }
        let unshare = || {
            let mut unshare = command("unshare");
            unshare.args(["-n", "-u", "-p", "-f", "--kill-child", "--mount-proc"]);
            unshare
        };
        if !unshare().arg("true").output().is_ok_and(|output| output.status.success()) {
            skip("a private cluster needs root and namespaces");
            return None;
        }
        let folder = tempfile::tempdir().unwrap();
        let mut keeper = unshare();
        keeper.args(["sh", "-c", include_str!("cluster.sh"), "cluster"]).arg(folder.path());
        keeper.arg(nodes.to_string()).args(mode).stderr(File::create(folder.path().join("errors")).unwrap());
        let keeper = keeper.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut cluster = Self { keeper, folder };
        let mut said = String::new();
        BufReader::new(cluster.keeper.stdout.as_mut().unwrap()).read_line(&mut said).unwrap();
        let log = |name| fs::read_to_string(cluster.folder.path().join(name)).unwrap_or_default();
        assert_eq!(said, "ready\n", "{}", ["errors", "slurmctld.log", "node1.out"].map(log).concat());
        Some(cluster)
    }

    /// A command on `head`, with the stand-in driver and what the launchers need to know.
    pub fn command(&self, program: &str) -> Command {
        let (pid, remote) = (self.keeper.id(), self.folder.path().join("remote"));
        // Entering a mount namespace changes the working folder, and the test chooses that later.
        let enter = format!(
            r#"exec nsenter -t {pid} -n -u -m --pid=/proc/{pid}/ns/pid_for_children --wdns="$PWD" "$@""#
        );
        let mut command = command("sh");
        command.args(["-c", &enter, "sh", program]).env("SLURM_CONF", self.folder.path().join("slurm.conf"));
        command.env("OMPI_MCA_plm_rsh_agent", &remote).env("HYDRA_LAUNCHER_EXEC", &remote).envs([
            ("HYDRA_LAUNCHER", "ssh"),
            ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
            ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
            ("OMPI_MCA_oob_tcp_if_include", "10.9.8.0/24"),
            ("OMPI_MCA_hwloc_base_binding_policy", "none"),
            ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
            ("OMPI_MCA_rtc", "^hwloc"),
        ]);
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.keeper.kill();
        let _ = self.keeper.wait();
    }
}

#[test]
fn each_launcher_reaches_every_node() {
    let clusters = [
        (Cluster::with_slurm(2), "srun", "-N2"),
        (Cluster::with_mpi(OPEN_MPI, 2), OPEN_MPI, "--host node1,node2"),
        (Cluster::with_mpi(MPICH, 2), MPICH, "-hosts node1,node2"),
    ];
    for (cluster, launcher, options) in clusters {
        let Some(cluster) = cluster else { continue };
        let output = cluster.command(launcher).args(options.split(' ')).arg("hostname").output().unwrap();
        let said = text(&output.stdout);
        let mut names: Vec<_> = said.lines().collect();
        names.sort_unstable();
        assert_eq!(names, ["node1", "node2"], "{launcher}: {}", text(&output.stderr));
    }
}
