//! The kernel boundary: the only code that names aya or uses `unsafe`.

pub mod interface;
pub mod namespace;
