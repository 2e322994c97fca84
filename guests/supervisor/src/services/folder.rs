//! The back end of a folder: a volume in the supervisor's memory, or a relay to the client's host.

mod local;
mod post;
mod relayed;

use super::{Functions, Means};
use crate::Elastic;
use alloc::string::String;
use cloison_plan::services::Folder;
use cloison_virtio::{Budget, Revival};
pub(crate) use post::Post;

/// What one guest gets in one poll: a transfer of 64 KiB, or a dozen small requests.
const BUDGET: Budget = Budget::new(256);
/// What a request costs, beside its descriptors and its bytes.
const REQUEST_COST: u32 = 16;
/// Linux ignores a request for a reset, and would wait for ever. So the queues run on after a crash, and
/// a new session fails each request, one that comes again included, until the guest mounts anew.
const REVIVAL: Revival = Revival::Resume;

pub(super) fn open(
    hypervisor: &impl Elastic,
    folder: &Folder,
    means: Means,
    post: &Post,
) -> Result<Functions, String> {
    Ok(match means.store {
        Some(store) => {
            Functions::new(local::Local::new(folder, store, means.is_recovered, hypervisor.epoch()))
        }
        None => Functions::new(relayed::Relayed::new(hypervisor, folder, post)),
    })
}
