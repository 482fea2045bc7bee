//! How a watched job ends: by a signal, by `--kill-after`, or by itself.

use std::time::{Duration, Instant};

use gpuwhy_diagnose::diagnose;
use gpuwhy_recording::snapshot::Ending;

use super::Watcher;
use crate::dumps::{dump_waiters, remove_pipe};
use crate::episode::Episode;
use crate::look::Pace;
use crate::warps::{LiveLook, gpu_is_suspect};

const KILL_GRACE: Duration = Duration::from_secs(2);
const KILLED_STATUS: u8 = 124;

impl Watcher {
    /// Clears away the FIFOs of processes that have ended.
    pub(super) fn tend_pipes(&mut self) {
        let recorder = self.observer.recorder.lock();
        let live: Vec<u32> = recorder
            .processes
            .iter()
            .filter(|process| process.ended.is_none())
            .map(|process| process.pid)
            .collect();
        drop(recorder);
        self.piped.iter().filter(|pid| !live.contains(pid)).for_each(|pid| remove_pipe(&self.settings, *pid));
        self.piped = live;
    }

    /// The job is about to get a signal that may end it.
    pub(super) fn save_evidence(&mut self) {
        // The job cannot act on the signal while a debugger holds it.
        self.live_look.iter().for_each(LiveLook::call_off);
        let suspects = self.observer.suspects();
        let is_saved = self.episode.as_ref().is_some_and(|episode| episode.is_stall());
        if !is_saved && self.schedule.take_turn(Instant::now(), &suspects, &[]) {
            self.examine(Pace::HURRIED);
        }
        if let Some(episode) = self.episode.as_mut().filter(|episode| episode.is_stall()) {
            self.reporter.save_incident(episode, None);
            self.observer.recorder.lock().flush();
            self.reporter.archive.catch_up(Duration::from_millis(500));
        }
        self.control.saved();
    }

    pub(super) fn must_kill(&mut self) -> bool {
        let limit = self.settings.kill_after.unwrap_or(Duration::MAX);
        let is_overdue = |episode: &Option<Episode>| {
            episode.as_ref().is_some_and(|e| e.is_stall() && e.since.elapsed() >= limit)
        };
        // A dump cannot be taken under a debugger, which has a deadline of its own.
        if self.live_look.is_some() {
            return false;
        }
        // It may have been paused since the last look.
        if is_overdue(&self.episode) {
            self.examine(Pace::USUAL);
        }
        is_overdue(&self.episode)
    }

    pub(super) fn kill(&mut self) -> Ending {
        self.control.exit_with(KILLED_STATUS);
        if let Some(episode) = &mut self.episode {
            self.reporter.save_incident(episode, None);
            if gpu_is_suspect(&episode.verdict) {
                let had_warps = !episode.verdict.gpu_groups.is_empty();
                episode.show_warps(|snapshot| dump_waiters(snapshot, &self.attached), &self.hints);
                self.reporter.save_incident(episode, None);
                if !had_warps && !episode.verdict.gpu_groups.is_empty() {
                    episode.told.clear();
                }
            }
        }
        self.observer.tree.end(KILL_GRACE);
        Ending::KillAfter
    }

    pub(super) fn finish(mut self, ending: Ending) {
        self.live_look = None;
        self.observer.recorder.lock().flush();
        self.leave_node(ending);
        // A dump on request ruins the context, which the job may see as a fault.
        if ending != Ending::KillAfter {
            self.notice_faults();
        }
        self.tend_pipes();
        let suspects = self.observer.suspects();
        // A process that never used the GPU shows no sign of resuming but a clean exit.
        let is_host_only = |episode: &Episode| {
            episode.causes.iter().all(|cause| !self.observer.recorder.lock().follows(cause.pid))
        };
        let died_stalled = |episode: &Episode| {
            ending == Ending::KillAfter || (ending != Ending::Status(0) && is_host_only(episode))
        };
        if !self.episode.as_ref().is_some_and(died_stalled) {
            self.close_if_over(&suspects);
        }
        let mut last = self.observer.glance();
        last.ending = Some(ending);
        let verdict = diagnose(&last, &self.hints);
        let stall = self.episode.take().filter(Episode::is_stall);
        match stall.or_else(|| {
            Episode::new(last, verdict.clone(), &suspects)
                .filter(|_| !self.faults.any())
                .filter(Episode::is_stall)
        }) {
            Some(stall) => self.reporter.ended_during(stall, ending),
            None if !self.faults.any() => self.reporter.status(&verdict),
            None => {}
        }
        self.reporter.finish(&self.observer.recorder, ending);
    }
}
