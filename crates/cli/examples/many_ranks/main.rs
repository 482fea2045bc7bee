//! Plays all the watchers of a simulated job but one, for `bench/many_ranks.py`: `many_ranks RANKS FOLDER`.
//!
//! It makes their folders, and joins as their watchers, which have answered the first round. Then it prints the
//! culprit's rank.

mod model;

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use gpuwhy_diagnose::hints::Hints;
use gpuwhy_recording::rendezvous::{Files, Membership};
use gpuwhy_recording::{MIN_KEEP, Manifest, Store};
use model::{Model, PER_NODE};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [ranks, folder] = &arguments[..] else { anyhow::bail!("usage: many_ranks RANKS FOLDER") };
    let (model, folder) =
        (Model { ranks: ranks.parse().context("RANKS is not a number")? }, Path::new(folder));
    ensure!(model.ranks >= 512 && model.ranks % 128 == 0, "RANKS must be a multiple of 128, from 512");
    let (hints, now) = (Hints::built_in(), SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64);
    for node in 0..model.ranks / PER_NODE {
        let mut snapshot = model.node(node);
        gpuwhy_diagnose::reduce(&mut snapshot, &hints);
        let id = snapshot.watchers[0].clone();
        Files::join(folder, Some("launch-simulated"), &id)?.answer(1, &snapshot)?;
        Store::create(folder, &id, MIN_KEEP)?.save_manifest(&Manifest {
            host: snapshot.host,
            program: "torchrun".into(),
            started_unix_ms: now,
            updated_unix_ms: now + 3_600_000,
            member: Membership { id, launch: Some("simulated".into()), ..Membership::default() },
            ..Manifest::default()
        })?;
    }
    println!("{}", model.culprit());
    Ok(())
}
