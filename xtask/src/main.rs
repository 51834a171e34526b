//! `cargo xtask`: builds, tests and measures ratelimit.

mod process;

use anyhow::Result;
use clap::Parser;

use process::{Run, command};

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Run the tests
    Test,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Test => command("cargo test").run(),
    }
}
