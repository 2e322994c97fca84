//! The back end of a disk: a store, and a virtio-blk device on it for each member.

use super::{Backend, Functions, Means};
use crate::{Annex, Hypervisor, Next};
use alloc::{boxed::Box, format, rc::Rc, string::String};
use cloison_plan::Size;
use cloison_plan::services::{Backing, Disk, Service};
use cloison_virtio::blk::{Blk, Ram, Shape, SharedDrive, Slice, Store};
use cloison_virtio::{Budget, Port, Revival};
use core::time::Duration;

/// What one member gets in a step: 64 KiB of copying, and the piece that passes that.
const TURN: Budget = Budget::new(256);

enum Source {
    Memory(Ram<Annex>),
    Slice(Slice, Rc<SharedDrive>),
}

struct Served {
    name: String,
    read_only: bool,
    source: Source,
}

pub(super) fn open(
    hypervisor: &mut impl Hypervisor,
    disk: &Disk,
    mut means: Means,
) -> Result<Functions, String> {
    let drive = means.driver(|slot| hypervisor.open_disk(slot).map(SharedDrive::new))?;
    let source = match (&disk.backing, means.store, drive) {
        (&Backing::Memory { size, .. }, Some(store), _) => Source::Memory(Ram::new(store, size)),
        (Backing::Slice { device, offset, size }, _, Some(drive)) => {
            Source::Slice(cut(&drive, device, disk, (*offset, *size))?, drive)
        }
        _ => return Err(format!("Disk {} has neither memory nor a device.", disk.name)),
    };
    Ok(Functions::new(Served { name: disk.name.clone(), read_only: disk.read_only, source }))
}

fn cut(
    drive: &SharedDrive,
    device: &str,
    Disk { name, read_only, .. }: &Disk,
    (offset, size): (u64, Option<u64>),
) -> Result<Slice, String> {
    let whole @ Shape { block_size, .. } = drive.shape();
    let size = size.unwrap_or(whole.size.saturating_sub(offset));
    if whole.read_only && !read_only {
        return Err(format!(
            "Disk {name} is on {device}, which cannot be written. Set read_only = true."
        ));
    } else if size == 0 || offset.saturating_add(size) > whole.size {
        return Err(format!(
            "Disk {name} goes beyond the end of {device}, which has {}. Lower its `offset` or `size`.",
            Size(whole.size)
        ));
    }
    drive.slice(offset, size).ok_or_else(|| {
        format!(
            "Disk {name} is on {device}, which has blocks of {}. Make its `offset` and `size` \
             multiples of that.",
            Size(block_size.into())
        )
    })
}

impl Served {
    /// Whether the real disk has done something, for this disk or for another that is on it.
    fn has_news(&self) -> bool {
        matches!(&self.source, Source::Slice(_, drive) if drive.poll())
    }
}

impl Backend for Served {
    type Device = Blk;
    /// Linux's driver never resets a disk that asks for it.
    const REVIVAL: Revival = Revival::Resume;

    fn device(&mut self, _: &Service) -> Blk {
        let store: Box<dyn Store> = match &self.source {
            Source::Memory(ram) => Box::new(ram.share()),
            Source::Slice(slice, _) => Box::new(slice.share()),
        };
        Blk::new(&self.name, store, self.read_only)
    }

    fn poll(&mut self, ports: &mut [Port<Blk>], _: Duration) -> Next {
        // A disk that has had its turn in this step may need another.
        let mut again = self.has_news();
        for Port { function, memory } in ports {
            again |= function.poll(memory, &mut { TURN });
        }
        // Some jobs end at once, and without an interrupt.
        Next::now_if(again | self.has_news())
    }
}
