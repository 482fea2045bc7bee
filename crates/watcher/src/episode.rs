//! A stretch of time in which the job is stalled, paused or idle; and the memory of stalls that resumed.

use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuwhy_diagnose::hints::Hints;
use gpuwhy_present::verdict::{HostGroup, Kind, Role, Verdict};
use gpuwhy_recording::snapshot::{Gap, Snapshot};

use crate::schedule::{Suspect, Symptom};
use crate::warps::Warps;
use crate::work::Work;

pub struct Episode {
    /// It is over when all of these are.
    pub causes: Vec<Suspect>,
    pub since: Instant,
    pub snapshot: Arc<Snapshot>,
    pub verdict: Verdict,
    /// Its number, once it has been saved.
    pub incident: Option<u32>,
    /// What the user has been told of it: each kind, and whether it was called busy.
    pub told: Vec<(Kind, bool)>,
    /// What the debugger read in each process, once it has been tried.
    pub warps: Option<Vec<(u32, Warps)>>,
    pub work: Work,
    /// `--kill-after` ends it as soon as a debugger has read the warps.
    pub is_ending: bool,
}

impl Episode {
    /// `None` if the job is healthy, or what the verdict is about has not lasted or has ended meanwhile.
    pub fn new(snapshot: Snapshot, verdict: Verdict, suspects: &[Suspect]) -> Option<Self> {
        let waiters: HashSet<u32> = waiters(&verdict).flat_map(|group| &group.pids).copied().collect();
        let is_party = |suspect: &Suspect| {
            let mut culprits = verdict.host_groups.iter().filter(|group| group.role == Role::Culprit);
            verdict.kind == Kind::HostWait && culprits.any(|group| group.pids.contains(&suspect.pid))
        };
        let all = |symptom| {
            suspects.iter().filter(|suspect| suspect.symptom == symptom).copied().collect::<Vec<_>>()
        };
        let own =
            |symptom| all(symptom).into_iter().filter(|suspect| waiters.contains(&suspect.pid)).collect();
        let choices = [
            all(Symptom::Wait),
            own(Symptom::GpuSilence),
            if verdict.collectives.is_empty() { Vec::new() } else { all(Symptom::Collective) },
            own(Symptom::HostSilence),
            all(Symptom::GpuSilence).into_iter().filter(is_party).collect(),
            all(Symptom::NoGpu),
            // The one that the verdict is about may be another watcher's.
            if verdict.kind.is_trouble() || snapshot.watchers.len() < 2 {
                Vec::new()
            } else {
                all(Symptom::GpuSilence)
            },
        ];
        let causes = choices
            .into_iter()
            .find(|causes| !causes.is_empty())
            .filter(|_| verdict.kind != Kind::Healthy)?;
        let mut since = causes.iter().map(|cause| cause.since).min()?;
        // These may have begun long before the stall did.
        if let (Symptom::Collective | Symptom::NoGpu, Some(seconds)) =
            (causes[0].symptom, verdict.stall_seconds)
        {
            let began = Duration::try_from_secs_f64(seconds)
                .ok()
                .and_then(|lasted| Instant::now().checked_sub(lasted));
            since = since.max(began.unwrap_or(since));
        }
        let (told, work) = (Vec::new(), Work::new(Instant::now()));
        Some(Self {
            causes,
            since,
            snapshot: snapshot.into(),
            verdict,
            incident: None,
            told,
            warps: None,
            work,
            is_ending: false,
        })
    }

    pub fn why_ended(&self) -> String {
        let idle = crate::millis(self.work.idle_for(Instant::now(), self.since));
        format!(
            "--kill-after ends the job, which has been stuck for {}.",
            gpuwhy_present::words::duration(idle)
        )
    }

    /// Diagnoses anew, after `add` has put warps into the snapshot or said why it could not.
    pub fn show_warps(&mut self, add: impl FnOnce(&mut Snapshot), hints: &Hints) {
        let snapshot = Arc::make_mut(&mut self.snapshot);
        snapshot.gaps.retain(|gap| gap.what != Gap::WARPS);
        add(snapshot);
        self.verdict = gpuwhy_present::verdict_of(&self.snapshot, hints);
    }

    pub fn is_stall(&self) -> bool {
        self.verdict.kind.is_trouble()
    }

    pub fn is_over(&self, suspects: &[Suspect]) -> bool {
        !self.causes.iter().any(|cause| suspects.contains(cause))
    }

    /// A job that was called busy and now is blocked is news. The other way round is not.
    pub fn has_news(&self) -> bool {
        !self.told.iter().any(|(kind, busy)| *kind == self.verdict.kind && (self.verdict.busy || !busy))
    }
}

/// The victims, or in a deadlock that has none, the culprits. A busy culprit's stack differs every time.
fn waiters(verdict: &Verdict) -> impl Iterator<Item = &HostGroup> {
    let with = |role| verdict.host_groups.iter().filter(move |group| group.role == role);
    let is_deadlock = verdict.kind == Kind::Paused || with(Role::Victim).next().is_none();
    with(if is_deadlock { Role::Culprit } else { Role::Victim })
}

/// Knows stalls by their stacks, so that the hourly checkpoint is reported once.
#[derive(Default)]
pub struct Repeats {
    /// The same in every watcher, so that they can share what they know.
    hasher: BuildHasherDefault<DefaultHasher>,
    longest: VecDeque<(u64, Duration)>,
}

impl Repeats {
    const REMEMBERED: usize = 256;

    fn signature(&self, verdict: &Verdict) -> u64 {
        let stack = |group: &HostGroup| {
            let own: Vec<_> = group.own_frames.iter().filter_map(|index| group.frames.get(*index)).collect();
            self.hasher.hash_one((group.call.as_ref().filter(|_| own.is_empty()), own))
        };
        self.hasher.hash_one((verdict.kind, gpuwhy_diagnose::coalesce::distinct(waiters(verdict).map(stack))))
    }

    pub fn remember(&mut self, verdict: &Verdict, lasted: Duration) {
        let signature = self.signature(verdict);
        let before = self
            .longest
            .iter()
            .position(|(known, _)| *known == signature)
            .and_then(|at| self.longest.remove(at));
        self.longest.push_front((signature, before.map_or(lasted, |(_, longest)| longest.max(lasted))));
        self.longest.truncate(Self::REMEMBERED);
    }

    pub fn all(&self) -> Vec<(u64, u64)> {
        self.longest.iter().map(|(signature, lasted)| (*signature, crate::millis(*lasted))).collect()
    }

    /// Takes over what the leading watcher remembers.
    pub fn adopt(&mut self, all: &[(u64, u64)]) {
        if !all.is_empty() {
            let known = all.iter().take(Self::REMEMBERED);
            self.longest = known.map(|(signature, ms)| (*signature, Duration::from_millis(*ms))).collect();
        }
    }

    /// Whether a stall like this has resumed before, and this one has not yet lasted twice as long.
    pub fn excuses(&self, verdict: &Verdict, lasted: Duration) -> bool {
        let signature = self.signature(verdict);
        self.longest.iter().any(|(known, longest)| *known == signature && lasted < 2 * *longest)
    }
}
