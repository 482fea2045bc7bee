//! Sees to it that each of the job's GPUs is read by one process that is allowed to.

use std::collections::BTreeMap;

use crate::gpu_files::GpuFiles;

pub struct Coverage {
    /// Those that the sampler's own source reads.
    own: GpuFiles,
    links: BTreeMap<u64, Link>,
}

#[derive(Default)]
struct Link {
    usable: GpuFiles,
    read: GpuFiles,
}

impl Coverage {
    pub fn new(own: GpuFiles) -> Self {
        Self { own, links: BTreeMap::new() }
    }

    pub fn join(&mut self, link: u64, usable: GpuFiles) {
        self.links.insert(link, Link { usable, ..Link::default() });
    }

    pub fn leave(&mut self, link: u64) {
        self.links.remove(&link);
    }

    /// A link, and the GPUs that it is to read from now on because nobody else does.
    pub fn assign(&mut self) -> Option<(u64, GpuFiles)> {
        let read: GpuFiles =
            self.links.values().flat_map(|link| &link.read).chain(&self.own).copied().collect();
        let (id, link) = self.links.iter_mut().find(|(_, link)| !link.usable.is_subset(&read))?;
        let unread = &link.usable - &read;
        link.read.extend(&unread);
        Some((*id, unread))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_that_tasks_share_has_one_reader_at_a_time() {
        let mut coverage = Coverage::new([0].into());
        for (link, usable) in [(1, [0, 1]), (2, [1, 0])] {
            coverage.join(link, usable.into());
        }
        assert_eq!([coverage.assign(), coverage.assign()], [Some((1, [1].into())), None]);
        coverage.leave(1);
        assert_eq!([coverage.assign(), coverage.assign()], [Some((2, [1].into())), None]);
    }
}
