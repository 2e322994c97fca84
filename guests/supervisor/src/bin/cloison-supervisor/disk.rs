//! Drives a real virtio disk for its slices. Its interrupt only wakes the CPU.

use alloc::{boxed::Box, format, string::String, vec::Vec};
use cloison_abi::machine::supervisor::LINK_VECTOR;
use cloison_guest::pci::{Device, Message};
use cloison_guest::virtio::{Ended, Error, Operation, QueuedDisk};
use cloison_guest::{cpu, dma::Buffer};
use cloison_virtio::blk::{Drive, Failed, Job, Lane, PIECE, SECTOR, Shape};

const HAS_A_JOB: &str = "a lane was used while the disk had it";

struct VirtioDrive {
    disk: QueuedDisk<Lane>,
    /// The buffer of each lane that has no job.
    lanes: Vec<Option<Buffer>>,
}

pub fn open(slot: u8) -> Result<Box<dyn Drive>, String> {
    let function = Device::at(slot).ok_or("it does not answer.")?.claim().map_err(Error::from);
    let message = Message::fixed(cpu::current(), LINK_VECTOR);
    let disk =
        function.and_then(|it| QueuedDisk::new(it, message)).map_err(|error| match error {
            Error::Transport(_) | Error::WrongType(_) => {
                "the supervisor drives only virtio disks. Name one, or give this device whole to a \
             partition, in its `devices`."
                    .into()
            }
            error => format!("{error}. It needs MSI-X and a queue of 64."),
        })?;
    let block = disk.block_size();
    if !block.is_power_of_two() || !(SECTOR..=PIECE).contains(&block) {
        return Err(format!("it has blocks of {block} bytes. Use one with {SECTOR} to {PIECE}."));
    }
    Ok(Box::new(VirtioDrive { disk, lanes: Vec::new() }))
}

impl Drive for VirtioDrive {
    fn shape(&self) -> Shape {
        let disk = &self.disk;
        Shape { size: disk.size(), block_size: disk.block_size(), read_only: disk.is_read_only() }
    }

    fn add_lane(&mut self) -> Option<Lane> {
        self.lanes.push(Some(Buffer::new(PIECE as usize).ok()?));
        Some(Lane(self.lanes.len() - 1))
    }

    fn bytes(&mut self, lane: Lane) -> &mut [u8] {
        self.lanes[lane.0].as_mut().expect(HAS_A_JOB)
    }

    fn start(&mut self, lane: Lane, job: Job) -> bool {
        if self.disk.is_full() {
            return false;
        }
        let sector = |offset| offset / u64::from(SECTOR);
        let operation = match job {
            Job::Read { offset, size } => {
                Operation::Read { sector: sector(offset), len: size as _ }
            }
            Job::Write { offset, size } => {
                Operation::Write { sector: sector(offset), len: size as _ }
            }
            Job::Flush => Operation::Flush,
        };
        self.disk.start(lane, operation, self.lanes[lane.0].take().expect(HAS_A_JOB));
        true
    }

    fn finish(&mut self) -> Option<(Lane, Result<(), Failed>)> {
        let Ended { tag: lane, buffer, succeeded, .. } = self.disk.finish()?;
        self.lanes[lane.0] = Some(buffer);
        Some((lane, if succeeded { Ok(()) } else { Err(Failed) }))
    }
}
