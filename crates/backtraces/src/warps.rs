//! Joins cuda-gdb's table of threads with the backtraces of single threads.

use foldhash::HashMap;
use gpuwhy_diagnose::coalesce::coalesce;
use gpuwhy_recording::snapshot::{Frame, GpuKernel};

use crate::builder::{Builder, WARP_LANES};
use crate::cuda_tables::{Kernel, Run};
use crate::transcript::{Transcript, Who};

impl Transcript {
    pub(crate) fn add_cuda<'a>(&'a self, builder: &mut Builder<'a>) {
        let focused = self.threads.iter().filter_map(|seen| match seen.who {
            Who::Cuda(focus) if !seen.stack.is_empty() => Some((focus, seen)),
            _ => None,
        });
        let mut focused: HashMap<_, _> = coalesce(focused, |(focus, _)| focus.kernel).into_iter().collect();
        let unlisted = (!self.cuda.kernels.contains_key(&0)).then_some((0, None));
        for (number, listed) in
            self.cuda.kernels.iter().map(|(number, kernel)| (*number, Some(kernel))).chain(unlisted)
        {
            let (focused, runs) =
                (focused.remove(&number).unwrap_or_default(), listed.map_or(&[][..], |kernel| &kernel.runs));
            if focused.is_empty() && runs.is_empty() {
                continue;
            }
            let outermost = focused.iter().find_map(|(_, seen)| seen.stack.last());
            let size = listed.and_then(|kernel| kernel.size).or(outermost.and_then(|kernel| kernel.launch));
            let name =
                outermost.and_then(|kernel| kernel.frame.function.clone()).or_else(|| listed?.name.clone());
            let [grid, block] = size.unwrap_or_default();
            let description = GpuKernel { name, grid, block, ..GpuKernel::default() };
            let kernel = builder.kernel(listed.map_or(0, |kernel| kernel.device), WARP_LANES, description);
            let extent = size.or(listed.map(Kernel::extent)).unwrap_or_default();
            let stacks: HashMap<_, _> = focused
                .iter()
                .filter_map(|(_, seen)| {
                    Some((seen.stack.iter().find_map(|frame| frame.address)?, &seen.stack))
                })
                .collect();
            for run in runs {
                let site = match run.address.and_then(|address| stacks.get(&address)) {
                    Some(stack) => builder.site(stack, false),
                    None => builder.site_of([&run.frame].into_iter(), Vec::new),
                };
                add_run(builder, kernel, run, extent, site);
            }
            for (focus, seen) in focused.iter().filter(|_| runs.is_empty()) {
                let at = [focus.block, focus.thread];
                let run = Run { first: at, last: at, count: 1, address: None, frame: Frame::default() };
                let site = builder.site(&seen.stack, false);
                add_run(builder, kernel, &run, size.filter(|_| listed.is_some()).unwrap_or_default(), site);
            }
        }
    }
}

fn add_run(builder: &mut Builder<'_>, kernel: usize, run: &Run, extent: [[u32; 3]; 2], site: u32) {
    let Some(lanes) = run.lanes(extent) else {
        builder.add_unplaced(kernel, run.count / 32, u32::MAX.into(), site);
        return builder.add_unplaced(
            kernel,
            u64::from(!run.count.is_multiple_of(32)),
            (1 << (run.count % 32)) - 1,
            site,
        );
    };
    for (block, warp, mask) in lanes {
        builder.add_warp(kernel, block, warp, mask, site);
    }
}
