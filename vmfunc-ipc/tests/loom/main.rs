//! The crate's own source, compiled against loom's atomics and run in every interleaving and with
//! every stale value that the memory model allows, up to a bound on preemptions.

/// Includes modules of the crate, of which the models need only a part.
macro_rules! source {
    ($($name:ident = $path:literal)*) => {$(
        #[path = $path]
        #[allow(dead_code, reason = "the crate's other tests use the rest")]
        mod $name;
    )*};
}

source! {
    burst = "../../src/burst.rs"
    endpoint = "../../src/endpoint.rs"
    error = "../../src/error.rs"
    format = "../../src/format.rs"
    lane = "../../src/lane.rs"
    layout = "../../src/layout.rs"
    mailbox = "../../src/mailbox.rs"
    map = "../../src/map.rs"
    multicast = "../../src/multicast.rs"
    pace = "../../src/pace.rs"
    queue = "../../src/queue.rs"
    ring = "../../src/ring.rs"
    transport = "../../src/transport.rs"
    wait = "../../src/wait.rs"
}

mod model;
mod pairs;
mod queues;

mod sync {
    pub use loom::hint::spin_loop;
    pub use loom::sync::atomic::{AtomicU64, fence};

    pub const GRACE: u32 = 0;
    pub const PAUSE: u32 = 0;

    pub fn prefetch_for_writing(_word: &AtomicU64) {}

    pub fn fence_after_exchange() {
        fence(std::sync::atomic::Ordering::SeqCst);
    }
}

use endpoint::Endpoint;
use error::Error;
use layout::{End, LAYOUT_VERSION};
use mailbox::{MAILBOX_ENDS, Mailbox};
use map::SharedMap;
use transport::Transport;
use wait::{Sleep, Wait};
