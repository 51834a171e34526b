//! Notices when a list or the rule file has been written, renamed into place, or pointed at by a
//! new symlink.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::Daemon;
use crate::config::{Config, RuleFile, Watch};

/// An editor saves in several steps. This much quiet means that it has finished.
const SETTLE: Duration = Duration::from_millis(50);
/// As in the kernel.
const MAX_SYMLINKS: usize = 40;

pub fn follow(daemon: Daemon) -> Result<()> {
    let policy_changed = Arc::new(eventfd(1, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let bell = policy_changed.clone();
    daemon.engine().on_change =
        Box::new(move || _ = rustix::io::write(&bell, &1_u64.to_ne_bytes()));

    let mut watcher = Watcher::new()?;
    let mut due: Option<Instant> = None;
    loop {
        let mut ready = [
            PollFd::new(&watcher.inotify, PollFlags::IN),
            PollFd::new(&policy_changed, PollFlags::IN),
        ];
        let left = due.map(|due| due.saturating_duration_since(Instant::now()));
        let timeout = left.map(Timespec::try_from).transpose()?;
        rustix::io::retry_on_intr(|| poll(&mut ready, timeout.as_ref()))?;

        // A file may have changed between being read and being watched, so a new policy counts too.
        let mut is_stirred =
            watcher.read_events()? | rustix::io::read(&policy_changed, &mut [0; 8]).is_ok();
        let has_settled = !is_stirred && due.take_if(|due| *due <= Instant::now()).is_some();
        if has_settled {
            daemon.unattended(|engine| {
                engine.awaited_file = watcher.being_written.iter().next().cloned();
                if engine.awaited_file.is_some() {
                    return Ok(());
                }
                engine.follow_files(|| {
                    is_stirred |= watcher.read_events().unwrap_or(true);
                    !is_stirred
                });
                Ok(())
            });
        }
        if is_stirred {
            watcher.watch(&watched_files(&daemon));
            due = Some(Instant::now() + SETTLE);
        }
    }
}

fn watched_files(daemon: &Daemon) -> Vec<PathBuf> {
    let policy = daemon.engine().running.policy.clone();
    let (path, config) = (&policy.file.path, &policy.file.config);
    match config.watch {
        Watch::None => Vec::new(),
        Watch::Lists => lists(config),
        Watch::All => {
            // The file on disk may be waiting for a list that it alone names.
            let awaited = RuleFile::read(path, None).map(|file| lists(&file.config));
            [
                lists(config),
                awaited.unwrap_or_default(),
                vec![path.clone()],
            ]
            .concat()
        }
    }
}

fn lists(config: &Config) -> Vec<PathBuf> {
    let sources = (config.rules.iter()).flat_map(|rule| &rule.matches.source_files);
    (config
        .allow_files
        .iter()
        .chain(&config.deny_files)
        .chain(sources))
    .map(|path| path.value.clone())
    .collect()
}

struct Watcher {
    inotify: OwnedFd,
    folders: HashMap<i32, PathBuf>,
    /// Every name on the way to a watched file.
    trail: HashSet<PathBuf>,
    /// Files that a writer has changed and not yet closed.
    being_written: HashSet<PathBuf>,
}

impl Watcher {
    fn new() -> Result<Self> {
        Ok(Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            folders: HashMap::new(),
            trail: HashSet::new(),
            being_written: HashSet::new(),
        })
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
            // A link is whole from the start, but a new, empty file has a writer who will close it.
            let is_new_file = || {
                path.symlink_metadata()
                    .is_ok_and(|file| file.is_file() && file.len() == 0)
            };
            if event.events().contains(ReadFlags::MODIFY)
                || (event.events().contains(ReadFlags::CREATE) && is_new_file())
            {
                self.being_written.insert(path);
            } else {
                self.being_written.remove(&path);
            }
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
