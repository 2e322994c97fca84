//! Reads FAT32, with long names in ASCII.

use crate::disk::{Disk, SECTOR};
use crate::{Result, field};

const ENTRY: usize = 32;
const LONG_NAME: u8 = 0x0f;
/// Where an entry of a long name has the low bytes of its characters.
const LONG_NAME_PLACES: [usize; 13] = [1, 3, 5, 7, 9, 14, 16, 18, 20, 22, 24, 28, 30];
const FIRST_CLUSTER: usize = 2;
const LAST_CLUSTER: usize = 0x0fff_ffef;

pub struct Volume {
    disk: Disk,
    /// The first sectors of the table and of the clusters.
    table: u64,
    data: u64,
    cluster_sectors: usize,
    root: usize,
    /// The sector of the table that was read last.
    cached: (u64, [u8; SECTOR]),
}

/// A file or a folder.
#[derive(Clone, Copy)]
pub struct File {
    cluster: usize,
    pub size: usize,
}

impl Volume {
    pub fn open(mut disk: Disk, first: u64) -> Result<Self> {
        let boot = disk.sector(first)?;
        if &boot[82..87] != b"FAT32" || field(&boot, 11, 2) != SECTOR {
            return Err("the system partition is not FAT32");
        }
        let table = first + field(&boot, 14, 2) as u64;
        let data = table + (field(&boot, 16, 1) * field(&boot, 36, 4)) as u64;
        let (cluster_sectors, root) = (field(&boot, 13, 1), field(&boot, 44, 4));
        Ok(Self { disk, table, data, cluster_sectors, root, cached: (0, [0; _]) })
    }

    pub fn root(&self) -> File {
        File { cluster: self.root, size: 0 }
    }

    pub fn find(&mut self, folder: File, path: &str) -> Result<File> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        names.try_fold(folder, |folder, name| self.child(folder, name.as_bytes()))
    }

    pub fn text<'a>(&mut self, folder: File, path: &str, room: &'a mut [u8]) -> Result<&'a str> {
        let file = self.find(folder, path)?;
        self.load(file, room)?;
        str::from_utf8(&room[..file.size]).or(Err("a file is not text"))
    }

    /// Reads a file's sectors. Each run of clusters takes one request.
    pub fn load(&mut self, file: File, room: &mut [u8]) -> Result<()> {
        let mut left =
            room.get_mut(..file.size.next_multiple_of(SECTOR)).ok_or("a file is too big")?;
        let mut cluster = file.cluster;
        while !left.is_empty() {
            let (first, mut count) = (cluster, 0);
            while cluster == first + count {
                (cluster, count) = (self.next(cluster)?, count + 1);
            }
            let (run, rest) =
                left.split_at_mut(left.len().min(count * self.cluster_sectors * SECTOR));
            self.disk.read(self.start_of(first), run)?;
            left = rest;
        }
        Ok(())
    }

    fn start_of(&self, cluster: usize) -> u64 {
        self.data + ((cluster - FIRST_CLUSTER) * self.cluster_sectors) as u64
    }

    fn next(&mut self, cluster: usize) -> Result<usize> {
        let sector = self.table + (cluster * 4 / SECTOR) as u64;
        if self.cached.0 != sector {
            self.cached = (sector, self.disk.sector(sector)?);
        }
        Ok(field(&self.cached.1, cluster * 4 % SECTOR, 4) & 0x0fff_ffff)
    }

    fn child(&mut self, File { mut cluster, .. }: File, name: &[u8]) -> Result<File> {
        let mut long = [0; 32 * LONG_NAME_PLACES.len()];
        while (FIRST_CLUSTER..=LAST_CLUSTER).contains(&cluster) {
            for sector in (self.start_of(cluster)..).take(self.cluster_sectors) {
                for entry in self.disk.sector(sector)?.chunks(ENTRY) {
                    if entry[11] == LONG_NAME {
                        let before = usize::from(entry[0].wrapping_sub(1) % 32);
                        let part = LONG_NAME_PLACES.map(|at| entry[at]);
                        long[before * part.len()..][..part.len()].copy_from_slice(&part);
                    } else if is_called(entry, &long, name) {
                        let cluster = field(entry, 20, 2) << 16 | field(entry, 26, 2);
                        return Ok(File { cluster, size: field(entry, 28, 4) });
                    } else {
                        long.fill(0);
                    }
                }
            }
            cluster = self.next(cluster)?;
        }
        Err("a file is missing")
    }
}

fn is_called(entry: &[u8], long: &[u8], name: &[u8]) -> bool {
    let long = long.split(|&byte| byte == 0).next().unwrap_or_default();
    let mut parts = name.splitn(2, |&byte| byte == b'.');
    let is_next = |it: &[u8]| it.trim_ascii_end().eq_ignore_ascii_case(parts.next().unwrap_or(&[]));
    long.eq_ignore_ascii_case(name) || [&entry[..8], &entry[8..11]].into_iter().all(is_next)
}
