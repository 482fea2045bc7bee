//! A hold on the node's sampler. It starts one where there is none, and again when that one dies.

use std::collections::HashMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use gpuwhy_recording::snapshot::Node;

use crate::channel::{Address, Channel};
use crate::source::{Order, Report, Setup, Unfit, process};
use crate::wire::{Join, Presence, Reply, Request, Status, pid_namespace};
use crate::{Settings, lock};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A sampler that lasted this long was not dying at its start.
const SETTLED: Duration = Duration::from_secs(2);
const TIME_TO_REFRESH: Duration = Duration::from_millis(900);
/// From leaving. The launcher gives its watcher five seconds for everything.
const TIME_TO_FINISH: Duration = Duration::from_secs(3);

/// Only leaving and dropping it ever wait, and not for long.
pub struct Link(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    channel: Option<Arc<Channel>>,
    status: Option<Status>,
    presence: Presence,
    orphans: Vec<u32>,
    /// When, and whether a refresh was asked for.
    left: Option<(Instant, bool)>,
    is_fresh: bool,
    is_done: bool,
}

impl Link {
    /// `say` gets the lines for the user.
    pub fn start(settings: Settings, say: impl Fn(&str) + Send + 'static) -> Self {
        let (shared, since_unix_ms) = (Arc::<Shared>::default(), crate::unix_ms());
        let theirs = shared.clone();
        let started = crate::spawn("sampler", move || {
            theirs.hold(&settings, since_unix_ms, &say);
            theirs.change(|state| state.is_done = true);
        });
        lock(&shared.state).is_done |= started.is_err();
        Self(shared)
    }

    /// Reads the node as the sampler last described it.
    pub fn with_node<T>(&self, read: impl FnOnce(&Node) -> T) -> Option<T> {
        lock(&self.0.state).status.as_ref().map(|status| read(&status.node))
    }

    pub fn tell(&self, presence: Presence) {
        let mut state = lock(&self.0.state);
        if state.presence != presence {
            state.channel.iter().for_each(|channel| channel.offer(&Request::Presence(presence.clone())));
            state.presence = presence;
        }
    }

    /// The helpers of a sampler that died. They are about to end, under another parent.
    pub fn take_orphans(&self) -> Vec<u32> {
        std::mem::take(&mut lock(&self.0.state).orphans)
    }

    /// With `refresh`, waits until the sources have been read once more.
    pub fn leave(&self, refresh: bool) {
        self.0.change(|state| {
            if state.left.is_none() {
                state.left = Some((Instant::now(), refresh));
                state.channel.iter().for_each(|channel| channel.offer(&Request::Leave { refresh }));
            }
        });
        if refresh {
            self.0.wait(TIME_TO_REFRESH, |state| state.is_fresh || state.is_done);
        }
    }

    /// If no other link is left, waits until the sampler has finalised its plugins and has ended.
    pub fn finish(&self) {
        self.leave(false);
        let waited = lock(&self.0.state).left.map_or(Duration::ZERO, |(at, _)| at.elapsed());
        self.0.wait(TIME_TO_FINISH.saturating_sub(waited), |state| state.is_done);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.finish();
    }
}

