//! Gives each piece of time to at most one cause, so that none is counted twice.

use super::events::SiteId;

/// What a fix leaves of the pieces of time that its cause has claimed.
#[derive(Clone, Copy, Default)]
pub struct Remedy {
    /// At most this much of the host's time before a call.
    pub gap_ns: f64,
    /// At most this much of a call, which no longer waits.
    pub call_ns: f64,
    pub work: WorkRemedy,
}

#[derive(Clone, Copy, Default)]
pub enum WorkRemedy {
    #[default]
    Gone,
    Scaled(f64),
    /// A copy moves at least this many bytes in a nanosecond.
    AtRate(f64),
}

/// 0 is none, and the others are the bits of a [`Fixes`].
pub type Cause = u8;
/// A set of causes that are taken to be fixed.
pub type Fixes = u64;
/// In a set of fixes: collectives take no time.
pub const ALONE: Fixes = 1;

/// The causes of one call's pieces of time.
#[derive(Clone, Copy, Default)]
pub struct Claims {
    pub gap: Cause,
    pub call: Cause,
    pub work: Cause,
}

pub struct Causes {
    /// For each event.
    pub claims: Vec<Claims>,
    pub remedies: Vec<Remedy>,
}

impl Causes {
    pub fn new(events: usize) -> Self {
        Self { claims: vec![Claims::default(); events], remedies: vec![Remedy::default()] }
    }

    /// Each kind adds a fixed few.
    pub fn add(&mut self, remedy: Remedy) -> Cause {
        assert!(self.remedies.len() < Fixes::BITS as usize);
        self.remedies.push(remedy);
        self.remedies.len() as Cause - 1
    }
}

/// The first claim stands. Gives whether this was it.
pub fn claim(piece: &mut Cause, cause: Cause) -> bool {
    let is_free = *piece == 0;
    if is_free {
        *piece = cause;
    }
    is_free
}

/// What a finding says.
#[derive(Clone, Default)]
pub struct Explanation {
    pub title: String,
    pub site: SiteId,
    /// The first sentence makes sense under another title too.
    pub evidence: Vec<String>,
    pub advice: String,
    /// The event at which it shows well.
    pub example: usize,
}

/// One line's share in a suspect.
pub struct Part {
    pub cause: Cause,
    pub explanation: Explanation,
}

/// What may become a finding. It has several parts, the likeliest first, where each hides the others: removing one
/// of two waits in a step gains nothing.
pub type Suspect = Vec<Part>;

/// Sums the time of calls, and remembers the longest.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub count: u64,
    pub ns: f64,
    pub longest: (f64, usize),
}

impl Tally {
    pub fn add(&mut self, at: usize, ns: f64) {
        if self.count == 0 || ns > self.longest.0 {
            self.longest = (ns, at);
        }
        (self.count, self.ns) = (self.count + 1, self.ns + ns);
    }

    pub fn mean_ns(&self) -> u64 {
        self.ns as u64 / self.count.max(1)
    }
}

/// The most time first.
pub fn ranked<K: Ord>(tallies: impl IntoIterator<Item = (K, Tally)>) -> Vec<(K, Tally)> {
    let mut tallies: Vec<_> = tallies.into_iter().filter(|(_, tally)| tally.count > 0).collect();
    tallies.sort_by(|a, b| b.1.ns.total_cmp(&a.1.ns).then_with(|| a.0.cmp(&b.0)));
    tallies
}
