//! The nodes and handles that one guest has been given.
//!
//! However often the guest has looked a node up or opened it, the store has one hold for it.

use crate::{Access, Errno, Node, Result, Store};
use alloc::collections::BTreeMap;

#[derive(Default)]
struct Uses {
    lookups: u64,
    handles: u64,
}

pub(crate) struct Handle<F> {
    pub node: Node,
    pub file: F,
    pub access: Access,
}

pub(crate) struct Holdings<F> {
    nodes: BTreeMap<Node, Uses>,
    handles: BTreeMap<u64, Handle<F>>,
    last_handle: u64,
    /// The most nodes, and the most handles.
    limit: usize,
}

impl<F> Holdings<F> {
    pub fn new(limit: usize) -> Self {
        Self { nodes: BTreeMap::new(), handles: BTreeMap::new(), last_handle: 0, limit }
    }

    /// The node that the guest means.
    pub fn node(&self, id: u64) -> Result<Node> {
        let node = Node(id);
        if node == Node::ROOT || self.nodes.contains_key(&node) {
            Ok(node)
        } else {
            Err(Errno::STALE)
        }
    }

    /// The handle that the guest means, if it is open for what `allows` asks.
    pub fn handle(&self, id: u64, allows: impl Fn(Access) -> bool) -> Result<&Handle<F>> {
        self.handles.get(&id).filter(|handle| allows(handle.access)).ok_or(Errno::BADF)
    }

    pub fn check_room_for_node(&self) -> Result<()> {
        if self.nodes.len() < self.limit { Ok(()) } else { Err(Errno::NFILE) }
    }

    pub fn check_room_for_handle(&self) -> Result<()> {
        if self.handles.len() < self.limit { Ok(()) } else { Err(Errno::NFILE) }
    }

    /// Counts a lookup, and takes over the hold that came with it.
    pub fn adopt(&mut self, store: &mut impl Store, node: Node) -> Result<()> {
        let is_new = self.node(node.0).is_err();
        if is_new {
            self.check_room_for_node().inspect_err(|_| store.release(node))?;
        } else {
            store.release(node);
        }
        if node != Node::ROOT {
            self.nodes.entry(node).or_default().lookups += 1;
        }
        Ok(())
    }

    pub fn forget(&mut self, store: &mut impl Store, node: Node, lookups: u64) {
        self.lessen(store, node, |uses| uses.lookups = uses.lookups.saturating_sub(lookups));
    }

    /// Gives a handle its number. There must be room for it.
    pub fn open(&mut self, handle: Handle<F>) -> u64 {
        self.nodes.entry(handle.node).and_modify(|uses| uses.handles += 1);
        self.last_handle += 1;
        self.handles.insert(self.last_handle, handle);
        self.last_handle
    }

    pub fn close(&mut self, store: &mut impl Store, id: u64) -> Result<()> {
        let node = self.handles.remove(&id).ok_or(Errno::BADF)?.node;
        self.lessen(store, node, |uses| uses.handles -= 1);
        Ok(())
    }

    pub fn clear(&mut self, store: &mut impl Store) {
        self.handles.clear();
        core::mem::take(&mut self.nodes).into_keys().for_each(|node| store.release(node));
    }

    fn lessen(&mut self, store: &mut impl Store, node: Node, change: impl FnOnce(&mut Uses)) {
        let Some(uses) = self.nodes.get_mut(&node) else { return };
        change(uses);
        if uses.lookups == 0 && uses.handles == 0 {
            self.nodes.remove(&node);
            store.release(node);
        }
    }
}
