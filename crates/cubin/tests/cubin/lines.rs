//! Inline chains against `nvdisasm -gi`.

use gpuwhy_cubin::{NoState, RawLanes};
use gpuwhy_recording::snapshot::{Frame, GpuWait};

use crate::toolkit::{ARCHITECTURES, Compiled, compile, warp_at};

/// A return address is symbolised as it is, whereas a lane's own address moves to its wait.
fn frames_at(cubin: &Compiled, pc: u64) -> Vec<Frame> {
    let lanes = RawLanes { returns: vec![pc + 16], ..warp_at(0, 0) };
    cubin.see_first(&[lanes], &mut NoState).frames.split_off(1)
}

/// Returns the deepest chain.
fn compare(cubin: &Compiled) -> usize {
    let instructions = || cubin.functions.iter().flat_map(|function| &function.instructions);
    for instruction in instructions() {
        let frames = frames_at(cubin, instruction.pc);
        let chain: Vec<_> = frames.iter().filter_map(|frame| frame.file.clone().zip(frame.line)).collect();
        assert_eq!(chain, instruction.chain, "sm_{} {:#x}", cubin.architecture, instruction.pc);
    }
    instructions().map(|instruction| instruction.chain.len()).max().unwrap()
}

fn names(frames: &[Frame]) -> Vec<&str> {
    frames.iter().map(|frame| frame.function.as_deref().unwrap()).collect()
}

#[test]
fn every_instruction_has_the_chain_that_nvdisasm_gives() {
    needs_toolkit!();
    for architecture in ARCHITECTURES {
        let cubin = compile(architecture, &["-lineinfo", "lines.cu"]);
        assert_eq!(compare(&cubin), 4);

        let kernel = cubin.function("_Z8exchangeILi1EEvPViPf");
        let spinning = cubin.see(kernel.first("NANOSLEEP").pc).frames;
        assert_eq!(names(&spinning), ["pipeline::wait_until<int, 20>", "pipeline::fetch", "exchange<1>"]);
        assert_eq!(spinning[0].source.as_deref(), Some("while (peek(flag) < value) {"));

        let one_line = frames_at(&cubin, cubin.function("_Z8one_linePVi").all("LDG").last().unwrap().pc);
        assert_eq!(names(&one_line), ["pipeline::peek<int>", "one_line"], "sm_{architecture}");

        let blocked = cubin.see(kernel.first("BAR.SYNC").pc + 16).frames;
        assert_eq!(blocked[0].source.as_deref(), Some("__syncthreads();"), "sm_{architecture}");
        assert_eq!(names(&frames_at(&cubin, kernel.first("ATOM").pc)), ["atomicAdd", "pipeline::called"]);
    }
}

#[test]
fn an_mbarrier_loop_that_was_moved_out_of_line_keeps_its_own_line() {
    needs_toolkit!();
    for architecture in [90, 100, 120] {
        let cubin = compile(architecture, &["-lineinfo", "pipeline.cu"]);
        let tests: Vec<_> = cubin.function("pipeline").all("SYNCS.PHASECHK").collect();
        assert!(tests.len() > 2);
        for test in tests {
            let frames = cubin.see(test.pc).frames;
            let stage = if test.text.contains("+0x8]") { "empty" } else { "full" };
            let call = frames.last().unwrap().source.as_deref();
            assert_eq!(call, Some(&*format!("wait({stage}, round & 1);")), "sm_{architecture} {}", test.text);
        }
        assert_eq!(cubin.see(cubin.function("pipeline").first("STG").pc).wait, GpuWait::Running);
    }
}

#[test]
fn a_linked_cubin_keeps_the_names_of_each_file_apart() {
    needs_toolkit!();
    for architecture in [80, 90, 120] {
        let cubin = compile(architecture, &["-lineinfo", "-rdc=true", "-dlink", "lines.cu", "linked.cu"]);
        compare(&cubin);
        let second = frames_at(&cubin, cubin.function("_Z6secondPi").first("LDG").pc);
        assert_eq!(names(&second), ["second_inner", "second_outer", "second"]);
        let first = frames_at(&cubin, cubin.function("_Z8exchangeILi1EEvPViPf").first("LDG").pc);
        assert_eq!(names(&first)[0], "pipeline::peek<int>");
    }
}

#[test]
fn a_debug_build_has_its_lines() {
    needs_toolkit!();
    compare(&compile(90, &["-G", "lines.cu"]));
}
