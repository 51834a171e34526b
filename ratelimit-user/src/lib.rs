//! Everything behind the `ratelimit` command. Data flows one way:
//! [`config`] to [`policy`] to [`kernel`] to [`observe`], driven by [`daemon`] and [`cli`].

pub mod api;
pub mod bans;
pub mod cli;
pub mod cluster;
pub mod config;
pub mod daemon;
pub mod host;
pub mod instance;
pub mod kernel;
pub mod lab;
pub mod observe;
pub mod policy;
pub mod replay;
