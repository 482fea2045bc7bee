//! Takes the passive looks in a short-lived process, which can hang on a stuck job, or crash, without harm.

use std::io::{self, BufReader, BufWriter, Seek};
use std::time::Duration;

use gpuwhy_inspect::{Look, Target};
use gpuwhy_recording::snapshot::Gap;

use crate::child::{in_memory, ourselves, wait_or_kill};

/// The time between the two looks, and how long both may take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pace {
    interval: Duration,
    patience: Duration,
}

impl Pace {
    pub const USUAL: Self = Self { interval: Duration::from_millis(400), patience: Duration::from_secs(10) };
    /// For a job that is about to be ended.
    pub const HURRIED: Self =
        Self { interval: Duration::from_millis(50), patience: Duration::from_millis(600) };
}

pub fn look(targets: &[Target], pace: Pace) -> Look {
    ask(targets, pace).unwrap_or_else(|why| Look {
        processes: Vec::new(),
        gaps: vec![Gap::new("threads and stacks", why.to_string())],
    })
}

fn ask(targets: &[Target], pace: Pace) -> io::Result<Look> {
    let mut answer = in_memory(&[])?;
    let question = in_memory(&serde_json::to_vec(&(targets, pace.interval))?)?;
    let helper = ourselves("look").stdin(question).stdout(answer.try_clone()?).spawn()?;
    match wait_or_kill(helper, pace.patience)? {
        Some(status) if status.success() => {
            answer.rewind()?;
            Ok(serde_json::from_reader(BufReader::new(answer))?)
        }
        Some(status) => Err(io::Error::other(format!("the process that reads them failed ({status})"))),
        None => Err(io::Error::other(format!("reading them took more than {:?}", pace.patience))),
    }
}

/// The other end: the hidden command `gpuwhy look`.
pub fn serve_look() -> io::Result<()> {
    let (targets, interval): (Vec<Target>, Duration) = serde_json::from_reader(io::stdin().lock())?;
    Ok(serde_json::to_writer(BufWriter::new(io::stdout().lock()), &gpuwhy_inspect::look(&targets, interval))?)
}
