//! CUPTI's stall reasons in plain words.

/// CUPTI's name; a few words that follow "warps"; and what usually helps.
#[rustfmt::skip]
const REASONS: [(&str, &str, &str); 20] = [
    ("long_scoreboard", "wait for global memory",
     "The line shown uses a value that was loaded earlier. Have neighbouring threads read neighbouring addresses, \
      reuse data through shared memory, or start more loads before using the first."),
    ("short_scoreboard", "wait for shared memory or special maths",
     "Remove bank conflicts, keep hot values in registers, and use fewer divisions, roots and exponentials."),
    ("barrier", "wait at a barrier",
     "Other warps of the block arrive later. Spread the work before it evenly, or use smaller blocks or fewer barriers."),
    ("math_pipe_throttle", "wait for a busy arithmetic unit",
     "Do less arithmetic, or use a narrower type or the tensor cores. Look for doubles that were meant as floats."),
    ("wait", "wait for the instruction before",
     "Each result is needed at once. Unroll, keep several independent sums, or run more warps."),
    ("not_selected", "are ready, behind other warps",
     "The schedulers are full, so only fewer instructions make it faster."),
    ("selected", "issue an instruction", "This is work and no stall: only fewer instructions make it faster."),
    ("lg_throttle", "queue for global or local memory",
     "Use fewer and wider loads and stores, and look for arrays or spills in local memory."),
    ("mio_throttle", "queue for shared memory or special maths", 
     "Use fewer and wider accesses to shared memory, and fewer divisions, roots, sines and exponentials."),
    ("tex_throttle", "queue for the texture unit",
     "Make fewer and wider texture reads. On some GPUs, arithmetic in doubles queues here too."),
    ("membar", "wait at a memory fence", "Use fewer fences or a narrower scope, and write less just before one."),
    ("branch_resolving", "wait for a branch", "Unroll short loops, and have a warp's lanes take the same way."),
    ("no_instructions", "wait for their next instruction",
     "The kernel is very short, or too large for the instruction cache. Fuse short kernels; unroll large ones less."),
    ("imc_miss", "wait for constant memory",
     "Each launch pays this for its parameters, so fuse short kernels. A warp's lanes should read the same constant."),
    ("dispatch_stall", "wait for the dispatcher", "Operands compete for the register file. It seldom matters by itself."),
    ("drain", "wait for their stores at exit", "Write neighbouring addresses from neighbouring threads, and write earlier."),
    ("sleeping", "sleep", "They are in a back-off or wait on an mbarrier: look at what they wait for."),
    ("warpgroup_arrive", "wait for the rest of their warpgroup", "Keep more matrix operations in flight before waiting for one."),
    ("gmma", "wait for the tensor cores", "This is usual for a matrix product. Larger tiles or a narrower type may help."),
    ("misc", "wait for other hardware", "CUPTI does not say for what."),
];

/// A reason that a later GPU brings is shown by its name.
pub fn explain(reason: &str) -> (String, Option<&'static str>) {
    match REASONS.iter().find(|(name, ..)| *name == reason) {
        Some((_, words, advice)) => (words.to_string(), Some(advice)),
        None => (format!("stall on {reason}"), None),
    }
}
