//! How much of its CPUs and memory Linux uses, from `/proc`.

use std::fs;

/// The unit of `/proc/stat`, which is a hundredth of a second on x86.
const TICK_NS: u64 = 10_000_000;

/// The time for which all CPUs together have been busy, those that have left included.
pub fn busy_ns() -> Option<u64> {
    parse_busy(&fs::read_to_string("/proc/stat").ok()?)
}

/// The bytes that could not be freed without swapping.
pub fn memory_used() -> Option<u64> {
    parse_used(&fs::read_to_string("/proc/meminfo").ok()?)
}

fn parse_busy(stat: &str) -> Option<u64> {
    let [user, nice, system, _idle, _waiting, irq, soft_irq] = numbers(stat, "cpu ")?;
    Some((user + nice + system + irq + soft_irq) * TICK_NS)
}

fn parse_used(meminfo: &str) -> Option<u64> {
    let ([total], [available]) =
        (numbers(meminfo, "MemTotal:")?, numbers(meminfo, "MemAvailable:")?);
    Some(total.saturating_sub(available) << 10)
}

/// The first numbers of the line that starts with `label`.
fn numbers<const N: usize>(text: &str, label: &str) -> Option<[u64; N]> {
    let words = text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace();
    words.take(N).map_while(|word| word.parse().ok()).collect::<Vec<_>>().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idling_and_waiting_for_a_disk_are_not_busy() {
        let stat = "cpu  1 2 4 800 1600 8 16 0 0 0\ncpu0 1 1 1 1 1 1 1 0 0 0\n";
        assert_eq!(parse_busy(stat), Some(310_000_000));
        assert_eq!(parse_busy("cpu  1 2 4\n"), None);
    }

    #[test]
    fn caches_are_not_in_use() {
        let meminfo = "MemTotal:  4096 kB\nMemFree:  1024 kB\nMemAvailable:  3072 kB\n";
        assert_eq!(parse_used(meminfo), Some(1 << 20));
        assert_eq!(parse_used("MemTotal:  4096 kB\n"), None);
    }
}
