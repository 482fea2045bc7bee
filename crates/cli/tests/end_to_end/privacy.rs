//! No secret of the job's reaches anything that gpuwhy writes.
