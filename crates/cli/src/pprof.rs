//! `gpuwhy export --format pprof`.

pub fn export(
    _: &std::path::Path,
    _: &gpuwhy_recording::Recording,
    _: &std::path::Path,
) -> anyhow::Result<()> {
    anyhow::bail!("pprof is not built yet")
}
