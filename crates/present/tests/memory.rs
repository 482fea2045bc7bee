//! Why GPU memory ran out, where that takes several GPUs or is only in a message. All is SYNTHETIC.

use gpuwhy_diagnose::hints::Hints;
use gpuwhy_diagnose::memory::Reason;
use gpuwhy_present::memory::notice;
use gpuwhy_present::verdict::{Kind, Verdict};
use gpuwhy_present::verdict_of;
use gpuwhy_recording::snapshot::*;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

fn gpu(device: u32, allocated: u64) -> GpuMemory {
    let now = MemoryUse { allocated, reserved: allocated, ..MemoryUse::default() };
    let (uuid, source) = (Some(format!("GPU-{device}")), MemorySource::Tensors);
    GpuMemory {
        device,
        uuid,
        source,
        capacity: Some(80 * GIB),
        peak: now.clone(),
        now,
        ..GpuMemory::default()
    }
}

/// It was refused 100 MiB, with nothing left.
fn starved(allocated: u64) -> GpuMemory {
    let memory = gpu(0, allocated);
    let (requested, held) = (Some(100 * MIB), memory.now.clone());
    GpuMemory {
        failure: Some(FailedAllocation { requested, free: Some(0), held, ..Default::default() }),
        ..memory
    }
}

fn process(rank: u32, memory: Vec<GpuMemory>) -> Process {
    let host = HostProcess { pid: 100 + rank, ..HostProcess::default() };
    Process {
        rank: Some(rank),
        host,
        activity: Some(Activity { memory, ..Activity::default() }),
        ..Process::default()
    }
}

/// Rank 0 dies of this exception.
fn ended(processes: Vec<Process>, class: &str, message: &str) -> Snapshot {
    let exception = Some(Exception::new(class, message));
    let death = Death { part: Part::Main, rank: Some(0), pid: Some(100), exception, ..Death::default() };
    Snapshot { processes, deaths: vec![death], ending: Some(Ending::Status(1)), ..Snapshot::default() }
}

fn out_of_memory(processes: Vec<Process>) -> Snapshot {
    ended(processes, "torch.OutOfMemoryError", "CUDA out of memory.")
}

#[track_caller]
fn expect(snapshot: &Snapshot, reason: Reason, parts: &[&str]) -> Verdict {
    let verdict = verdict_of(snapshot, &Hints::built_in());
    let text = serde_json::to_string(&verdict).unwrap();
    assert_eq!(verdict.memory.as_ref().map(|it| it.cause), Some(reason), "{text}");
    parts.iter().for_each(|part| assert!(text.contains(part), "{part} is not in {text}"));
    verdict
}

#[test]
fn a_checkpoint_beside_the_model_is_named_unless_it_is_the_model() {
    let of = |purposes: &[(Purpose, u64)]| {
        let mut memory = starved(76 * GIB);
        let held = &mut memory.failure.as_mut().unwrap().held;
        let holder = |&(purpose, bytes): &_| Holder { purpose: Some(purpose), bytes, ..Holder::default() };
        (held.purposes, held.holders) = (purposes.into(), purposes.iter().map(holder).collect());
        out_of_memory(vec![process(0, vec![memory])])
    };
    let [gradients, parameters, checkpoint] =
        [Purpose::Gradients, Purpose::Parameters, Purpose::Checkpoint].map(|purpose| (purpose, 25 * GIB));
    expect(&of(&[gradients, parameters, checkpoint]), Reason::Peak, &["map_location"]);
    expect(&of(&[gradients, checkpoint]), Reason::Peak, &["The model itself"]);
}

#[test]
fn the_contexts_of_other_ranks_on_the_first_gpu_are_the_cause_however_small() {
    let ranks = |first: &[GpuMemory]| {
        let others = (1..8).map(|rank| process(rank, [first, &[gpu(rank, 75 * GIB)]].concat()));
        out_of_memory([process(0, vec![starved(76 * GIB)])].into_iter().chain(others).collect())
    };
    let said = ["ranks 0-7 are all on GPU 0, although each has a GPU of its own", "set_device"];
    assert_eq!(expect(&ranks(&[gpu(0, 0)]), Reason::SharedGpu, &said).culprits, [0]);
    let mut apart = ranks(&[]);
    apart.processes[0] = process(0, vec![starved(79 * GIB)]);
    expect(&apart, Reason::Peak, &["79 GiB of the 80 GiB"]);
}

