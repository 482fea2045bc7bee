//! Makes the snapshot of a synthetic job, which has stalled for 12 s.

use gpuwhy_diagnose::hints::Hints;
use gpuwhy_present::render::{Detail, render};
use gpuwhy_present::verdict::{Kind, Verdict};
use gpuwhy_present::verdict_of;
use gpuwhy_recording::snapshot::*;
use serde_json::json;

pub const WORLD: u64 = 0xaaaaaa << 40;
const STALLED_MS: u64 = 12_000;

pub struct Job(pub Snapshot);

fn frame(function: &str, file: &str, line: u32) -> Frame {
    Frame { function: Some(function.into()), file: Some(file.into()), line: Some(line), ..Frame::default() }
}

impl Job {
    /// Two ranks on each node, with the same pids on all.
    pub fn new(size: u32) -> Self {
        let process = |rank: u32| {
            let pid = 100 + rank % 2;
            let threads = vec![Thread {
                tid: pid,
                python: vec![frame("step", "/src/train.py", 40)],
                ..Thread::default()
            }];
            Process {
                rank: Some(rank),
                silent_ms: STALLED_MS,
                node: Some(format!("node{}", rank / 2)),
                host: HostProcess { pid, parent: 1, age_ms: 60_000, threads, ..HostProcess::default() },
                activity: Some(Activity::default()),
                ..Process::default()
            }
        };
        let processes = (0..size).map(process).collect();
        let mut job =
            Self(Snapshot { stall_ms: 10_000, world_size: Some(size), processes, ..Snapshot::default() });
        job.group(WORLD, &(0..size).collect::<Vec<_>>());
        job
    }

    pub fn process(&mut self, rank: u32) -> &mut Process {
        &mut self.0.processes[rank as usize]
    }

    pub fn activity(&mut self, rank: u32) -> &mut Activity {
        self.process(rank).activity.as_mut().unwrap()
    }

    pub fn group(&mut self, id: u64, ranks: &[u32]) -> &mut Self {
        for (own, rank) in (0..).zip(ranks) {
            let (size, collectives, finished) = (Some(ranks.len() as u32), 6, 6);
            let communicator =
                Communicator { id, size, rank: own, collectives, finished, ..Communicator::default() };
            self.activity(*rank).communicators.push(communicator);
        }
        self
    }

    /// `call` is like "all_reduce 1024 float32", and then the root or the peer.
    pub fn enqueue(&mut self, ranks: &[u32], id: u64, call: &str, line: u32) -> &mut Self {
        let words: Vec<&str> = call.split(' ').collect();
        for rank in ranks {
            let all = &mut self.activity(*rank).communicators;
            let batch = all.iter().map(|one| one.recent.len() as u64).sum::<u64>() + 1;
            let communicator = all.iter_mut().find(|one| one.id == id).unwrap();
            let peer = words.get(3).map(|peer| peer.parse().unwrap());
            let order = match (words[0], peer) {
                (operation @ ("send" | "recv"), Some(rank)) => {
                    if !communicator.peers.iter().any(|known| known.rank == rank) {
                        communicator.peers.push(Peer { rank, ..Peer::default() });
                    }
                    let counts = communicator.peers.iter_mut().find(|known| known.rank == rank).unwrap();
                    if operation == "send" { &mut counts.sends } else { &mut counts.receives }
                }
                _ => &mut communicator.collectives,
            };
            *order += 1;
            let (order, site) = (*order, Some(Site::new([frame("step", "/src/train.py", line)])));
            let (operation, count, datatype) = (words[0].into(), words[1].parse().unwrap(), words[2].into());
            let age_ms = STALLED_MS;
            let collective = Collective {
                order,
                batch,
                operation,
                count,
                datatype,
                peer,
                site,
                age_ms,
                ..Collective::default()
            };
            communicator.recent.push(collective);
        }
        self
    }

    pub fn wait(&mut self, ranks: &[u32], call: &str, kind: &str, kernel: Option<&str>) -> &mut Self {
        for rank in ranks {
            let work: Vec<_> = kernel
                .iter()
                .map(|name| json!({"kind": "kernel", "kernel": name, "stream": 1, "count": 1}))
                .collect();
            let wait = json!({
                "tid": self.process(*rank).host.pid, "call": call, "kind": kind, "lasted_ms": STALLED_MS, "polls": 0,
                "behind": {"work": work, "length": 1},
            });
            self.activity(*rank).waits.push(serde_json::from_value(wait).unwrap());
            self.sit(&[*rank], "step", "/src/train.py", 57);
        }
        self
    }

    pub fn synchronize(&mut self, ranks: &[u32]) -> &mut Self {
        self.wait(ranks, "cuStreamSynchronize", "gpu", Some("ncclDevKernel_Generic"))
    }

    /// A library's frame goes on top of the stack, and one of the job's own replaces it.
    pub fn sit(&mut self, ranks: &[u32], function: &str, file: &str, line: u32) -> &mut Self {
        for rank in ranks {
            let stack = &mut self.process(*rank).host.threads[0].python;
            stack.retain(|_| !file.starts_with("/src"));
            stack.insert(0, frame(function, file, line));
        }
        self
    }

    pub fn work(&mut self, rank: u32) -> &mut Self {
        self.process(rank).host.threads[0].cpu = 1.0;
        self.sit(&[rank], "tokenize", "/src/data.py", 9)
    }

    pub fn end(&mut self, rank: u32, how: Ending, ago_ms: u64) -> &mut Self {
        let process = self.process(rank);
        (process.host.state, process.host.threads) = (RunState::Ended, Vec::new());
        process.exit = Some(Exit { how: Some(how), ago_ms });
        self
    }

    pub fn hide(&mut self, rank: u32) -> &mut Self {
        self.0.processes.retain(|process| process.rank != Some(rank));
        self
    }

    /// The verdict is the same from the brief snapshot that a large job would send.
    #[track_caller]
    pub fn gives(&self, kind: Kind, culprits: &[u32], parts: &[&str]) -> Verdict {
        self.gives_with("", kind, culprits, parts)
    }

    #[track_caller]
    pub fn gives_with(&self, own_hints: &str, kind: Kind, culprits: &[u32], parts: &[&str]) -> Verdict {
        let (mut hints, mut brief) = (Hints::built_in(), self.0.clone());
        hints.extend(own_hints).unwrap();
        let verdict = verdict_of(&self.0, &hints);
        let lines = render(&verdict, Detail::OneScreen);
        let screen = lines.join("\n");
        println!("{screen}\n");
        assert_eq!((verdict.kind, &verdict.culprits[..]), (kind, culprits));
        assert!(lines.len() <= 30 && lines.iter().all(|line| line.chars().count() <= 100));
        let text = screen.split_whitespace().collect::<Vec<_>>().join(" ");
        parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is missing"));
        gpuwhy_diagnose::reduce(&mut brief, &hints);
        assert_eq!(verdict_of(&brief, &hints).summary, verdict.summary);
        verdict
    }
}
