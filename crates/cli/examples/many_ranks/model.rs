//! A synthetic job in three dimensions of parallelism, in which one rank has stopped to collect garbage.
//!
//! Each rank is as large as one of PyTorch: deep stacks, helper threads, data loaders and long queues.

use gpuwhy_recording::snapshot::*;
use serde_json::json;

pub const PER_NODE: u32 = 8;
const TENSOR: u32 = 8;
const STAGES: u32 = 16;
const STALLED_MS: u64 = 11_000;
const TORCH: &str = "/opt/venv/lib/python3.12/site-packages/torch";

pub struct Model {
    pub ranks: u32,
}

fn frame(function: &str, file: &str, line: u32) -> Frame {
    Frame { function: Some(function.into()), file: Some(file.into()), line: Some(line), ..Frame::default() }
}

fn python(function: &str, line: u32) -> Vec<Frame> {
    let library =
        |depth: u32| frame("_call_impl", &format!("{TORCH}/nn/modules/module.py"), 1700 + depth % 2);
    let own = |depth: u32| frame("forward", "/src/model/layers.py", 100 + depth);
    let rest = (0..49).map(|depth| if depth % 4 == 3 { own(depth) } else { library(depth) });
    [frame(function, "/src/train.py", line)].into_iter().chain(rest).collect()
}

fn native(depth: u32) -> Vec<Frame> {
    let function =
        |depth| Some(format!("std::_Function_handler<c10::intrusive_ptr<c10d::Work>>::_M_invoke{depth}"));
    (0..depth)
        .map(|depth| Frame {
            function: function(depth),
            module: Some("libtorch_cpu.so".into()),
            ..Frame::default()
        })
        .collect()
}

impl Model {
    pub fn culprit(&self) -> u32 {
        self.ranks * 5 / 8 + 3
    }

    /// In tensor, data and pipeline parallelism.
    fn place(&self, rank: u32) -> [u32; 3] {
        let replicas = self.ranks / TENSOR / STAGES;
        [rank % TENSOR, rank / TENSOR % replicas, rank / TENSOR / replicas]
    }

    /// The culprit's partners wait for it, the other stages of its pipeline for them, and the other replicas for
    /// all of those.
    fn communicators(&self, rank: u32) -> Vec<Communicator> {
        let ([shard, replica, stage], [_, late_replica, late_stage]) =
            (self.place(rank), self.place(self.culprit()));
        let site = |line| Some(Site::new(python("step", line)).brief());
        let call = |operation: &str, order, batch, finished, line| Collective {
            operation: operation.into(),
            count: 1 << 21,
            datatype: "bfloat16".into(),
            age_ms: STALLED_MS,
            site: site(line),
            ..Collective { order, batch, finished, ..Collective::default() }
        };
        let group = |id: [u32; 3], size, own, queued: u64, operation, batch, line| Communicator {
            id: id.into_iter().fold(0, |id, part| id << 20 | u64::from(part)),
            size: Some(size),
            rank: own,
            collectives: 1200 + queued,
            finished: 1200,
            recent: (1193..=1200 + queued)
                .map(|order| call(operation, order, batch + order, order <= 1200, line))
                .collect(),
            ..Communicator::default()
        };
        let is_late = replica == late_replica;
        let in_tensor = if is_late && stage == late_stage && rank != self.culprit() { 24 } else { 0 };
        let tensor = group([1, replica, stage], TENSOR, shard, in_tensor, "all_reduce", 0, 52);
        let data = group(
            [2, shard, stage],
            self.ranks / TENSOR / STAGES,
            replica,
            if is_late { 0 } else { 16 },
            "reduce_scatter",
            5000,
            71,
        );
        let mut pipeline = group([3, shard, replica], STAGES, stage, 0, "broadcast", 0, 20);
        if is_late && stage != late_stage {
            let peer = if stage < late_stage { stage + 1 } else { stage - 1 };
            pipeline.peers.push(Peer { rank: peer, sends: 0, receives: 1 });
            pipeline.recent.push(Collective { peer: Some(peer), ..call("recv", 1, 3000, false, 64) });
        }
        vec![group([4, 0, 0], self.ranks, rank, 0, "all_reduce", 0, 12), tensor, data, pipeline]
    }

    fn processes(&self, rank: u32) -> Vec<Process> {
        let (pid, is_culprit) = (4000 + rank % PER_NODE * 100, rank == self.culprit());
        let helper =
            |tid| Thread { tid, name: "pt_nccl_watchdg".into(), native: native(6), ..Thread::default() };
        let main = match is_culprit {
            true => Thread { collecting: true, cpu: 1.0, python: python("load_batch", 31), ..helper(pid) },
            false => Thread { python: python("step", 57), native: native(30), ..helper(pid) },
        };
        let threads = [main].into_iter().chain((1..20).map(|number| helper(pid + 10 + number))).collect();
        let kernel = |number| match number {
            0 => "ncclDevKernel_AllReduce_Sum_bf16_RING_LL".into(),
            _ => format!("nvjet_tst_128x{number}_64x4_2x1_v_bz_coopB_TNN"),
        };
        let site = Site::new(python("step", 52)).brief();
        let work = |number| json!({"kind": "kernel", "kernel": kernel(number), "stream": 7, "count": 24, "site": site});
        let wait = |tid, call, polls| {
            let behind = json!({"work": (0..16).map(work).collect::<Vec<_>>(), "length": 384});
            let wait = json!({"tid": tid, "call": call, "kind": "gpu", "lasted_ms": STALLED_MS, "polls": polls, "behind": behind});
            serde_json::from_value(wait).expect("it is a wait")
        };
        let waits = if is_culprit {
            Vec::new()
        } else {
            vec![wait(pid, "cuStreamSynchronize", 0), wait(pid + 11, "cuEventQuery", 110)]
        };
        let build = |library: &str| Build {
            library: library.into(),
            version: Some("1.2.3".into()),
            build_id: Some("5f".repeat(20)),
        };
        let builds =
            ["libcuda", "libnccl", "libtorch_cuda", "libcublas", "libcudnn", "libcudart"].map(build).into();
        let activity =
            Activity { waits, builds, communicators: self.communicators(rank), ..Activity::default() };
        let process = |pid, parent, threads, activity| Process {
            rank: Some(rank),
            silent_ms: STALLED_MS,
            host: HostProcess {
                pid,
                parent,
                program: "python train.py".into(),
                age_ms: 9_000_000,
                threads,
                ..HostProcess::default()
            },
            activity,
            ..Process::default()
        };
        let loader = |number| {
            let python = [
                vec![frame("get", "/usr/lib/python3.12/multiprocessing/queues.py", 113)],
                python("step", 40),
            ]
            .concat();
            process(pid + number, pid, vec![Thread { python, ..helper(pid + number) }], None)
        };
        [process(pid, 3999, threads, Some(activity))].into_iter().chain((1..5).map(loader)).collect()
    }

    pub fn node(&self, node: u32) -> Snapshot {
        Snapshot {
            host: format!("node{node}"),
            stall_ms: 10_000,
            processes: (node * PER_NODE..(node + 1) * PER_NODE)
                .flat_map(|rank| self.processes(rank))
                .collect(),
            world_size: Some(self.ranks),
            watchers: vec![format!("node{node}-1-0")],
            ..Snapshot::default()
        }
    }
}
