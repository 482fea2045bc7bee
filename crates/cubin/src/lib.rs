//! Readers for cubins, line tables, wait instructions and GPU core dumps.
