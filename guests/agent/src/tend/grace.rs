//! Spares a new CPU an RCU grace period that it has waited for already.
//!
//! To bring a CPU online, Linux takes the lock of memory hot-plug and then that of CPU hot-plug. Each
//! costs a grace period of about three ticks, unless it was held within the last one. ACPI's scan has
//! just paid for the second lock, but that lapses during the wait for the first.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

const EXPEDITED: &str = "/sys/kernel/rcu_expedited";
/// By then the first grace period has begun, and has not ended.
const DELAY: Duration = Duration::from_millis(2);

/// Runs `work` with the grace periods after its first expedited. Where that cannot be done, it only
/// takes longer.
pub fn expedite_repeats<T>(work: impl FnOnce() -> T) -> T {
    turn_on_during(Path::new(EXPEDITED), work)
}

fn turn_on_during<T>(switch: &Path, work: impl FnOnce() -> T) -> T {
    let (working, end) = mpsc::channel::<()>();
    let expedite = move || {
        let is_working = end.recv_timeout(DELAY) == Err(RecvTimeoutError::Timeout);
        if is_working && fs::read(switch).is_ok_and(|value| value.starts_with(b"0")) {
            _ = fs::write(switch, "1");
            _ = end.recv();
            _ = fs::write(switch, "0");
        }
    };
    thread::scope(|scope| {
        _ = thread::Builder::new().spawn_scoped(scope, expedite);
        let _working = working;
        work()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_switch_is_on_during_the_work_and_then_as_it_was() {
        let switch = tempfile::NamedTempFile::new().unwrap();
        let value = || fs::read_to_string(&switch).unwrap();
        for before in ["0", "1"] {
            fs::write(&switch, before).unwrap();
            let is_on = |_| {
                thread::sleep(2 * DELAY);
                value() == "1"
            };
            assert!(turn_on_during(switch.path(), || (0..10_000).any(is_on)));
            assert_eq!(value(), before);
        }
    }
}
