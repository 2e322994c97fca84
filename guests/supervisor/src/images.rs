//! The images that partitions and gates are made from: the bundle's, and uploaded ones.
//!
//! An uploaded image is held once, in memory that is plugged into the supervisor, however many use it.

mod upload;

use crate::annex::UPLOADS;
use crate::reserve::Reserve;
use crate::{Annex, Hypervisor, Next};
use alloc::collections::{BTreeMap, btree_map::Entry};
use alloc::{boxed::Box, rc::Rc, vec::Vec};
use cloison_abi::hypercall::{Error, MAX_MAP_SIZE};
use cloison_abi::{BLOCK_SIZE, GuestPhys, PartitionId};
use cloison_bundle::{Bundle, Hasher};
use cloison_plan::{Extent, ImageId};
use cloison_protocol::Digest;
use core::ops::{Deref, Range};
use core::time::Duration;
use serde::{Deserialize, Serialize};

const SETTLE_POLL: Duration = Duration::from_millis(1);

/// Where an image is, for the journal.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Origin {
    Bundle(ImageId),
    Upload { digest: Digest, address: u64, size: u64 },
}

#[derive(Clone)]
enum Bytes<'a> {
    Bundled(&'a [u8]),
    Uploaded(Rc<Annex>),
}

/// The bytes of an image, which stay for as long as this does.
#[derive(Clone)]
pub(crate) struct Image<'a> {
    pub(crate) origin: Origin,
    bytes: Bytes<'a>,
}

impl Deref for Image<'_> {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Bundled(bytes) => bytes,
            Bytes::Uploaded(bytes) => bytes,
        }
    }
}

impl Image<'_> {
    /// Where `part` lies in it, if it is borrowed from there.
    pub(crate) fn locate(&self, part: &[u8]) -> Option<Range<usize>> {
        let start = part.as_ptr().addr().checked_sub(self.as_ptr().addr())?;
        Some(start..start + part.len()).filter(|range| range.end <= self.len())
    }
}

enum Progress {
    Arriving {
        received: u64,
        hasher: Box<Hasher>,
    },
    Whole(Rc<Annex>),
    /// It has been given up.
    Dropped,
}

struct Upload {
    address: GuestPhys,
    size: u64,
    /// What has been plugged in for it so far.
    blocks: Vec<Extent>,
    progress: Progress,
    /// A partition has been started with it, so it goes with its last user.
    has_served: bool,
}

impl Upload {
    fn span(&self) -> Range<GuestPhys> {
        self.address..self.address + self.size.max(1).next_multiple_of(BLOCK_SIZE)
    }

    fn is_in_use(&self) -> bool {
        matches!(&self.progress, Progress::Whole(bytes) if Rc::strong_count(bytes) > 1)
    }
}

pub(crate) struct Images<'a> {
    pub(crate) bundle: &'a Bundle<'a>,
    uploads: BTreeMap<Digest, Upload>,
    /// Until when those that have yet to serve are kept.
    expiry: Duration,
    /// When to look for uploads that nobody needs.
    sweep_at: Option<Duration>,
    /// Unplugged, and still the supervisor's until it has settled.
    leaving: Vec<Extent>,
}

impl<'a> Images<'a> {
    pub(crate) fn new(bundle: &'a Bundle<'a>) -> Self {
        let (uploads, expiry, sweep_at, leaving) = Default::default();
        Self { bundle, uploads, expiry, sweep_at, leaving }
    }

