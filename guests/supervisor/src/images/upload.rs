//! Takes in the pieces of an image. Each piece costs its own hashing and at most one block's zeroing.

use super::{Images, Progress, Upload};
use crate::outbox::{failure, refused};
use crate::reserve::Reserve;
use crate::{Hypervisor, annex};
use alloc::{boxed::Box, format, vec::Vec};
use cloison_abi::{BLOCK_SIZE, hypercall};
use cloison_plan::Size;
use cloison_protocol::{Digest, Error, ErrorKind, MAX_UPLOAD, MAX_UPLOAD_CHUNK};
use core::{mem, time::Duration};

/// How long an image that has yet to serve is kept after the last piece of any.
const PATIENCE: Duration = Duration::from_secs(60);
/// More than the partitions and gates of the largest machine can use.
const MAX_UPLOADS: usize = 1024;

impl Images<'_> {
    /// Answers `Upload`.
    pub(crate) fn receive(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        reserve: &mut Reserve,
        (digest, size): (Digest, u64),
        (offset, data): (u64, &[u8]),
    ) -> Result<(), Error> {
        let end = offset.saturating_add(data.len() as u64);
        if size > MAX_UPLOAD || end > size || data.len() > MAX_UPLOAD_CHUNK {
            let (most, piece) = (Size(MAX_UPLOAD), Size(MAX_UPLOAD_CHUNK as u64));
            let message = format!(
                "An uploaded image has at most {most}, in pieces of at most {piece} that lie \
                 within it. Put a larger one in the config that the machine boots."
            );
            return Err(failure(ErrorKind::Invalid, message));
        } else if self.bundle.find(digest).is_some() {
            return Ok(());
        }
        self.expiry = hypervisor.now() + PATIENCE;
        self.sweep_at.get_or_insert(self.expiry);
        self.settle(hypervisor, reserve).map_err(|_| busy())?;
        if offset == 0 && !self.uploads.contains_key(&digest) {
            self.begin(reserve, digest, size)?;
        }
        let upload = self.uploads.get_mut(&digest).ok_or_else(|| gap(0, offset))?;
        let result = match upload.progress {
            Progress::Dropped => Err(busy()),
            Progress::Whole(_) => return Ok(()),
            _ if upload.size != size => Err(damaged()),
            Progress::Arriving { received, .. } if offset > received => {
                return Err(gap(received, offset));
            }
            Progress::Arriving { received, .. } => {
                let known = usize::try_from(received - offset).unwrap_or(usize::MAX);
                upload.append(hypervisor, reserve, digest, data.get(known..).unwrap_or_default())
            }
        };
        if result.is_err() {
            upload.progress = Progress::Dropped;
            self.stir();
        }
        result
    }

    fn begin(&mut self, reserve: &Reserve, digest: Digest, size: u64) -> Result<(), Error> {
        let needed = size.next_multiple_of(BLOCK_SIZE);
        if needed > reserve.available() {
            return Err(shortage(needed, reserve));
        }
        let mut gaps = self.gaps().into_iter().filter(|_| self.uploads.len() < MAX_UPLOADS);
        let Some(room) = gaps.find(|gap| gap.end.0 - gap.start.0 >= needed.max(BLOCK_SIZE)) else {
            let message = "The supervisor has no room for another uploaded image. Destroy a \
                           partition that uses one, or wait a minute for unused ones to go.";
            return Err(failure(ErrorKind::Shortage, message));
        };
        let (address, blocks) = (room.start, Vec::new());
        let progress = Progress::Arriving { received: 0, hasher: Box::default() };
        self.uploads.insert(digest, Upload { address, size, blocks, progress, has_served: false });
        Ok(())
    }
}

impl Upload {
    fn append(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        reserve: &mut Reserve,
        digest: Digest,
        data: &[u8],
    ) -> Result<(), Error> {
        let Progress::Arriving { received, hasher } = &mut self.progress else { return Ok(()) };
        let (length, plugged) = (data.len() as u64, self.blocks.len() as u64 * BLOCK_SIZE);
        if *received + length > plugged {
            let block = annex::extend(hypervisor, reserve, self.address + plugged);
            self.blocks.push(block.map_err(|error| match error {
                hypercall::Error::Exhausted => shortage(self.size - plugged, reserve),
                _ => refused(error),
            })?);
        }
        hypervisor.annex(self.address + *received, length).map_err(refused)?.copy_from_slice(data);
        hasher.update(data);
        *received += length;
        if *received == self.size {
            if mem::take(&mut **hasher).finish() != digest {
                return Err(damaged());
            }
            let bytes = hypervisor.annex(self.address, self.size).map_err(refused)?;
            self.progress = Progress::Whole(bytes.into());
        }
        Ok(())
    }
}

fn shortage(needed: u64, reserve: &Reserve) -> Error {
    let (needed, free) = (Size(needed.next_multiple_of(BLOCK_SIZE)), Size(reserve.available()));
    let message = format!(
        "Uploading the image takes {needed} of memory, and the machine has {free} free. Shrink or \
         destroy a partition, or start the machine with more memory."
    );
    failure(ErrorKind::Shortage, message)
}

fn gap(received: u64, offset: u64) -> Error {
    let message = format!(
        "A piece of an image starts at byte {offset}, and the supervisor has {received} bytes of \
         it. Send it again from there."
    );
    failure(ErrorKind::Invalid, message)
}

fn damaged() -> Error {
    failure(ErrorKind::Invalid, "An uploaded image does not match its digest. Send it again.")
}

fn busy() -> Error {
    failure(ErrorKind::Busy, "An earlier upload is still being freed. Send the image again.")
}
