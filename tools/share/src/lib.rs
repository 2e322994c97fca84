//! Serves folders of the host to partitions, and nothing outside them.
//!
//! Each mount has a thread and descriptors of its own, so a guest that waits for a slow disk, or holds
//! all that it may, takes nothing from the others.

#![forbid(unsafe_code)]

mod nodes;
mod store;

use cap_std::{ambient_authority, fs::Dir};
use cloison_fuse::{Errno, Session, Terms, refuse};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::collections::{HashMap, hash_map::Entry};
use std::sync::mpsc::{self, SendError, Sender};
use std::{io, path::Path, thread};
use store::HostStore;

/// The most nodes of one mount, and the most handles. Each takes a descriptor.
const MAX_OPEN: u64 = 4096;
/// If descriptors are few, each mount gets such a part of them as leaves enough for this many.
const FAIR_SHARES: u64 = 16;

/// Takes a reply, which is empty for a request that has none.
type Answer = Box<dyn FnOnce(Vec<u8>) + Send>;

/// The folders, and the guests' mounts of them.
#[derive(Debug, Default)]
pub struct Shares {
    folders: HashMap<String, (Dir, Terms)>,
    mounts: HashMap<u64, Sender<(Vec<u8>, Answer)>>,
}

impl Shares {
    /// Offers the folder that is now at `path`, in transfers of at most `max_pages`. It raises the
    /// process's limit on descriptors as far as it may.
    pub fn add(
        &mut self,
        name: &str,
        path: &Path,
        read_only: bool,
        max_pages: u16,
    ) -> io::Result<()> {
        let root = Dir::open_ambient_dir(path, ambient_authority())?;
        let maximum = getrlimit(Resource::Nofile).maximum;
        // Failing that, the shares are smaller.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let max_open = (descriptors / (2 * FAIR_SHARES + 1)).min(MAX_OPEN);
        let max_open = max_open.try_into().map_err(io::Error::other)?;
        self.folders.insert(name.into(), (root, Terms { read_only, max_pages, max_open }));
        Ok(())
    }

    /// Makes each mount's share of this process's descriptors small enough for so many mounts.
    pub fn divide_among(&mut self, mounts: usize) {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let most = usize::try_from(limit).unwrap_or(usize::MAX) / (2 * mounts + 2);
        self.folders.values_mut().for_each(|(_, terms)| terms.max_open = terms.max_open.min(most));
    }

    /// Whether a folder of this name is on offer.
    pub fn has(&self, name: &str) -> bool {
        self.folders.contains_key(name)
    }

    /// Has a FUSE request carried out after the earlier ones of its mount, and returns at once.
    pub fn serve(
        &mut self,
        (folder, mount): (&str, u64),
        request: Vec<u8>,
        answer: impl FnOnce(Vec<u8>) + Send + 'static,
    ) {
        let job = (request, Box::new(answer) as Answer);
        let jobs = match self.mounts.entry(mount) {
            Entry::Occupied(entry) => Some(entry.into_mut()),
            Entry::Vacant(entry) => (self.folders.get(folder))
                .and_then(|(root, terms)| start(root, *terms).ok())
                .map(|jobs| entry.insert(jobs)),
        };
        let sent = if let Some(jobs) = jobs { jobs.send(job) } else { Err(SendError(job)) };
        if let Err(SendError((request, answer))) = sent {
            let mut reply = Vec::new();
            refuse(&request, Errno::IO, &mut reply);
            answer(reply);
        }
    }

    /// Closes all that a mount holds, once its requests have been carried out.
    pub fn close(&mut self, mount: u64) {
        self.mounts.remove(&mount);
    }

    /// Closes every mount.
    pub fn close_all(&mut self) {
        self.mounts.clear();
    }
}

fn start(root: &Dir, terms: Terms) -> io::Result<Sender<(Vec<u8>, Answer)>> {
    let (mut store, mut session) = (HostStore::new(root.try_clone()?)?, Session::new(terms));
    let (sender, jobs) = mpsc::channel::<(Vec<u8>, Answer)>();
    thread::Builder::new().spawn(move || {
        for (request, answer) in jobs {
            let mut reply = Vec::new();
            session.serve(&mut store, &request, &mut reply);
            answer(reply);
        }
    })?;
    Ok(sender)
}
