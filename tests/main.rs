//! Tests of the real binary, kernel and sockets. They need root: run `cargo xtask test`.

mod interfaces;
mod support;
