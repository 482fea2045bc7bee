//! Writes a large synthetic recording, to time `gpuwhy report` and `gpuwhy export` on.
//!
//!     cargo run --release -p gpuwhy-profile --example synthetic -- DIR KERNELS
//!
//! It is one process with 200 kinds of kernel, a phase around every 10 launches and a step around every 1,000.

use std::error::Error;

use gpuwhy_recording::snapshot::Process;
use gpuwhy_recording::{Call, Manifest, Name, Origin, Span, SpanKind, Store};
use gpuwhy_ring::Op;

const STEP: u64 = 1000;
const LAYER: u64 = 10;
const LAUNCH_NS: u64 = 10_000;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, kernels] = &arguments[..] else { return Err("usage: synthetic DIR KERNELS".into()) };
    let mut store = Store::create(folder.as_ref(), "synthetic", u64::MAX)?;
    let symbol = |n| {
        format!(
            "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_10Functor{n:03}IfEESt5arrayIPcLm3EEEEviT0_T1_"
        )
    };
    let symbols: Vec<Name> = (0..200).map(|n| symbol(n).into()).collect();
    let function = Name::from("cuLaunchKernel");
    let state = Process { rank: Some(0), ..Process::default() };
    let noise = |n: u64| {
        n.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 53
    };
    let phase = |name: String, from: u64, launches: u64| {
        let origin = Origin { tid: 1, ns: from * LAUNCH_NS };
        Span::of_thread(SpanKind::Phase, Some(name.into()), origin, (from + launches) * LAUNCH_NS)
    };

    for step in 0..kernels.parse::<u64>()?.div_ceil(STEP) {
        let (mut calls, mut spans) = (Vec::new(), Vec::new());
        for n in step * STEP..(step + 1) * STEP {
            // The second half of a step is launched by a thread without phases, as autograd's is.
            let origin = Origin { tid: 1 + (n % STEP * 2 / STEP) as u32, ns: n * LAUNCH_NS + noise(n) };
            let kernel = Some(symbols[n as usize % symbols.len()].clone());
            let (start_ns, duration_ns) = (origin.ns + 8000 + noise(!n), 2000 + noise(n << 20));
            let launch = Span::of_thread(SpanKind::Kernel, kernel.clone(), origin, origin.ns);
            spans.push(Span { start_ns, duration_ns, stream: 7, correlation: n as u32, ..launch });
            calls.push(Call {
                start_ns: origin.ns,
                duration_ns: 4000 + noise(n << 30),
                tid: origin.tid,
                op: Op::Launch,
                function: function.clone(),
                result: 0,
                kernel,
                stream: 1,
                a: 0,
                b: 0,
                ..Call::default()
            });
        }
        spans.rotate_left(STEP as usize / 2);
        spans.extend(
            (0..STEP / LAYER)
                .map(|layer| phase(format!("layer {layer}"), step * STEP + layer * LAYER, LAYER)),
        );
        spans.push(phase("step".into(), step * STEP, STEP));
        store.append(0, &calls, &spans, &state)?;
    }
    Ok(store.save_manifest(&Manifest { program: "synthetic".into(), ..Manifest::default() })?)
}
