//! A folder of the client's host. The supervisor passes requests and replies on, and reads neither.

use super::BUDGET;
use super::post::{Fate, Post};
use crate::services::Backend;
use crate::{Elastic, Next};
use alloc::{string::String, vec::Vec};
use cloison_fuse::{Errno, Terms, refuse, wire::InHeader};
use cloison_plan::services::{Folder, Service};
use cloison_protocol::{FolderTicket, MAX_FOLDER_PAGES};
use cloison_virtio::fs::{Fs, Lane};
use cloison_virtio::{Port, Revival};
use core::{sync::atomic::Ordering::Relaxed, time::Duration};

const MAX_MESSAGE: usize = Terms::max_message(MAX_FOLDER_PAGES);

pub(super) struct Relayed {
    name: String,
    post: Post,
    /// How often the supervisor has been started again.
    restarts: u64,
}

/// One guest's use of the folder.
pub(super) struct Mount {
    number: u64,
    post: Post,
    /// The header of the request that is under way in each lane.
    awaited: [Option<Vec<u8>>; Lane::ALL.len()],
    /// The client may hold something for it.
    is_open: bool,
    /// Its device has been reset, and it is closed once nothing is under way. So no number of resets
    /// gives the client more to do at once.
    is_closing: bool,
}

impl Mount {
    fn ticket(&self, lane: Lane) -> FolderTicket {
        FolderTicket { mount: self.number, lane: lane as u8 }
    }

    /// The reply to the request that is under way in a lane, if it has come.
    fn collect(&mut self, lane: Lane) -> Option<Vec<u8>> {
        let fate = self.post.collect(self.ticket(lane))?;
        let (header, mut reply) = (self.awaited[lane as usize].take()?, Vec::new());
        match fate {
            Fate::Answered(answer) => reply = answer,
            _ => refuse(&header, Errno::IO, &mut reply),
        }
        Some(reply)
    }

    fn close(&mut self) {
        self.is_closing = false;
        if core::mem::take(&mut self.is_open) {
            self.post.close(self.number);
        }
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        self.close();
    }
}

impl Relayed {
    pub(super) fn new(hypervisor: &impl Elastic, folder: &Folder, post: &Post) -> Self {
        let restarts = hypervisor.switchboard().restarts.load(Relaxed);
        Self { name: folder.name.clone(), post: post.clone(), restarts }
    }
}

impl Backend for Relayed {
    type Device = Fs<Mount>;
    const REVIVAL: Revival = super::REVIVAL;

    fn device(&mut self, _: &Service) -> Fs<Mount> {
        let (number, post) = (self.post.new_mount(self.restarts), self.post.clone());
        let awaited = Default::default();
        Fs::new(&self.name, Mount { number, post, awaited, is_open: false, is_closing: false })
    }

    fn poll(&mut self, ports: &mut [Port<Fs<Mount>>], _: Duration) -> Next {
        for Port { function, memory } in ports {
            function.device.mount.is_closing |= function.device.take_reset();
            for lane in Lane::ALL {
                if let Some(reply) = function.device.mount.collect(lane) {
                    function.answer(memory, lane, &reply);
                }
                let mount = &mut function.device.mount;
                if mount.is_closing && mount.awaited.iter().all(Option::is_none) {
                    mount.close();
                }
            }
            for lane in Lane::ALL {
                let (mount, mut request, mut budget) = (&function.device.mount, Vec::new(), BUDGET);
                if !mount.is_closing
                    && mount.awaited[lane as usize].is_none()
                    && function.take_request(memory, lane, (&mut request, MAX_MESSAGE), &mut budget)
                {
                    let mount = &mut function.device.mount;
                    let header = &request[..request.len().min(size_of::<InHeader>())];
                    (mount.awaited[lane as usize], mount.is_open) = (Some(header.into()), true);
                    self.post.send(mount.ticket(lane), self.name.clone(), request);
                }
            }
        }
        Next::Idle
    }
}
