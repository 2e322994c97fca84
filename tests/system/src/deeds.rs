//! Talking to the test guests, which take a deed from each console line and answer in angle brackets.

use crate::Machine;

impl Machine {
    /// All the answers of a partition so far. It fails if that has panicked.
    #[track_caller]
    pub fn answers(&self, partition: &str) -> Vec<String> {
        let logs = self.logs(partition);
        assert!(!(logs.contains("panic at") && logs.ends_with('\n')), "{partition} has panicked");
        let answers = logs.lines().filter_map(|line| line.strip_prefix('<')?.strip_suffix('>'));
        answers.map(str::to_owned).collect()
    }

    /// Waits for the answer with this number, counted from 0.
    #[track_caller]
    pub fn answer(&self, partition: &str, number: usize) -> String {
        self.wait("an answer", || self.answers(partition).into_iter().nth(number))
    }

    /// Has a partition perform a deed, and gives its answer.
    #[track_caller]
    pub fn ask(&self, partition: &str, deed: &str) -> String {
        let earlier = self.answers(partition).len();
        let _console = self.spawn(&["console", partition], format!("{deed}\n").as_bytes());
        self.answer(partition, earlier)
    }

    /// Asserts the answer to a deed.
    #[track_caller]
    pub fn expect(&self, partition: &str, deed: &str, answer: &str) {
        assert_eq!(self.ask(partition, deed), answer, "the answer to `{deed}`");
    }
}
