//! Ranks that wait to create a communicator.

use super::*;
use crate::job::assert_has;

#[test]
fn a_group_that_is_larger_than_the_job_names_the_ranks_that_it_lacks() {
    for (mut command, summary, missing) in [
        (together("comm=1,0,1,2,3,4"), "Rank 4 has not joined a group of 5 ranks", &[4][..]),
        (each("", "config=1,6"), "Ranks 4-5 have not joined a group of 6 ranks", &[4, 5]),
        (together("scalable=1,7"), "Ranks 4-6 have not joined a group of 7 ranks", &[4, 5, 6]),
    ] {
        let mut job = Job::start(&mut command);
        let verdict = verdict_with(&mut job, summary);
        assert_blames(&verdict, "rank-absent", missing);
        assert_has(&verdict, &["Ranks 0-3 wait", "rank.c:", "The launcher started only 4 ranks"]);
        release(&mut job);
    }
}

#[test]
fn a_rank_that_may_have_come_out_of_sight_is_no_culprit() {
    let variables = [("RANK", "1"), ("LOCAL_RANK", "0"), ("WORLD_SIZE", "2")];
    let mut job = Job::start(run("", &[&testkit::rank(), "comm=1"]).envs(variables));
    assert_blames(&verdict_with(&mut job, "Rank 0 has not been seen to join"), "rank-absent", &[]);
}

#[test]
fn subgroups_are_neither_taken_for_whole_nor_for_lacking_a_rank_that_has_come() {
    // Each waits as the first of a pair; two halves of different pairs; two nodes that both count from 0.
    for steps in [
        "0:comm=1,0,1 1:comm=2,1,2 2:comm=3,2,3 3:comm=4,3,0",
        "0:comm=1,0,2 1:comm=2,3,1 2:comm=3,2,0 3:comm=4,1,3",
        "0,2:config=1,4,0 1,3:config=1,4,1",
    ] {
        let mut job = Job::start(&mut together(steps));
        let verdict = verdict_with(&mut job, "Ranks 0-3 wait");
        assert_blames(&verdict, "host-wait", &[]);
        assert!(!verdict.to_string().contains("every rank has come"), "{verdict}");
        release(&mut job);
    }
}

/// The black box exports these functions, which must change nothing for the job.
#[test]
fn each_library_reaches_its_own_nccl_and_a_job_without_one_finds_none() {
    let library = |name: &str, flags: &[&str]| {
        let flags = [&["-shared", "-fPIC", "-Wl,--no-as-needed"], flags].concat();
        let path = testkit::compile("cc", "programs/two_nccls.c", &format!("lib{name}.so"), &flags);
        path.to_str().unwrap().to_owned()
    };
    let users = ["11", "22"].map(|id| {
        let nccl = library(&format!("own_nccl{id}"), &[&format!("-DNCCL={id}")]);
        library(&format!("nccl_user{id}"), &["-DUSER", &nccl])
    });
    let program = testkit::program("two_nccls");
    let (job, _) = Job::complete(&mut run("", &[&program, &users[0], &users[1]]));
    assert_eq!(job.read("stdout"), "none 11 22 11\n");
}
