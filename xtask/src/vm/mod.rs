//! Runs the integration tests on another kernel, under emulation and with no network card.

mod image;
mod kernel;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process::{Run, command};
use crate::setup;
use kernel::Kernel;

/// The oldest supported kernel, whose verifier is the hardest to please.
pub const OLDEST_KERNEL: &str = "6.1";
/// The test modules whose results depend most on the kernel.
pub const KERNEL_TESTS: [&str; 4] = [
    "bytecode::",
    "daemon::connections::connections_through_nat",
    "delay::paths::the_second_stage",
    "traffic::",
];

pub fn test(series: &str, filters: &[String]) -> Result<()> {
    setup::vm()?;
    let kernel = Kernel::fetch(series)?;
    let tests = build("integration")?;
    let image = image::build(&kernel, &tests, filters)?;
    let passed = boot(&kernel, &image)?;
    let passed = passed.with_context(|| format!("the tests failed on Linux {series}"))?;
    ensure!(
        passed > 0,
        "no test's name contains {}",
        filters.join(" or ")
    );
    Ok(())
}

/// A test binary, and the product's binaries, which it calls by their paths on the host.
struct Tests {
    harness: PathBuf,
    binaries: Vec<PathBuf>,
}

fn build(target: &str) -> Result<Tests> {
    // With fewer packages than `cargo xtask test`, features would differ and cause a rebuild.
    let messages = command("cargo test --workspace --no-run --test")
        .args([target, "--message-format=json-render-diagnostics"])
        .read()?;
    let (mut harness, mut binaries) = (None, Vec::new());
    for line in messages.lines() {
        let message: Value = serde_json::from_str(line)?;
        match message["executable"].as_str() {
            Some(path) if message["target"]["name"] == target => harness = Some(path.into()),
            Some(path) => binaries.push(path.into()),
            None => {}
        }
    }
    Ok(Tests {
        harness: harness.context("cargo built no test binary")?,
        binaries,
    })
}

/// Shows the console. Returns how many tests passed, if the run ended and none failed.
fn boot(kernel: &Kernel, image: &Path) -> Result<Option<u32>> {
    let mut qemu = command("timeout --foreground 30m qemu-system-x86_64")
        .args(["-accel", "tcg", "-nic", "none", "-smp", "2", "-m", "3G"])
        // The default model lacks SSE 4.2, without which crc32c-intel refuses to load.
        .args(["-cpu", "Nehalem"])
        .args([
            "-nodefaults",
            "-display",
            "none",
            "-serial",
            "stdio",
            "-no-reboot",
        ])
        .args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off"])
        .arg("-kernel")
        .arg(kernel.image())
        .arg("-initrd")
        .arg(image)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start QEMU")?;
    let mut passed = None;
    for line in BufReader::new(qemu.stdout.take().expect("it is piped")).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        println!("{line}");
        if let Some(counts) = line.strip_prefix("test result: ok. ") {
            passed = counts
                .split(' ')
                .next()
                .and_then(|count| count.parse().ok());
        }
    }
    let status = qemu.wait()?;
    ensure!(
        status.success(),
        "QEMU failed or ran out of time ({status})"
    );
    Ok(passed)
}
