//! Notices when a list or the rule file has been written, renamed into place, or pointed at by a
//! new symlink.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::Daemon;
use crate::config::Watch;

/// An editor saves in several steps. This much quiet means that it has finished.
const SETTLE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};
/// As in the kernel.
const MAX_SYMLINKS: usize = 40;

pub fn follow(daemon: Daemon) -> Result<()> {
    let policy_changed = Arc::new(eventfd(1, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let bell = policy_changed.clone();
    daemon.engine().on_change =
        Box::new(move || _ = rustix::io::write(&bell, &1_u64.to_ne_bytes()));

    let mut watcher = Watcher::new()?;
    let mut is_pending = false;
    loop {
        let mut ready = [
            PollFd::new(&watcher.inotify, PollFlags::IN),
            PollFd::new(&policy_changed, PollFlags::IN),
        ];
        let is_quiet =
            rustix::io::retry_on_intr(|| poll(&mut ready, is_pending.then_some(&SETTLE)))? == 0;
        // A file may have changed between being read and being watched, so a new policy counts too.
        let is_stirred =
            watcher.read_events()? | rustix::io::read(&policy_changed, &mut [0; 8]).is_ok();
        if is_stirred {
            watcher.watch(&watched_files(&daemon));
            (is_pending, watcher.last_stir) = (true, std::time::Instant::now());
        } else if is_pending && (is_quiet || watcher.has_settled()) {
            is_pending = false;
            if watcher.being_written.is_empty() && !watcher.trail.is_empty() {
                let touched = std::mem::take(&mut watcher.touched);
                daemon.unattended(|engine| {
                    let rule_file_changed = trail(&engine.file().path)
                        .iter()
                        .any(|step| touched.contains(step));
                    engine.follow_files(rule_file_changed);
                    Ok(())
                });
            }
        }
    }
}

fn watched_files(daemon: &Daemon) -> Vec<PathBuf> {
    let engine = daemon.engine();
    let lists = engine
        .running
        .policy
        .lists
        .files
        .iter()
        .map(|file| file.path.clone());
    match engine.file().config.watch {
        Watch::None => Vec::new(),
        Watch::Lists => lists.collect(),
        Watch::All => lists.chain([engine.file().path.clone()]).collect(),
    }
}

struct Watcher {
    inotify: OwnedFd,
    folders: HashMap<i32, PathBuf>,
    /// Every name on the way to a watched file.
    trail: HashSet<PathBuf>,
    /// Files that a writer has changed and not yet closed.
    being_written: HashSet<PathBuf>,
    touched: HashSet<PathBuf>,
    last_stir: std::time::Instant,
}

impl Watcher {
    fn new() -> Result<Self> {
        Ok(Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            folders: HashMap::new(),
            trail: HashSet::new(),
            being_written: HashSet::new(),
            touched: HashSet::new(),
            last_stir: std::time::Instant::now(),
        })
    }

    /// Other files in the same folders may keep the events from ever pausing.
    fn has_settled(&self) -> bool {
        self.last_stir.elapsed().as_nanos() >= SETTLE.tv_nsec as u128
    }

    /// Watches folders and not files, since a rename leaves the old file behind.
    fn watch(&mut self, files: &[PathBuf]) {
        let trails: Vec<_> = files.iter().map(|file| trail(file)).collect();
        let mut wanted: HashMap<&Path, WatchFlags> = HashMap::new();
        for trail in &trails {
            for (step, folder) in trail.iter().filter_map(|step| Some((step, step.parent()?))) {
                let flags = wanted
                    .entry(folder)
                    .or_insert(WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE);
                if Some(step) == trail.last() {
                    *flags |= WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
                }
            }
        }
        // A folder that is missing is noticed from its parent when it comes.
        let add = |(folder, flags): (&Path, _)| {
            Some((
                inotify::add_watch(&self.inotify, folder, flags).ok()?,
                folder.to_owned(),
            ))
        };
        let folders: HashMap<_, _> = wanted.into_iter().filter_map(add).collect();
        for old in self.folders.keys().filter(|old| !folders.contains_key(old)) {
            let _ = inotify::remove_watch(&self.inotify, *old);
        }
        self.folders = folders;
        self.trail = trails.into_iter().flatten().collect();
        self.being_written.retain(|file| self.trail.contains(file));
    }

    /// Returns whether any event bears on a watched file.
    fn read_events(&mut self) -> Result<bool> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut is_stirred = false;
        loop {
            let event = match events.next() {
                Err(Errno::AGAIN) => return Ok(is_stirred),
                event => event?,
            };
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                self.being_written.clear();
                self.touched.clone_from(&self.trail);
                is_stirred = true;
            }
            let name = event
                .file_name()
                .map(|name| OsStr::from_bytes(name.to_bytes()));
            let path = self
                .folders
                .get(&event.wd())
                .zip(name)
                .map(|(folder, name)| folder.join(name));
            let Some(path) = path.filter(|path| self.trail.contains(path)) else {
                continue;
            };
            // A link is whole from the start, but a new file has a writer who will close it.
            let is_new_file = || {
                path.symlink_metadata()
                    .is_ok_and(|file| file.is_file() && file.nlink() == 1)
            };
            if event.events().contains(ReadFlags::MODIFY)
                || (event.events().contains(ReadFlags::CREATE) && is_new_file())
            {
                self.being_written.insert(path.clone());
            } else {
                self.being_written.remove(&path);
            }
            self.touched.insert(path);
            is_stirred = true;
        }
    }
}

/// Each folder entry that the kernel passes on its way to `file`, following symlinks.
fn trail(file: &Path) -> Vec<PathBuf> {
    let (mut steps, mut here, mut links) = (Vec::new(), PathBuf::new(), 0);
    let mut rest = std::path::absolute(file).unwrap_or_default();
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else {
            return steps;
        };
        let mut after = components.as_path().to_owned();
        match component {
            Component::ParentDir => drop(here.pop()),
            Component::Normal(name) => {
                let step = here.join(name);
                match step.read_link() {
                    Ok(target) if links < MAX_SYMLINKS => {
                        (after, links) = (target.join(after), links + 1)
                    }
                    _ => here.push(name),
                }
                steps.push(step);
            }
            Component::RootDir => here = "/".into(),
            Component::CurDir | Component::Prefix(_) => {}
        }
        rest = after;
    }
}
