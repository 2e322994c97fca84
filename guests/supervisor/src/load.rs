//! Copies a guest's images into its RAM through the load window, a block at a time.

use crate::Hypervisor;
use crate::resize::{Holdings, lay_out};
use alloc::string::String;
use cloison_abi::hypercall::Error;
use cloison_abi::{ApicId, BLOCK_SIZE, PartitionId};
use cloison_loader::{Boot, Contents, Layout};
use cloison_plan::PartitionPlan;

/// What one partition runs. It can be loaded any number of times.
pub(crate) struct Guest<'a> {
    pub(crate) description: cloison_plan::Partition,
    pub(crate) boot: Boot<'a>,
    layout: Layout<'a>,
    /// The segment that is being loaded, and how much of it has been.
    progress: (usize, u64),
    /// Its RAM has not been used since it was cleaned.
    pristine: bool,
}

impl<'a> Guest<'a> {
    /// Lays it out for its share of the machine. `machine` has every CPU's APIC id.
    pub(crate) fn new(
        description: &cloison_plan::Partition,
        boot: Boot<'a>,
        share: &PartitionPlan,
        machine: &[ApicId],
    ) -> Result<Self, String> {
        let layout = lay_out(description, boot, share, machine)?;
        Ok(Self {
            description: description.clone(),
            boot,
            layout,
            progress: (0, 0),
            pristine: true,
        })
    }

    /// Begins again with a new layout, if the partition's CPUs or devices have changed.
    pub(crate) fn follow(&mut self, holdings: &mut Holdings) -> Result<(), String> {
        if let Some(layout) = holdings.new_layout(self.boot)? {
            self.pristine &= self.progress == (0, 0);
            (self.layout, self.progress) = (layout, (0, 0));
        }
        Ok(())
    }

    /// Loads a little more, and says whether that was the last.
    pub(crate) fn load_some(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        partition: PartitionId,
    ) -> Result<bool, Error> {
        let (index, done) = self.progress;
        let Some(segment) = self.layout.segments.get(index) else { return Ok(true) };
        if done == segment.size() || self.pristine && matches!(segment.contents, Contents::Zeros(_))
        {
            self.progress = (index + 1, 0);
            return Ok(false);
        }
        let address = segment.address + done;
        let offset = address.0 % BLOCK_SIZE;
        let length = (segment.size() - done).min(BLOCK_SIZE - offset);
        let target =
            &mut hypervisor.window(partition, address)?[narrow(offset)?..][..narrow(length)?];
        match &segment.contents {
            Contents::Bytes(bytes) => {
                target.copy_from_slice(&bytes[narrow(done)?..][..target.len()])
            }
            Contents::Zeros(_) => target.fill(0),
        }
        self.progress = (index, done + length);
        Ok(false)
    }

    /// Starts what has been loaded. The next load begins from the start.
    pub(crate) fn start(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        partition: PartitionId,
    ) -> Result<(), Error> {
        (self.progress, self.pristine) = ((0, 0), false);
        hypervisor.start(partition, self.layout.entry, self.layout.ebx, self.layout.esi)
    }
}

fn narrow(number: u64) -> Result<usize, Error> {
    number.try_into().or(Err(Error::Invalid))
}