impl Shared {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }

    fn wait(&self, patience: Duration, is_ready: impl Fn(&State) -> bool) {
        drop(self.changed.wait_timeout_while(lock(&self.state), patience, |state| !is_ready(state)));
    }

    fn hold(&self, settings: &Settings, since_unix_ms: u64, say: &dyn Fn(&str)) {
        let (mut pause, mut has_complained) = (FIRST_PAUSE, false);
        let address = match Address::of_job(Path::new(&settings.output)) {
            Ok(address) => address,
            Err(error) => {
                return say(&format!("there is no telemetry, because its folder has no path: {error}"));
            }
        };
        loop {
            let began = Instant::now();
            match reach(&address, settings.alone) {
                Ok((channel, child_ended)) => {
                    if self.converse(Arc::new(channel), settings, since_unix_ms, say) {
                        return;
                    }
                    child_ended.map(|ended| ended.recv_timeout(Duration::from_millis(300)));
                }
                // Another link is just starting one.
                Err(error) if error.kind() == io::ErrorKind::AddrInUse && pause < SETTLED => {}
                Err(_) if has_complained => {}
                Err(error) => {
                    say(&format!("there is no telemetry, because the sampler cannot be started: {error}"));
                    has_complained = true;
                }
            }
            pause = if began.elapsed() > SETTLED { FIRST_PAUSE } else { LONGEST_PAUSE.min(2 * pause) };
            self.wait(pause, |state| state.left.is_some());
            if lock(&self.state).left.is_some() {
                return;
            }
        }
    }

    /// Returns whether the sampler goes on without this link.
    fn converse(
        &self,
        channel: Arc<Channel>,
        settings: &Settings,
        since_unix_ms: u64,
        say: &dyn Fn(&str),
    ) -> bool {
        self.change(|state| {
            channel.offer(&Request::Join(Box::new(Join {
                settings: settings.clone(),
                since_unix_ms,
                before: state.status.clone(),
                pid_namespace: pid_namespace(),
                visible_gpus: std::env::var("CUDA_VISIBLE_DEVICES").ok(),
                gpu_files: crate::gpu_files::of_this_task(&settings.options),
            })));
            channel.offer(&Request::Presence(state.presence.clone()));
            state.left.iter().for_each(|&(_, refresh)| channel.offer(&Request::Leave { refresh }));
            state.channel = Some(channel.clone());
        });
        let mut sources = Sources::default();
        for reply in channel.messages() {
            match reply {
                Reply::Status(status) => lock(&self.state).status = Some(*status),
                Reply::Say(line) => say(&line),
                Reply::Fresh => self.change(|state| state.is_fresh = true),
                Reply::Bye => return true,
                Reply::Start(number, setup) => sources.start(number, *setup, &channel),
                Reply::Order(number, order) => sources.0.get(&number).iter().for_each(|it| it.offer(&order)),
            }
        }
        self.change(|state| {
            state.channel = None;
            state.orphans.extend(state.status.iter_mut().flat_map(|status| status.helpers.drain(..)));
        });
        false
    }
}

/// The sources that this link runs for the sampler, by their numbers.
#[derive(Default)]
struct Sources(HashMap<usize, Arc<Channel>>);

impl Sources {
    fn start(&mut self, number: usize, setup: Setup, sampler: &Arc<Channel>) {
        let (reports, end) = (sampler.clone(), sampler.clone());
        let pass_on = move |report| reports.send(&Request::Report(number, report));
        let ended = move |status: Option<ExitStatus>| {
            end.send(&Request::Ended(number, status.map(ExitStatus::into_raw)))
        };
        match process::spawn(setup, pass_on, ended) {
            Ok((orders, _)) => _ = self.0.insert(number, orders),
            Err(error) => {
                let unfit = Unfit::Failed(format!("it cannot be started: {error}"));
                sampler.send(&Request::Report(number, Report::Unfit(unfit)));
                sampler.send(&Request::Ended(number, None));
            }
        }
    }
}

impl Drop for Sources {
    fn drop(&mut self) {
        self.0.values().for_each(|source| source.offer(&Order::Stop));
    }
}

/// If this process starts the sampler, the receiver tells when it has been reaped.
fn reach(address: &Address, alone: bool) -> io::Result<(Channel, Option<Receiver<()>>)> {
    if let Ok(channel) = address.connect() {
        let is_ours = channel.is_ours();
        return is_ours.then_some((channel, None)).ok_or(io::Error::other("another user holds its address"));
    }
    let listener = address.listen()?;
    // Connected beforehand, so that the sampler ends even if this process dies now.
    let channel = address.connect()?;
    let output = || if alone { Stdio::inherit() } else { Stdio::null() };
    let mut child = crate::ourselves("sampler").stdin(listener).stdout(output()).stderr(output()).spawn()?;
    let (ended, receiver) = mpsc::channel();
    crate::spawn("reaper", move || {
        let _ = child.wait();
        drop(ended);
    })?;
    Ok((channel, Some(receiver)))
}
