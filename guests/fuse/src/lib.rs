//! The server's side of FUSE, as virtio-fs carries it.
//!
//! A [`Session`] is one guest's mount. It turns the bytes of a request into calls on a [`Store`], and
//! the result into the bytes of a reply. Any number of sessions can share a store, such as a
//! [`Volume`].
//!
//! virtio-fs has no way to tell a guest of a change. So guests are told to cache no name, attribute
//! or page, and each sees what the others do at once.
//!
//! A guest is not trusted. It can name only the nodes and handles that its own session has given it,
//! and only as many as its [`Terms`] allow. [`Session::end`] gives them all back.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod client;
mod errno;
mod holdings;
mod message;
mod session;
mod store;
mod volume;
pub mod wire;

pub use errno::{Errno, Result};
pub use message::refuse;
pub use session::{Session, Terms};
pub use store::{Access, Change, Kind, Listed, Name, New, Node, Place, Position, Replace, Store};
pub use store::{SET_GID, SET_UID, Stamp, Time};
pub use volume::Volume;
