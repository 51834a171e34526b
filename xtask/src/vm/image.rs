//! The guest's whole file system: an initramfs with the tests and all that they call.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Kernel, Tests};
use crate::process::{Run, command, root};

/// The programs that `init` and the tests call. BusyBox supplies the shell and the small tools.
const PROGRAMS: [&str; 6] = [
    "/bin/ip",
    "/bin/ss",
    "/sbin/ethtool",
    "/sbin/insmod",
    "/sbin/tc",
    "/usr/sbin/nft",
];

const MODULES: [&str; 18] = [
    "8021q",
    "bonding",
    "bridge",
    "cls_bpf",
    "nfnetlink_queue",
    "nft_chain_nat",
    "nft_compat",
    "nft_ct",
    "nft_limit",
    "nft_masq",
    "nft_nat",
    "sch_ingress",
    "tcp_diag",
    "tun",
    "veth",
    "virtio_net",
    "wireguard",
    "xt_NFQUEUE",
];

pub fn build(kernel: &Kernel, tests: &Tests, filters: &[String]) -> Result<PathBuf> {
    let stage = kernel.directory.join("stage");
    empty_directory(&stage)?;
    copy(Path::new("/bin/busybox"), &stage)?;
    copy_program(&tests.harness, &stage)?;
    for program in PROGRAMS
        .iter()
        .map(PathBuf::from)
        .chain(tests.binaries.clone())
    {
        copy_program(&program, &stage)?;
    }
    let modules = kernel.module_files(&MODULES)?;
    for module in &modules {
        copy(module, &stage)?;
    }

    // `init` reads these lists, which have one item a line.
    let modules: String = modules
        .iter()
        .map(|path| format!("{}\n", path.display()))
        .collect();
    fs::write(stage.join("modules"), modules)?;
    let test_command = format!("{}\n{}\n", tests.harness.display(), filters.join("\n"));
    fs::write(stage.join("command"), test_command)?;
    fs::copy(root().join("xtask/src/vm/init"), stage.join("init"))?;

    let pack = "find . | cpio --create --format newc --owner 0:0 --quiet > ../initramfs";
    command("sh -ec").arg(pack).current_dir(&stage).run()?;
    Ok(kernel.directory.join("initramfs"))
}

pub fn empty_directory(path: &Path) -> Result<()> {
    if path.exists() {
        fs::remove_dir_all(path)?;
    }
    Ok(fs::create_dir_all(path)?)
}

/// Copies a program and its shared libraries.
fn copy_program(program: &Path, stage: &Path) -> Result<()> {
    let libraries = command("ldd").arg(program).read()?;
    for library in libraries
        .split_whitespace()
        .filter(|word| word.starts_with('/'))
    {
        copy(Path::new(library), stage)?;
    }
    copy(program, stage)
}

/// Gives a file the same path in the guest as on the host.
fn copy(file: &Path, stage: &Path) -> Result<()> {
    let destination = stage.join(file.strip_prefix("/")?);
    fs::create_dir_all(destination.parent().expect("it is inside the stage"))?;
    fs::copy(file, destination).with_context(|| format!("cannot copy {}", file.display()))?;
    Ok(())
}
