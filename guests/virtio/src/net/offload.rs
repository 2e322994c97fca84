//! Checksums and TCP segmentation, for a receiver that cannot leave them undone.
//!
//! This works on private copies, so it costs a second copy of the frame.

use super::frame::{Body, Ethernet, Frame, Header};
use crate::Fault;
use alloc::{vec, vec::Vec};
use zerocopy::IntoBytes;

/// The most bytes up to the end of a TCP header. Only IPv6 extensions could make more.
const MAX_HEADERS: usize = 256;

mod ether_type {
    pub const IPV4: u16 = 0x0800;
    pub const IPV6: u16 = 0x86dd;
    pub const VLAN: u16 = 0x8100;
    pub const SERVICE_VLAN: u16 = 0x88a8;
}

/// Offsets in the headers, and their least sizes.
mod ipv4 {
    pub const LENGTH: usize = 2;
    pub const ID: usize = 4;
    pub const CHECKSUM: usize = 10;
    pub const ADDRESSES: usize = 12;
    pub const SIZE: usize = 20;
}

mod ipv6 {
    pub const LENGTH: usize = 4;
    pub const ADDRESSES: usize = 8;
    pub const SIZE: usize = 40;
}

mod tcp {
    pub const SEQUENCE: usize = 4;
    pub const DATA_OFFSET: usize = 12;
    pub const FLAGS: usize = 13;
    pub const CHECKSUM: usize = 16;
    pub const SIZE: usize = 20;

    pub const PROTOCOL: u64 = 6;
    pub const FIN: u8 = 0x01;
    pub const PSH: u8 = 0x08;
    pub const CWR: u8 = 0x80;
}

/// Puts the whole frame in `bytes`, which has its size, and finishes its checksum if it needs one.
pub(super) fn flatten(frame: &Frame, mut body: Body, bytes: &mut [u8]) -> Result<(), Fault> {
    let (ethernet, rest) = bytes.split_at_mut(Ethernet::SIZE as usize);
    ethernet.copy_from_slice(frame.ethernet.as_bytes());
    body.read(rest)?;
    if frame.header.needs_checksum() {
        // The field already holds the sum of the pseudo-header. To UDP, a zero would mean none.
        let covered = &mut bytes[frame.header.checksum_start.into()..];
        let value = Some(checksum(sum(covered))).filter(|&value| value != 0).unwrap_or(!0);
        put(covered, frame.header.checksum_offset.into(), value);
    }
    Ok(())
}

/// Cuts a frame into TCP segments, one at a time.
pub(super) struct Segmenter {
    /// Everything before the payload.
    headers: Vec<u8>,
    ip: usize,
    tcp: usize,
    is_v4: bool,
    segment_size: u32,
    payload: u32,
    /// The payload that has been sent.
    done: u32,
}

impl Segmenter {
    /// None if the frame is not the TCP packet that its header says.
    pub fn new(frame: &Frame, mut body: Body) -> Result<Option<Self>, Fault> {
        let mut headers = vec![0; MAX_HEADERS.min(frame.size as usize)];
        let (ethernet, rest) = headers.split_at_mut(Ethernet::SIZE as usize);
        ethernet.copy_from_slice(frame.ethernet.as_bytes());
        body.read(rest)?;
        Ok(Self::parse(frame, headers))
    }

    fn parse(frame: &Frame, mut headers: Vec<u8>) -> Option<Self> {
        let mut ip = Ethernet::SIZE as usize;
        while matches!(get(&headers, ip - 2)?, ether_type::VLAN | ether_type::SERVICE_VLAN) {
            ip += 4;
        }
        let tcp = usize::from(frame.header.checksum_start);
        let ip_size = tcp.checked_sub(ip)?;
        let is_v4 = frame.header.gso_type & !Header::ECN == Header::TCPV4;
        let is_ip = match get(&headers, ip - 2)? {
            ether_type::IPV4 if is_v4 => {
                ip_size >= ipv4::SIZE && ip_size == 4 * usize::from(headers.get(ip)? & 0xf)
            }
            ether_type::IPV6 if !is_v4 => ip_size >= ipv6::SIZE,
            _ => false,
        };
        let end = tcp + 4 * usize::from(headers.get(tcp + tcp::DATA_OFFSET)? >> 4);
        let fits = frame.size as usize - ip.min(frame.size as usize) <= u16::MAX.into();
        if !is_ip || !fits || !(tcp + tcp::SIZE..=headers.len()).contains(&end) {
            return None;
        }
        headers.truncate(end);
        let payload = frame.size - u32::try_from(end).ok()?;
        let segment_size = frame.header.segment_size.into();
        Some(Self { headers, ip, tcp, is_v4, segment_size, payload, done: 0 })
    }

