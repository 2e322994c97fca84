//! A folder in the supervisor's memory, whose requests are answered as they come.

use super::{BUDGET, REQUEST_COST};
use crate::services::Backend;
use crate::{Annex, Next};
use alloc::{rc::Rc, string::String, vec::Vec};
use cloison_fuse::{Node, Session, Terms, Volume};
use cloison_plan::services::{Folder, Service};
use cloison_virtio::fs::{Fs, Lane};
use cloison_virtio::{Port, Revival};
use core::{cell::RefCell, time::Duration};

/// These two keep a guest within the heap that is planned for a function.
const MAX_PAGES: u16 = 16;
const MAX_OPEN: usize = 2048;
const MAX_MESSAGE: usize = Terms::max_message(MAX_PAGES);

pub(super) struct Local {
    name: String,
    terms: Terms,
    store: Rc<RefCell<Annex>>,
    /// The Unix time at which the machine's clock showed 0.
    epoch: Duration,
    request: Vec<u8>,
    reply: Vec<u8>,
}

/// One guest's session, which ends with its device.
pub(super) struct Mount {
    session: Session<Node>,
    store: Rc<RefCell<Annex>>,
}

impl Mount {
    fn end(&mut self) {
        // Giving nodes back sets no times.
        self.session.end(&mut Volume::open(&mut self.store.borrow_mut(), Duration::ZERO));
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        self.end();
    }
}

impl Local {
    pub(super) fn new(folder: &Folder, mut store: Annex, recovered: bool, epoch: Duration) -> Self {
        let mut volume = Volume::open(&mut store, epoch);
        if recovered {
            volume.recover();
        }
        drop(volume);
        Self {
            name: folder.name.clone(),
            terms: Terms { read_only: folder.read_only, max_pages: MAX_PAGES, max_open: MAX_OPEN },
            store: Rc::new(store.into()),
            epoch,
            request: Vec::with_capacity(MAX_MESSAGE),
            reply: Vec::with_capacity(MAX_MESSAGE),
        }
    }
}

impl Backend for Local {
    type Device = Fs<Mount>;
    const REVIVAL: Revival = super::REVIVAL;

    fn device(&mut self, _: &Service) -> Fs<Mount> {
        Fs::new(&self.name, Mount { session: Session::new(self.terms), store: self.store.clone() })
    }

    fn poll(&mut self, ports: &mut [Port<Fs<Mount>>], now: Duration) -> Next {
        let mut next = Next::Idle;
        for Port { function, memory } in ports {
            if function.device.take_reset() {
                function.device.mount.end();
            }
            let mut budget = BUDGET;
            for lane in Lane::ALL {
                while function.take_request(
                    memory,
                    lane,
                    (&mut self.request, MAX_MESSAGE),
                    &mut budget,
                ) {
                    let mut store = self.store.borrow_mut();
                    let mut volume = Volume::open(&mut store, self.epoch + now);
                    function.device.mount.session.serve(
                        &mut volume,
                        &self.request,
                        &mut self.reply,
                    );
                    drop(volume);
                    function.answer(memory, lane, &self.reply);
                    budget.spend(REQUEST_COST);
                    budget.spend_bytes(self.reply.len().try_into().unwrap_or(u32::MAX));
                }
            }
            next = next.min(Next::now_if(budget.is_spent()));
        }
        next
    }
}
