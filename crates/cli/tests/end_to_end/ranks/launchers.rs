//! Jobs on two nodes, under real Slurm, Open MPI and MPICH.

use super::*;
use crate::job::{GPUWHY, assert_has, text};
use crate::launchers::{Cluster, MPICH, OPEN_MPI};

/// Without `-o`, so the watchers must find one folder by themselves.
fn gives_one_verdict(launcher: Command, job: &[&str], nodes: &str) {
    let mut job = Job::start(inside(launcher, "", job).env_remove("GPUWHY_OUTPUT"));
    assert_blames(&verdict_with(&mut job, NOT_REACHED), "rank-absent", &[2]);
    job.wait_for_text("stderr", "More: ");
    release(&mut job);
    assert_eq!(count(&job, NOT_REACHED), 1);
    assert_has(job.read("stderr"), &["Rank 2 (node2, pid ", "The other 3 ranks wait for it"]);
    assert_eq!(job.path("gpuwhy-out").read_dir().unwrap().count(), 1);
    let explained =
        command(GPUWHY).current_dir(job.path("")).args(["explain", "gpuwhy-out"]).output().unwrap();
    assert_has(text(&explained.stdout), &[nodes, NOT_REACHED]);
}

fn launcher(cluster: &Cluster, line: &str) -> Command {
    let mut words = line.split(' ');
    let mut launcher = cluster.command(words.next().unwrap());
    launcher.args(words);
    launcher
}

#[test]
fn srun_with_a_watcher_for_each_rank_or_for_each_node() {
    let Some(cluster) = Cluster::with_slurm(2) else { return };
    let rank = testkit::rank();
    gives_one_verdict(launcher(&cluster, "srun -O -N2 -n4"), &with_steps(&rank, ABSENT), "rank on 2 nodes");

    // As torchrun does, under srun.
    let agent = r#"for LOCAL_RANK in 0 1; do
        LOCAL_RANK=$LOCAL_RANK RANK=$((2 * SLURM_PROCID + LOCAL_RANK)) WORLD_SIZE=4 "$@" &
        done; wait"#;
    let job = [&["sh", "-c", agent, "sh"], &with_steps(&rank, ABSENT)[..]].concat();
    gives_one_verdict(launcher(&cluster, "srun -N2"), &job, "sh on 2 nodes");
}

#[test]
fn open_mpi() {
    let Some(cluster) = Cluster::with_mpi(OPEN_MPI, 2) else { return };
    let exported =
        ["LD_LIBRARY_PATH", "GPUWHY_STALL", "GPUWHY_HOOK"].map(|name| format!("-x {name}")).join(" ");
    let line = format!("{OPEN_MPI} --host node1:2,node2:2 {exported}");
    gives_one_verdict(launcher(&cluster, &line), &with_steps(&testkit::rank(), ABSENT), "rank on 2 nodes");
}

#[test]
fn mpich() {
    let Some(cluster) = Cluster::with_mpi(MPICH, 2) else { return };
    let line = format!("{MPICH} -hosts node1:2,node2:2");
    gives_one_verdict(launcher(&cluster, &line), &with_steps(&testkit::rank(), ABSENT), "rank on 2 nodes");
}

#[test]
fn ranks_that_spin_in_a_real_mpi_barrier_wait_for_the_one_that_does_not() {
    let Some(cluster) = Cluster::with_mpi(OPEN_MPI, 1) else { return };
    let program = testkit::program_with("mpi_barrier", "mpi_barrier", &["-l:libmpi.so.40"]);
    let mut job = Job::start(&mut inside(launcher(&cluster, &format!("{OPEN_MPI} -n 3")), "", &[&program]));
    let is_it =
        |verdict: &Value| verdict["culprits"] == json!([2]) && verdict.to_string().contains("MPI_Barrier");
    let verdict = job.wait_for("the barrier", |job| Some(job.status("rank-absent")).filter(is_it));
    assert_has(verdict, &["The other 2 ranks wait in main (mpi_barrier.c:", "in MPI"]);
    std::fs::write(job.path("go"), "").unwrap();
    assert!(job.end().success());
}
