//! Groups the warps of a GPU and says which group holds up the others.

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct GpuGroup {}
