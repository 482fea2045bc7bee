//! Ranks whose waits do not say for whom.

use gpuwhy_present::verdict::Kind::*;
use gpuwhy_recording::snapshot::{Blocked, Ending, PythonObject, Resource, Thread};

use crate::job::{Job, WORLD};

const C10D: &str = "/usr/lib/python3/site-packages/torch/distributed/distributed_c10d.py";

fn in_barrier(ranks: &[u32]) -> Job {
    let mut job = Job::new(4);
    job.sit(ranks, "barrier", C10D, 1);
    job
}

#[test]
fn the_rank_that_is_not_in_gloo_is_absent() {
    assert!(
        in_barrier(&[0, 1, 3])
            .work(2)
            .gives(RankAbsent, &[2], &["is in tokenize (data.py:9)", "other 3 ranks wait in step"])
            .busy
    );
    in_barrier(&[0, 1, 3]).end(2, Ending::Status(3), 11_000).gives(RankExited, &[2], &["status 3"]);
}

#[test]
fn a_thread_that_listens_makes_a_server_only_of_a_rank_that_a_request_could_reach() {
    let job = |call, object| {
        let mut job = Job::new(4);
        job.sit(&[0, 2, 3], call, C10D, 1).sit(&[1], "wait", "/usr/lib/python3.12/threading.py", 1);
        let on = |resource| Some(Blocked { on: vec![resource], has_timeout: false });
        let threads = &mut job.process(1).host.threads;
        threads[0].blocked = on(Resource::Python { object, address: 8 });
        threads.push(Thread { tid: 9999, blocked: on(Resource::Terminal), ..threads[0].clone() });
        job
    };
    job("barrier", PythonObject::Event).gives(RankAbsent, &[1], &["train.py:40"]);
    job("all_reduce", PythonObject::Future).gives(RankAbsent, &[1], &[]);
    job("barrier", PythonObject::EmptyQueue).gives(Idle, &[], &[]);
    job("broadcast", PythonObject::Event).gives(Idle, &[], &[]);
}

#[test]
fn ranks_that_wait_at_different_lines_do_not_match() {
    let mut job = in_barrier(&[0, 1, 3]);
    job.sit(&[2], "save", "/src/io.py", 7).sit(&[2], "broadcast", C10D, 1);
    job.gives(CollectiveMismatch, &[2], &["in save (io.py:7)", "in step (train.py:40)"]);
}

#[test]
fn ranks_at_a_third_line_are_not_said_to_be_at_the_second() {
    let mut job = in_barrier(&[0, 1]);
    job.sit(&[2], "save", "/src/io.py", 7).sit(&[3], "load", "/src/io.py", 9).sit(
        &[2, 3],
        "broadcast",
        C10D,
        1,
    );
    let parts =
        ["Rank 2 (node1, pid 100) waits in save", "But ranks 0-1 wait", "Rank 3 waits elsewhere again"];
    job.gives(CollectiveMismatch, &[2, 3], &parts);
}

#[test]
fn ranks_that_all_wait_blame_nobody() {
    in_barrier(&[0, 1, 2, 3]).gives(HostWait, &[], &["No rank is elsewhere"]);
    in_barrier(&[0, 1, 3]).hide(2).gives(HostWait, &[], &["Not seen: rank 2"]);
}

#[test]
fn a_wait_that_is_not_for_peers_blames_the_rank_that_waits() {
    let hint = "[[hint]]\nside='host'\nlibrary='ours'\nfunctions=['fetch']\nwaits_for='a shard'\npeers=false";
    let mut job = Job::new(2);
    job.sit(&[1], "fetch", "/lib/client.py", 3).gives_with(hint, HostWait, &[1], &["for a shard"]);
    job.work(0).gives_with(hint, HostWait, &[1], &["for a shard"]);
}

#[test]
fn an_extensions_lock_is_stale_unless_a_rank_builds() {
    let mut job = Job::new(3);
    job.sit(&[1, 2], "wait", "/lib/torch/utils/file_baton.py", 50);
    assert!(!job.gives(HostWait, &[2], &["delete the file named `lock`"]).busy);

    job.sit(&[0], "_run_ninja_build", "/lib/torch/utils/cpp_extension.py", 9);
    let mut compiler = job.process(0).clone();
    (compiler.rank, compiler.activity, compiler.host.pid, compiler.host.parent) = (None, None, 200, 100);
    (compiler.host.program, compiler.host.threads[0].cpu) = ("cicc".into(), 1.0);
    compiler.host.threads[0].python.clear();
    job.0.processes.push(compiler);
    assert!(job.gives(HostWait, &[0], &["while ranks 1-2 wait", "its child cicc"]).busy);
}

#[test]
fn ranks_that_create_a_communicator_wait_for_the_one_that_does_not() {
    let mut job = Job::new(4);
    job.wait(&[0, 1, 3], "ncclCommInitRank", "creating", None).gives(
        RankAbsent,
        &[2],
        &["create a communicator"],
    );
}

#[test]
fn ranks_that_all_create_a_communicator_are_busy_for_the_first_minute() {
    let mut job = Job::new(2);
    assert!(
        job.wait(&[0, 1], "ncclCommInitRank", "creating", None)
            .gives(HostWait, &[], &["still setting up"])
            .busy
    );
    job.activity(0).waits[0].lasted_ms = 80_000;
    assert!(!job.gives(HostWait, &[], &["leaves the network"]).busy);
}

#[test]
fn a_chain_goes_on_from_nccl_through_gloo() {
    let mut job = Job::new(3);
    job.group(1, &[0, 1])
        .enqueue(&[0], 1, "all_reduce 8 int8", 52)
        .synchronize(&[0])
        .sit(&[1], "barrier", C10D, 1)
        .work(2);
    job.gives(RankAbsent, &[2], &["waiting in turn on the host"]);
}

#[test]
fn ranks_in_one_custom_kernel_wait_for_the_one_that_is_not() {
    let mut job = Job::new(4);
    job.wait(&[0, 1, 3], "cuStreamSynchronize", "gpu", Some("exchange"));
    assert!(job.gives(RankAbsent, &[2], &["kernel exchange"]).warps_could_tell);
    job.wait(&[2], "cuStreamSynchronize", "gpu", Some("exchange")).gives(
        GpuWait,
        &[0, 1, 2, 3],
        &["exchange has not finished"],
    );
}

#[test]
fn orders_that_may_be_miscounted_are_not_compared() {
    let mut job = Job::new(2);
    job.enqueue(&[0], WORLD, "all_reduce 8 int8", 52)
        .enqueue(&[1], WORLD, "all_reduce 9 int8", 52)
        .synchronize(&[0, 1]);
    job.activity(1).communicators[0].miscounted = true;
    job.gives(GpuWait, &[0, 1], &[]);
}

#[test]
fn the_end_of_a_rank_that_has_been_started_again_is_forgotten() {
    let mut job = in_barrier(&[0, 1, 3]);
    let mut again = job.work(2).process(2).clone();
    (again.activity, again.host.pid, again.host.age_ms) = (None, 200, 20_000);
    job.end(2, Ending::Status(1), 30_000).0.processes.push(again);
    job.gives(RankAbsent, &[2], &["pid 200"]);
}

#[test]
fn a_rank_whose_stack_was_not_read_is_not_at_another_place() {
    let mut job = Job::new(4);
    job.wait(&[0, 1, 2, 3], "ncclCommInitRank", "creating", None);
    job.process(1).host.threads[0].python.clear();
    job.gives(HostWait, &[], &["Ranks 0-3 wait"]);
}
