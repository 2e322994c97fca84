//! Writes a bundle. The same inputs give the same bytes, and what is written can be read.

use crate::digest::{digest, to_hex};
use crate::manifest::{Image, Manifest};
use crate::{Error, Header, MAX_MANIFEST_SIZE, MAX_SIZE};
use alloc::{format, string::ToString, vec, vec::Vec};
use cloison_abi::bundle::{MAGIC, Section, VERSION};
use cloison_abi::{BLOCK_SIZE, GuestPhys, PAGE_SIZE};
use cloison_loader::{Contents, Format, Kernel};
use cloison_plan::{Size, System};
use zerocopy::IntoBytes;

/// The supervisor's RAM with no partition to look after.
const SUPERVISOR_MEMORY: u64 = 32 << 20;
/// What each partition adds to that, for its console's history and its agent's buffers.
const SUPERVISOR_MEMORY_PER_PARTITION: u64 = 512 << 10;

/// Writes bundles around one supervisor.
#[derive(Clone, Debug)]
pub struct Writer {
    /// From its lowest address to its last stored byte. The zeros after that are left to its RAM.
    supervisor: Vec<u8>,
    address: GuestPhys,
    entry: GuestPhys,
    link_port: u16,
}

impl Writer {
    /// Takes the supervisor as a PVH ELF. Its link is COM2 unless [`link`](Self::link) says else.
    pub fn new(supervisor: &[u8]) -> Result<Self, Error> {
        let kernel = Kernel::parse(supervisor).map_err(|e| Error::Supervisor(e.to_string()))?;
        if kernel.format() != Format::Pvh || kernel.end().0 > SUPERVISOR_MEMORY {
            let limit = Size(SUPERVISOR_MEMORY);
            return Err(Error::Supervisor(format!(
                "it must be a PVH ELF that ends below {limit}."
            )));
        }
        let address = kernel.segments()[0].address;
        let mut flat = Vec::new();
        for segment in kernel.segments() {
            if let Contents::Bytes(bytes) = &segment.contents {
                flat.resize(index(segment.address.0 - address.0), 0);
                flat.extend_from_slice(bytes);
            }
        }
        Ok(Self { supervisor: flat, address, entry: kernel.entry(), link_port: 0x2f8 })
    }

    /// Sets the UART that is the supervisor's link where there is no virtio console.
    #[must_use]
    pub fn link(self, port: u16) -> Self {
        Self { link_port: port, ..self }
    }

    /// Writes a bundle. Each [`ImageId`](cloison_plan::ImageId) is a position in `images`.
    pub fn write(&self, system: &System, images: &[impl AsRef<[u8]>]) -> Result<Vec<u8>, Error> {
        let mut parts = Parts::default();
        let supervisor = parts.add(&self.supervisor);
        let places: Vec<_> = images.iter().map(|image| parts.add(image.as_ref())).collect();
        if parts.end() > MAX_SIZE {
            return Err(Error::TooBig(parts.end()));
        }
        let describe = |(Section { offset, size }, image)| Image {
            offset,
            size,
            sha256: Some(to_hex(digest(image))),
        };
        let images =
            places.into_iter().zip(images.iter().map(AsRef::as_ref)).map(describe).collect();

        let manifest = Manifest { system: system.clone(), images };
        manifest.check_references()?;
        let json = serde_json::to_vec(&manifest).map_err(|e| Error::Manifest(e.to_string()))?;
        let manifest = parts.add(&json);
        if manifest.size > MAX_MANIFEST_SIZE {
            return Err(Error::ManifestTooBig(manifest.size));
        }
        let size = parts.end();
        if size > MAX_SIZE {
            return Err(Error::TooBig(size));
        }

        // The planner refuses more partitions than this, with a better message.
        let partitions = system.partitions.len().min(cloison_abi::MAX_CPUS) as u64;
        let memory = SUPERVISOR_MEMORY
            + partitions * SUPERVISOR_MEMORY_PER_PARTITION
            + system.services.heap_needed(&system.partitions);
        let header = Header {
            magic: MAGIC,
            version: VERSION,
            link_port: self.link_port,
            reserved: 0,
            size,
            supervisor,
            supervisor_address: self.address,
            supervisor_entry: self.entry,
            supervisor_memory: memory.next_multiple_of(BLOCK_SIZE),
            manifest,
        };
        let mut bundle = vec![0; index(size)];
        for (offset, bytes) in [(0, header.as_bytes())].into_iter().chain(parts.0) {
            bundle[index(offset)..][..bytes.len()].copy_from_slice(bytes);
        }
        Ok(bundle)
    }
}

/// The distinct parts that follow the header, with their offsets. Nothing is copied until the
/// whole is known to be within the limits.
#[derive(Default)]
struct Parts<'a>(Vec<(u64, &'a [u8])>);

impl<'a> Parts<'a> {
    fn add(&mut self, bytes: &'a [u8]) -> Section {
        let known = self.0.iter().find(|(_, known)| *known == bytes).map(|&(offset, _)| offset);
        let offset = known.unwrap_or_else(|| self.end());
        if known.is_none() {
            self.0.push((offset, bytes));
        }
        Section { offset, size: bytes.len() as u64 }
    }

    /// The first free page.
    fn end(&self) -> u64 {
        let last = self.0.last().map(|(offset, bytes)| offset + bytes.len() as u64);
        last.unwrap_or(size_of::<Header>() as u64).next_multiple_of(PAGE_SIZE)
    }
}

fn index(offset: u64) -> usize {
    offset.try_into().expect("a bundle is smaller than 4 GiB")
}