    fn next_payload(&self) -> u32 {
        self.segment_size.min(self.payload - self.done)
    }

    fn header_size(&self) -> u32 {
        low(self.headers.len()).into()
    }

    /// The size of the next segment's frame.
    pub fn next_size(&self) -> u32 {
        self.header_size() + self.next_payload()
    }

    /// Puts the next segment in `bytes`, which has its size, and says whether it is the last.
    pub fn next(&mut self, mut body: Body, bytes: &mut [u8]) -> Result<bool, Fault> {
        let (headers, payload) = bytes.split_at_mut(self.headers.len());
        headers.copy_from_slice(&self.headers);
        body.skip(self.header_size() - Ethernet::SIZE + self.done)?;
        body.read(payload)?;
        let is_last = self.done + self.next_payload() == self.payload;

        let length = bytes.len() - self.ip;
        let (ip, segment) = bytes[self.ip..].split_at_mut(self.tcp - self.ip);
        let addresses = self.finish_ip(ip, length);
        let sequence = &mut segment[tcp::SEQUENCE..][..4];
        let first = u32::from_be_bytes([sequence[0], sequence[1], sequence[2], sequence[3]]);
        sequence.copy_from_slice(&first.wrapping_add(self.done).to_be_bytes());
        if !is_last {
            segment[tcp::FLAGS] &= !(tcp::FIN | tcp::PSH);
        }
        if self.done != 0 {
            segment[tcp::FLAGS] &= !tcp::CWR;
        }
        put(segment, tcp::CHECKSUM, 0);
        let pseudo_header = addresses + tcp::PROTOCOL + segment.len() as u64;
        put(segment, tcp::CHECKSUM, checksum(pseudo_header + sum(segment)));

        self.done += self.next_payload();
        Ok(is_last)
    }

    /// Fits the IP header to a packet of `length` bytes, and gives the sum of its addresses.
    fn finish_ip(&self, ip: &mut [u8], length: usize) -> u64 {
        if !self.is_v4 {
            put(ip, ipv6::LENGTH, low(length - ipv6::SIZE));
            return sum(&ip[ipv6::ADDRESSES..ipv6::SIZE]);
        }
        let number = low((self.done / self.segment_size) as usize);
        put(ip, ipv4::LENGTH, low(length));
        put(
            ip,
            ipv4::ID,
            u16::from_be_bytes([ip[ipv4::ID], ip[ipv4::ID + 1]]).wrapping_add(number),
        );
        put(ip, ipv4::CHECKSUM, 0);
        put(ip, ipv4::CHECKSUM, checksum(sum(ip)));
        sum(&ip[ipv4::ADDRESSES..ipv4::SIZE])
    }
}

/// Adds up big-endian words, of any width: the carries are folded in later (RFC 1071).
fn sum(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let mut last = [0; 4];
    last[..rest.len()].copy_from_slice(rest);
    let value = |word: &[u8; 4]| u64::from(u32::from_be_bytes(*word));
    words.iter().map(value).sum::<u64>() + value(&last)
}

fn checksum(mut sum: u64) -> u16 {
    loop {
        match u16::try_from(sum) {
            Ok(folded) => return !folded,
            Err(_) => sum = (sum & 0xffff) + (sum >> 16),
        }
    }
}

/// For sizes within an IP packet, which fit.
fn low(value: usize) -> u16 {
    u16::try_from(value).unwrap_or(u16::MAX)
}

fn get(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn put(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}
