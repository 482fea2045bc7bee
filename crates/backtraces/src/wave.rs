//! The names that rocgdb gives waves and lanes.

use gpuwhy_cubin::dim3;

use crate::leading;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wave {
    /// "agent:queue:dispatch:wave", or an old release's "X.Y".
    pub id: String,
    pub cluster: Option<[u32; 3]>,
    /// Within its cluster, if it has one. Unknown after an attach, unless the job had `HSA_ENABLE_DEBUG=1`.
    pub workgroup: Option<[u32; 3]>,
    /// Within its workgroup.
    pub number: Option<u8>,
    /// Its kernel's, cut to the length of a thread's name.
    pub name: Option<String>,
    /// Set if this was the name of one of its lanes.
    pub lane: Option<(u32, Option<[u32; 3]>)>,
}

impl Wave {
    /// The first wave or lane that the text names, and what follows the name.
    pub fn find(text: &str) -> Option<(Self, &str)> {
        let rest = text.split_once("AMDGPU ")?.1.trim_start();
        let rest = ["Wave", "Lane", "Thread"].iter().find_map(|word| rest.strip_prefix(word))?.trim_start();
        let (id, rest) =
            rest.split_at(rest.bytes().take_while(|byte| b"0123456789:.?".contains(byte)).count());
        let mut wave = Self { id: id.to_owned(), ..Self::default() };
        let (lane, rest) =
            rest.strip_prefix('/').and_then(leading).map_or((None, rest), |(lane, rest)| (Some(lane), rest));
        let mut rest = rest.trim_start();
        if let Some(old) = pattern!(r"^\(GPU, *WG *\(([^)]*)\), *WF *\(?([0-9]+)\)?\)").captures(rest) {
            (wave.workgroup, wave.number) = (dim3::parse(&old[1]), old[2].parse().ok());
            rest = &rest[old[0].len()..];
        } else {
            while let Some((position, after)) = rest.strip_prefix('(').and_then(|rest| rest.split_once(')')) {
                (wave.cluster, wave.workgroup) = (wave.workgroup, dim3::parse(position));
                let Some(after) = after.strip_prefix('/') else {
                    rest = after;
                    break;
                };
                (wave.number, rest) =
                    leading(after).map_or((None, after.trim_start_matches('?')), |(n, rest)| (Some(n), rest));
            }
        }
        let (item, rest) = rest.strip_prefix('[').and_then(|rest| rest.split_once(']')).unwrap_or(("", rest));
        wave.lane = lane.map(|lane| (lane, dim3::parse(item)));
        let (name, rest) = quoted(rest);
        (!id.is_empty()).then_some((Self { name, ..wave }, rest))
    }

    pub fn agent(&self) -> u32 {
        self.id.split_once(':').and_then(|(agent, _)| agent.parse().ok()).unwrap_or(0)
    }

    /// "agent:queue:dispatch", which may hold question marks.
    pub fn dispatch(&self) -> &str {
        self.id.rsplit_once(':').map_or("?", |(dispatch, _)| dispatch)
    }
}

/// A thread's name, if one comes next, and what follows.
pub fn quoted(text: &str) -> (Option<String>, &str) {
    let name = text.trim_start().strip_prefix('"').and_then(|rest| rest.split_once('"'));
    name.map_or((None, text), |(name, rest)| (Some(name.to_owned()), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_four_names_and_a_lanes_are_read() {
        for (text, cluster, workgroup, number) in [
            ("AMDGPU Wave 2:1:1:7 (3,1,0)/2 \"ring\" f ()", None, Some([3, 1, 0]), Some(2)),
            ("AMDGPU Wave 1:1:?:1 (?,?,?)/? f ()", None, None, None),
            ("AMDGPU Wave 1:2:1:3 (4,0,0)/(1,0,0)/0 f ()", Some([4, 0, 0]), Some([1, 0, 0]), Some(0)),
            ("AMDGPU Thread 1.9 (GPU, WG (5,0,0), WF (3)) f ()", None, Some([5, 0, 0]), Some(3)),
            ("AMDGPU Lane 1:2:1:1/5 (1,0,0)[5,0,0] f ()", None, Some([1, 0, 0]), None),
        ] {
            let (wave, rest) = Wave::find(text).unwrap();
            assert_eq!(
                (wave.cluster, wave.workgroup, wave.number, rest.trim()),
                (cluster, workgroup, number, "f ()")
            );
            assert_eq!(wave.lane, text.contains("Lane").then_some((5, Some([5, 0, 0]))));
        }
    }
}
