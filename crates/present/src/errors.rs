//! What the driver's error numbers mean.

/// The number, the name after `CUDA_ERROR_`, and for a fault what the kernel did.
const ERRORS: [(u16, &str, &str); 30] = [
    (1, "INVALID_VALUE", ""),
    (2, "OUT_OF_MEMORY", ""),
    (3, "NOT_INITIALIZED", ""),
    (4, "DEINITIALIZED", ""),
    (46, "DEVICE_UNAVAILABLE", ""),
    (100, "NO_DEVICE", ""),
    (200, "INVALID_IMAGE", ""),
    (201, "INVALID_CONTEXT", ""),
    (209, "NO_BINARY_FOR_GPU", ""),
    (214, "ECC_UNCORRECTABLE", "met an uncorrectable ECC error"),
    (220, "NVLINK_UNCORRECTABLE", "met an uncorrectable NVLink error"),
    (222, "UNSUPPORTED_PTX_VERSION", ""),
    (226, "CONTAINED", "met a contained hardware or peer-memory error"),
    (400, "INVALID_HANDLE", ""),
    (500, "NOT_FOUND", ""),
    (700, "ILLEGAL_ADDRESS", "used an illegal address"),
    (701, "LAUNCH_OUT_OF_RESOURCES", ""),
    (702, "LAUNCH_TIMEOUT", "ran past the display driver's time limit"),
    (710, "ASSERT", "failed an assertion"),
    (714, "HARDWARE_STACK_ERROR", "overflowed or corrupted its stack"),
    (715, "ILLEGAL_INSTRUCTION", "ran an illegal instruction"),
    (716, "MISALIGNED_ADDRESS", "used a misaligned address"),
    (717, "INVALID_ADDRESS_SPACE", "used an address in the wrong address space"),
    (718, "INVALID_PC", "jumped to an invalid address"),
    (719, "LAUNCH_FAILED", "trapped or crashed"),
    (720, "COOPERATIVE_LAUNCH_TOO_LARGE", ""),
    (721, "TENSOR_MEMORY_LEAK", "ended without freeing its tensor memory"),
    (803, "SYSTEM_DRIVER_MISMATCH", ""),
    (900, "STREAM_CAPTURE_UNSUPPORTED", ""),
    (999, "UNKNOWN", ""),
];

fn row(result: u16) -> Option<&'static (u16, &'static str, &'static str)> {
    ERRORS.iter().find(|(number, ..)| *number == result)
}

pub fn name(result: u16) -> String {
    row(result).map_or_else(|| format!("CUDA error {result}"), |(_, name, _)| format!("CUDA_ERROR_{name}"))
}

pub fn deed(fault: u16) -> &'static str {
    row(fault).map(|(.., deed)| *deed).filter(|deed| !deed.is_empty()).unwrap_or("faulted")
}

pub fn advice(fault: u16) -> &'static str {
    match fault {
        214 | 220 | 226 => "Suspect the hardware: check `nvidia-smi -q` and the kernel log for Xid errors.",
        702 => "Shorten the kernel, or use a GPU that drives no display.",
        _ => "Run again with --dump-on-fault to get the kernel, block, warp and line.",
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn exactly_the_faults_have_a_deed() {
        for result in 0..1000 {
            assert_eq!(super::deed(result) != "faulted", gpuwhy_ring::is_fault(result), "{result}");
        }
    }
}
