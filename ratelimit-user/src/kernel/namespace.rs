//! Anonymous namespaces. Having no name, each vanishes with its last user, however that one ends.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::Arc;
use std::{io, panic, thread};

use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};

/// A network namespace. Clones are handles to the same one.
#[derive(Clone)]
pub struct Namespace(Arc<File>);

impl Namespace {
    #[expect(unsafe_code)]
    pub fn new() -> io::Result<Self> {
        on_another_thread(|| {
            // SAFETY: only unsharing the table of file descriptors is unsafe.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
            Ok(Self(Arc::new(File::open("/proc/thread-self/ns/net")?)))
        })
    }

    /// Runs `work` inside. Sockets that it opens stay there, whichever thread uses them later.
    pub fn enter<T: Send, E: Send + From<io::Error>>(
        &self,
        work: impl FnOnce() -> Result<T, E> + Send,
    ) -> Result<T, E> {
        on_another_thread(|| {
            self.move_in()?;
            work()
        })
    }

    /// A command that runs inside. Unlike under `ip netns exec`, it shares our mounts, and so pins.
    #[expect(unsafe_code)]
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let namespace = self.clone();
        let mut command = Command::new(program);
        // SAFETY: the hook is one system call, which neither allocates nor locks.
        unsafe { command.pre_exec(move || namespace.move_in()) };
        command
    }

    /// A path by which other programs can open the namespace, as in `ip link set X netns PATH`.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd())
    }

    fn move_in(&self) -> io::Result<()> {
        Ok(move_into_link_name_space(self.0.as_fd(), None)?)
    }
}

/// A thread's namespace is its own, so the caller's never changes.
fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|why| panic::resume_unwind(why))
}