    pub(crate) fn bundled(&self, id: ImageId) -> Option<Image<'a>> {
        Some(Image { origin: Origin::Bundle(id), bytes: Bytes::Bundled(self.bundle.image(id)?) })
    }

    pub(crate) fn find(&self, digest: Digest) -> Option<Image<'a>> {
        if let Some(id) = self.bundle.find(digest) {
            return self.bundled(id);
        }
        let Upload { address, size, progress, .. } = self.uploads.get(&digest)?;
        let Progress::Whole(bytes) = progress else { return None };
        let origin = Origin::Upload { digest, address: address.0, size: *size };
        Some(Image { origin, bytes: Bytes::Uploaded(bytes.clone()) })
    }

    /// Takes note that a creation with this image has succeeded.
    pub(crate) fn mark_served(&mut self, image: &Image) {
        if let Origin::Upload { digest, .. } = image.origin {
            self.uploads.entry(digest).and_modify(|upload| upload.has_served = true);
        }
    }

    /// Takes note that an image may have lost its last user.
    pub(crate) fn stir(&mut self) {
        self.sweep_at = Some(Duration::ZERO);
    }

    /// Whether all that it has given up is back in the reserve.
    pub(crate) fn is_tidy(&self) -> bool {
        self.leaving.is_empty() && self.sweep_at != Some(Duration::ZERO)
    }

    /// Frees the uploads that nobody needs.
    pub(crate) fn sweep(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        reserve: &mut Reserve,
        now: Duration,
    ) -> Next {
        if self.sweep_at.take_if(|due| *due <= now).is_some() {
            let Self { uploads, expiry, sweep_at, leaving, .. } = self;
            uploads.retain(|_, upload| {
                let is_awaited =
                    !upload.has_served && !matches!(upload.progress, Progress::Dropped);
                if upload.is_in_use() {
                    return true;
                } else if is_awaited && now < *expiry {
                    sweep_at.get_or_insert(*expiry);
                    return true;
                }
                upload.progress = Progress::Dropped;
                let stays = unplug(hypervisor, upload.span()).is_err();
                if stays {
                    *sweep_at = Some(now + SETTLE_POLL);
                } else {
                    leaving.append(&mut upload.blocks);
                }
                stays
            });
        }
        let settled = self.settle(hypervisor, reserve).is_ok();
        Next::at(self.sweep_at).min(Next::at((!settled).then_some(now + SETTLE_POLL)))
    }

    fn settle(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        reserve: &mut Reserve,
    ) -> Result<(), Error> {
        if !self.leaving.is_empty() {
            hypervisor.settle(PartitionId::SUPERVISOR)?;
            core::mem::take(&mut self.leaving).into_iter().for_each(|it| reserve.return_memory(it));
        }
        Ok(())
    }

    /// Takes up an image that an earlier supervisor had.
    pub(crate) fn recover(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        origin: Origin,
    ) -> Result<Image<'a>, Error> {
        let (digest, address, size) = match origin {
            Origin::Bundle(id) => return self.bundled(id).ok_or(Error::NotFound),
            Origin::Upload { digest, address, size } => (digest, GuestPhys(address), size),
        };
        if let Entry::Vacant(entry) = self.uploads.entry(digest) {
            let blocks = (0..size.div_ceil(BLOCK_SIZE)).map(|block| {
                let start = hypervisor
                    .find_memory(PartitionId::SUPERVISOR, address + block * BLOCK_SIZE)?;
                Ok(Extent { start, size: BLOCK_SIZE })
            });
            let blocks = blocks.collect::<Result<_, Error>>()?;
            let progress = Progress::Whole(hypervisor.annex(address, size)?.into());
            entry.insert(Upload { address, size, blocks, progress, has_served: true });
        }
        self.find(digest).ok_or(Error::NotFound)
    }

    /// Unplugs all that an earlier supervisor had of uploads that have not been recovered.
    pub(crate) fn drop_the_rest(&self, hypervisor: &mut impl Hypervisor) -> Result<(), Error> {
        self.gaps().into_iter().try_for_each(|gap| unplug(hypervisor, gap))
    }

    /// The addresses that no upload has, in ascending order.
    fn gaps(&self) -> Vec<Range<GuestPhys>> {
        let mut spans: Vec<_> = self.uploads.values().map(Upload::span).collect();
        spans.sort_by_key(|span| span.start);
        let starts = [UPLOADS.start].into_iter().chain(spans.iter().map(|span| span.end));
        let ends = spans.iter().map(|span| span.start).chain([UPLOADS.end]);
        starts.zip(ends).map(|(start, end)| start..end).collect()
    }
}

fn unplug(hypervisor: &mut impl Hypervisor, mut range: Range<GuestPhys>) -> Result<(), Error> {
    while !range.is_empty() {
        let size = MAX_MAP_SIZE.min(range.end.0 - range.start.0);
        hypervisor.unplug_own(range.start, size)?;
        range.start = range.start + size;
    }
    Ok(())
}
