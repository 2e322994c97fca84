//! A progress bar on standard error. Where that is not a terminal, it is a line now and then.

use crate::output;
use crate::text::bytes;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

const WIDTH: u64 = 24;
const REDRAW: Duration = Duration::from_millis(100);
const NEXT_LINE: Duration = Duration::from_secs(10);

/// It shows nothing until it is told of some work, and ends its line when it is dropped.
pub struct Bar {
    label: &'static str,
    is_terminal: bool,
    started: Instant,
    shown: Option<Instant>,
}

impl Bar {
    pub fn new(label: &'static str) -> Self {
        Self {
            label,
            is_terminal: io::stderr().is_terminal(),
            started: Instant::now(),
            shown: None,
        }
    }

    /// `done` of `total` bytes are done.
    pub fn show(&mut self, done: u64, total: u64) {
        let pause = if self.is_terminal { REDRAW } else { NEXT_LINE };
        if done == 0 {
            self.started = Instant::now();
        } else if done < total && self.shown.is_some_and(|shown| shown.elapsed() < pause) {
            return;
        }
        self.shown = Some(Instant::now());
        let line = line(self.label, done, total, self.started.elapsed());
        if self.is_terminal {
            let _ = write!(io::stderr(), "\r{line}\x1b[K");
        } else {
            output::note(line);
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        if self.is_terminal && self.shown.is_some() {
            output::note("");
        }
    }
}

fn line(label: &str, done: u64, total: u64, elapsed: Duration) -> String {
    let filled = (done * WIDTH).checked_div(total).unwrap_or(WIDTH);
    let bar: String = (0..WIDTH).map(|cell| if cell < filled { '#' } else { '-' }).collect();
    let mut line = format!("{label} [{bar}] {} of {}", bytes(done), bytes(total));
    let left = (elapsed.as_secs() * (total - done)).checked_div(done).filter(|&left| left != 0);
    if let Some(left) = left.map(Duration::from_secs) {
        line += &format!(", {} left", humantime::format_duration(left));
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_shows_once_it_can_be_told() {
        let at = |done, seconds| line("Up", done, 4 << 20, Duration::from_secs(seconds));
        assert_eq!(at(0, 0), "Up [------------------------] 0 of 4M");
        assert_eq!(at(1 << 20, 30), "Up [######------------------] 1M of 4M, 1m 30s left");
        assert_eq!(at(4 << 20, 120), "Up [########################] 4M of 4M");
    }
}
