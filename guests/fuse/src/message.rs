//! Reading a request, and framing a reply.

use crate::wire::{InHeader, OutHeader, opcode};
use crate::{Errno, Name, Result};
use alloc::vec::Vec;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What has yet to be read of a request.
pub(crate) struct Arguments<'a>(&'a [u8]);

impl<'a> Arguments<'a> {
    pub fn get<T: FromBytes>(&mut self) -> Result<T> {
        let (value, rest) = T::read_from_prefix(self.0).or(Err(Errno::INVAL))?;
        self.0 = rest;
        Ok(value)
    }

    pub fn bytes(&mut self, size: usize) -> Result<&'a [u8]> {
        self.0.split_off(..size).ok_or(Errno::INVAL)
    }

    /// The bytes up to a zero.
    pub fn string(&mut self) -> Result<&'a [u8]> {
        let size = self.0.iter().position(|&byte| byte == 0).ok_or(Errno::INVAL)?;
        Ok(&self.bytes(size + 1)?[..size])
    }

    pub fn name(&mut self) -> Result<Name<'a>> {
        Name::new(self.string()?)
    }
}

pub(crate) fn put(reply: &mut Vec<u8>, value: &(impl IntoBytes + Immutable + ?Sized)) {
    reply.extend_from_slice(value.as_bytes());
}

/// Replaces `reply` with a header and what `serve` appends to that. It is left empty for a request
/// that takes no reply, and for one that is too short to be given one.
pub(crate) fn exchange(
    request: &[u8],
    reply: &mut Vec<u8>,
    serve: impl FnOnce(&InHeader, Arguments, &mut Vec<u8>) -> Result<()>,
) {
    const HEADER: usize = size_of::<OutHeader>();
    reply.clear();
    let Ok((header, rest)) = InHeader::read_from_prefix(request) else { return };
    reply.resize(HEADER, 0);
    let error = serve(&header, Arguments(rest), reply).err();
    if matches!(header.opcode, opcode::FORGET | opcode::BATCH_FORGET | opcode::INTERRUPT) {
        return reply.clear();
    } else if error.is_some() {
        reply.truncate(HEADER);
    }
    let out = OutHeader {
        len: u32::try_from(reply.len()).unwrap_or(u32::MAX),
        error: error.map_or(0, |Errno(number)| -number),
        unique: header.unique,
    };
    reply[..HEADER].copy_from_slice(out.as_bytes());
}

/// Fails a request without a session. Its header is enough.
pub fn refuse(request: &[u8], error: Errno, reply: &mut Vec<u8>) {
    exchange(request, reply, |_, _, _| Err(error));
}
