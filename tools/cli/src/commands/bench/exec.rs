//! Commands in a partition of `builtin:linux`.

use crate::failure::{Failure, Result};
use crate::machine::{Answer, Client, unexpected};
use crate::text::sanitize;
use cloison_protocol::{ExecEnd, Reply, Request};

/// Runs one that must succeed, and returns what it printed.
pub fn exec(client: &mut Client, partition: &str, argv: &[&str]) -> Result<String> {
    let words = argv.iter().map(|&word| word.into()).collect();
    let mut answer = client.relay(Request::Exec { partition: partition.into(), argv: words })?;
    let mut printed = Vec::new();
    while let Answer::Output(_, bytes) = answer {
        printed.extend(bytes);
        answer = client.answer()?;
    }
    let printed = sanitize(printed);
    match answer {
        Answer::Reply(Reply::Exec(ExecEnd::Exited(0))) => Ok(printed),
        Answer::Reply(Reply::Exec(_)) => {
            Err(Failure::Operation(format!("`{}` failed in Linux:\n{printed}", argv.join(" "))))
        }
        other => Err(unexpected(other)),
    }
}
