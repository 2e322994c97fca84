//! The addresses that follow from a network's names. Each displays as people write it.

use core::{fmt, net::Ipv4Addr};
use serde::{Deserialize, Serialize};

/// An Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// The locally administered unicast address of a partition on a network. Users' DHCP leases and
    /// firewalls depend on it, so this function (FNV-1a, folded to 40 bits) never changes.
    pub fn of(network: &str, partition: &str) -> Self {
        let bytes = network.bytes().chain([0]).chain(partition.bytes());
        let hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
        let [.., a, b, c, d, e] = (hash ^ hash >> 40).to_be_bytes();
        Self([0x02, a, b, c, d, e])
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(formatter, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

/// An IPv4 address with the length of its prefix: a subnet, or one address in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subnet {
    /// The address.
    pub address: Ipv4Addr,
    /// How many of its bits name the subnet.
    pub prefix: u8,
}

impl Subnet {
    fn host_bits(self) -> u32 {
        u32::MAX.checked_shr(self.prefix.into()).unwrap_or(0)
    }

    /// The subnet that the address is in.
    pub fn base(self) -> Self {
        Self { address: Ipv4Addr::from_bits(self.address.to_bits() & !self.host_bits()), ..self }
    }

    /// How many hosts it has room for, between its own address and its broadcast address.
    pub fn capacity(self) -> usize {
        self.host_bits().saturating_sub(1) as usize
    }

    /// The address of the host at a position, which counts from 0.
    pub fn host(self, position: usize) -> Option<Self> {
        let number = u32::try_from(position).ok().filter(|_| position < self.capacity())? + 1;
        Some(Self { address: Ipv4Addr::from_bits(self.base().address.to_bits() | number), ..self })
    }

    /// Whether an address is in both.
    pub fn overlaps(self, other: Self) -> bool {
        let prefix = self.prefix.min(other.prefix);
        Self { prefix, ..self }.base() == Self { prefix, ..other }.base()
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.address, self.prefix)
    }
}
