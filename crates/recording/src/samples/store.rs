//! Writes samples and cubins within their share of `--keep`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::{CUBINS_FOLDER, PREFIX, Samples, SourceLines, cubin_file, lines_file};
use crate::store::{SAMPLES_SHARE, on_disk};
use crate::{Folder, json};

/// Of their room, samples get one part in this many, and cubins the rest.
const ROWS_SHARE: u64 = 4;
const DRAFT: &str = "draft-of-samples";

pub struct SampleStore {
    job: PathBuf,
    /// The watcher's folder in it.
    name: String,
    /// For each rank.
    room: u64,
    ranks: HashSet<u32>,
    /// By process, so the oldest first: its file's size, and its samples in each cubin.
    processes: BTreeMap<u64, (u64, HashMap<u64, u64>)>,
    /// The size on disk of each cubin that was ever packed, and whether this watcher keeps it.
    sizes: HashMap<u64, (u64, bool)>,
}

impl SampleStore {
    /// `folder` is a watcher's. Cubins go into the job's, so that a thousand ranks keep one copy.
    pub fn new(folder: &Path, keep: u64) -> Self {
        Self {
            job: folder.parent().unwrap_or(folder).to_owned(),
            name: folder.file_name().unwrap_or_default().to_string_lossy().into(),
            room: keep / SAMPLES_SHARE,
            ranks: HashSet::new(),
            processes: BTreeMap::new(),
            sizes: HashMap::new(),
        }
    }

    fn folder(&self) -> io::Result<Folder> {
        Folder::open(&self.job, &[&self.name])
    }

    /// Saves a process's samples anew, after thinning them if they would not fit. The files of older processes go
    /// if need be.
    pub fn save(&mut self, process: u64, samples: &mut Samples) -> io::Result<()> {
        let (room, folder) = (self.room / ROWS_SHARE, self.folder()?);
        let file = |process: u64| format!("{PREFIX}{process:08}.json.zst");
        let packed = loop {
            let packed = json::packed(samples, 1)?;
            if on_disk(packed.len() as u64) <= room || !samples.thin() {
                break packed;
            }
        };
        let mut weights = HashMap::new();
        for row in &samples.rows {
            let Some(function) = samples.functions.get(row.0 as usize) else { continue };
            *weights.entry(function.cubin).or_default() += row.3;
        }
        self.ranks.insert(samples.rank);
        self.processes.remove(&process);
        let size = on_disk(packed.len() as u64);
        while self.processes.values().map(|(size, _)| size).sum::<u64>() + size
            > room * self.ranks.len() as u64
            && let Some((oldest, _)) = self.processes.pop_first()
        {
            folder.remove(&file(oldest));
        }
        self.processes.insert(process, (size, weights));
        folder.replace(DRAFT, folder.at(&file(process)), &packed)
    }

    /// Keeps the cubins with the most samples. `fetch` is asked for those that are missing, and may not have them.
    pub fn keep_cubins(
        &mut self,
        mut fetch: impl FnMut(u64) -> Option<(Vec<u8>, SourceLines)>,
    ) -> io::Result<()> {
        let mut weights: HashMap<u64, u64> = HashMap::new();
        for (hash, samples) in self.processes.values().flat_map(|(_, weights)| weights) {
            *weights.entry(*hash).or_default() += samples;
        }
        let mut wanted: Vec<u64> = weights.keys().copied().collect();
        wanted.sort_by_key(|hash| (std::cmp::Reverse(weights[hash]), *hash));
        let mut room = (self.room - self.room / ROWS_SHARE) * self.ranks.len() as u64;
        let (mut kept, mut new) = (HashSet::new(), Vec::new());
        for hash in wanted {
            let known = self.sizes.get(&hash).copied();
            if known.is_some_and(|(size, _)| size > room) {
                continue;
            }
            if !known.is_some_and(|(_, is_kept)| is_kept) {
                // Another watcher of the job may have paid for it.
                let Some((cubin, lines)) = (!self.job.join(CUBINS_FOLDER).join(cubin_file(hash)).exists())
                    .then(|| fetch(hash))
                    .flatten()
                else {
                    continue;
                };
                let lines = (!lines.is_empty()).then(|| json::packed(&lines, 3));
                let files = (json::pack(&cubin, 3)?, lines.transpose()?);
                let size = on_disk(files.0.len() as u64)
                    + files.1.as_ref().map_or(0, |lines| on_disk(lines.len() as u64));
                self.sizes.insert(hash, (size, false));
                if size > room {
                    continue;
                }
                new.push((hash, files));
            }
            room -= self.sizes[&hash].0;
            kept.insert(hash);
        }
        self.sizes.retain(|hash, (_, is_kept)| {
            if *is_kept && !kept.contains(hash) {
                *is_kept = false;
                if let Ok(cubins) = Folder::open(&self.job, &[CUBINS_FOLDER]) {
                    [cubin_file(*hash), lines_file(*hash)].iter().for_each(|file| cubins.remove(file));
                }
            }
            weights.contains_key(hash)
        });
        new.into_iter().try_for_each(|(hash, (cubin, lines))| {
            let (folder, cubins) = (self.folder()?, Folder::make(&self.job, &[CUBINS_FOLDER])?);
            lines.map_or(Ok(()), |lines| folder.replace(DRAFT, cubins.at(&lines_file(hash)), &lines))?;
            folder.replace(DRAFT, cubins.at(&cubin_file(hash)), &cubin)?;
            self.sizes.entry(hash).and_modify(|(_, is_kept)| *is_kept = true);
            Ok(())
        })
    }
}

impl Samples {
    /// Halves the detail: the older launches first, and then the rarer rows. Gives whether there was any left.
    pub fn thin(&mut self) -> bool {
        if !self.launches.is_empty() {
            self.launches.drain(..self.launches.len().div_ceil(2));
            return true;
        }
        self.rows.sort_unstable_by_key(|row| std::cmp::Reverse(row.3));
        let rare = self.rows.split_off(self.rows.len() / 2);
        self.thinned += rare.iter().map(|row| row.3).sum::<u64>();
        self.rows.sort_unstable();
        let all = std::mem::take(&mut self.functions);
        for rows in self.rows.chunk_by_mut(|a, b| a.0 == b.0) {
            self.functions.push(all[rows[0].0 as usize].clone());
            rows.iter_mut().for_each(|row| row.0 = self.functions.len() as u32 - 1);
        }
        !rare.is_empty()
    }
}
