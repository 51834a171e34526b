//! Everything behind the `ratelimit` command. Data flows one way:
//! [`config`] to `policy` to `kernel` to `observe`, driven by `daemon` and `cli`.

pub mod config;
pub mod kernel;
pub mod lab;