#[test]
fn a_stranger_has_its_pid_unless_the_driver_numbers_processes_in_another_way() {
    let mut snapshot = out_of_memory(vec![process(0, vec![starved(9 * GIB)])]);
    let other_processes = vec![(4127, 70 * GIB)];
    let gpu = NodeGpu { uuid: Some("GPU-0".into()), pids: vec![100], other_processes, ..NodeGpu::default() };
    snapshot.nodes.push(Node { gpus: vec![gpu], ..Node::default() });
    expect(&snapshot, Reason::OtherProcess, &["another process, pid 4127, holds 70 GiB"]);
    snapshot.nodes[0].gpus[0].pids.clear();
    let verdict = expect(&snapshot, Reason::Outside, &["a process that gpuwhy cannot see"]);
    assert!(!verdict.summary.contains("4127"));
}

#[test]
fn a_context_that_is_refused_is_blamed_on_the_memory_of_others_only_if_the_gpu_is_full() {
    let beside = |used: u64| {
        let failure =
            FailedAllocation { call: Some("cuDevicePrimaryCtxRetain".into()), ..Default::default() };
        let memory = GpuMemory { failure: Some(failure), capacity: None, ..gpu(0, 0) };
        let mut snapshot = out_of_memory(vec![process(0, vec![memory])]);
        let gpu = NodeGpu {
            uuid: Some("GPU-0".into()),
            other_processes: (1..=8).map(|pid| (pid, GIB)).collect(),
            processes: 40,
            memory_used: Some((used * GIB) as f64),
            memory_total: Some((80 * GIB) as f64),
            ..NodeGpu::default()
        };
        snapshot.nodes.push(Node { gpus: vec![gpu], ..Node::default() });
        snapshot
    };
    expect(&beside(80), Reason::OtherProcess, &["hold 80 GiB of the 80 GiB"]);
    let verdict = expect(&beside(30), Reason::OtherProcess, &["50 GiB were free, with 40 processes"]);
    assert!(verdict.summary.contains("could not start on GPU 0"), "{}", verdict.summary);
}

#[test]
fn a_message_alone_gives_a_cause_and_names_its_gap() {
    let message = |own: u64, allocated: u64, cached: u64| {
        let message = format!(
            "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 80.00 GiB of which 1.00 GiB \
             is free. Including non-PyTorch memory, this process has {own}.00 GiB memory in use. Of the allocated \
             memory {allocated}.00 GiB is allocated by PyTorch, and {cached}.00 GiB is reserved by PyTorch but unallocated."
        );
        ended(Vec::new(), "torch.OutOfMemoryError", &message)
    };
    let gap = ["only the figures in the error's message"];
    expect(&message(79, 78, 0), Reason::Peak, &gap);
    expect(&message(79, 58, 20), Reason::Fragmentation, &gap);
    expect(&message(79, 40, 0), Reason::Outside, &gap);
    expect(&message(20, 19, 0), Reason::OtherProcess, &gap);
}

#[test]
fn under_a_limit_of_the_allocators_only_the_pools_of_graphs_count_as_outside() {
    let mut memory = starved(GIB);
    let failure = memory.failure.as_mut().unwrap();
    (failure.free, failure.held.reserved) = (Some(70 * GIB), 4 * GIB);
    failure.fragments = Some(Fragments { in_graphs: 3 * GIB, ..Fragments::default() });
    expect(
        &out_of_memory(vec![process(0, vec![memory])]),
        Reason::Outside,
        &["3 GiB lie free in the pools of CUDA"],
    );
}

#[test]
fn a_failure_that_was_caught_does_not_explain_another_exception() {
    let snapshot = ended(vec![process(0, vec![starved(79 * GIB)])], "KeyError", "'loss'");
    let verdict = verdict_of(&snapshot, &Hints::built_in());
    assert_eq!((verdict.kind, verdict.memory), (Kind::Crash, None));
}

#[test]
fn a_leak_gets_a_notice_once_it_is_steady_and_large() {
    let told = |steps: u64, purpose, keeps_graphs| {
        let (bytes, lasted_ms) = (steps * 10 * MIB, (steps - 1) * 1000);
        let leak = Leak {
            bytes,
            bytes_per_step: 10 * MIB,
            first_step: 1,
            steps,
            lasted_ms,
            purpose,
            keeps_graphs,
            ..Leak::default()
        };
        let mut memory = gpu(0, 40 * GIB + bytes);
        memory.now.leaks.push(leak);
        notice(&process(0, vec![memory]), 10_000)
    };
    assert!(told(1024, None, false).unwrap().contains("full in 51 min, after 3,072 more steps"));
    assert!(told(30, None, true).unwrap().contains("graph"));
    assert_eq!(
        [told(1000, None, false), told(5, None, true), told(2000, Some(Purpose::Parameters), false)],
        [const { None }; 3]
    );
}
