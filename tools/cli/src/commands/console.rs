//! `cloison console`: joins the user's terminal, or a pipe, to a partition's console.
//!
//! Output is raw, as full-screen programs need. Reading keys, sending them and printing have a thread
//! each, so Ctrl-] works even when the guest takes no input.

use crate::failure::{Failure, Result, signal_status};
use crate::machine::{Answer, Ask, Client, MachineName, Since, on_signals, unexpected};
use crate::{output, terminal::RawMode};
use cloison_protocol::{MAX_CONSOLE_INPUT, Reply, Request};
use std::io::{self, Read};
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;
use std::time::Duration;

/// Ctrl-].
const LEAVE: u8 = 0x1d;
/// Piped input has had its answer when the console has been silent for this long.
const QUIET: Duration = Duration::from_secs(2);
/// The wait before typing again when another client is typing.
const RETRY: Duration = Duration::from_millis(20);
/// Pieces of input that may wait for the guest. Beyond that, a pipe is held up and keys are lost.
const BACKLOG: usize = 1024;

enum News {
    /// The guest has printed something.
    Output,
    /// The guest has taken the last of the input.
    InputTaken,
    End(Result<ExitCode>),
}

pub fn console(machine: &MachineName, name: &str) -> Result<ExitCode> {
    let (mut screen, keyboard) = (Client::connect(machine)?, Client::connect(machine)?);
    screen.ask(&Ask::Console { partition: name.into(), since: Since::Prompt, follow: true })?;
    let prompt = match screen.answer()? {
        Answer::Output(_, prompt) => prompt,
        other => return Err(unexpected(other)),
    };

    let (sender, news) = mpsc::channel();
    let signals = sender.clone();
    on_signals(move |signal| _ = signals.send(News::End(Ok(signal_status(signal)))))?;
    let raw = RawMode::enter();
    let interactive = raw.is_some();
    if interactive {
        output::note(format_args!("Connected to {name}. Ctrl-] leaves."));
    }
    output::write(prompt)?;

    let (keys, typed) = mpsc::sync_channel(BACKLOG);
    let (shown, typed_on) = (name.to_owned(), name.to_owned());
    spawn(&sender, move |news| Some(News::End(show(screen, &shown, news))));
    spawn(&sender, move |_| read_keys(&keys, interactive));
    spawn(&sender, move |_| Some(type_keys(keyboard, &typed_on, &typed)));

    let result = wait(&news);
    drop(raw);
    if interactive {
        output::note("");
    }
    result
}

/// Runs `task` on a thread, and passes on the news with which it ends.
fn spawn(news: &Sender<News>, task: impl FnOnce(&Sender<News>) -> Option<News> + Send + 'static) {
    let news = news.clone();
    thread::spawn(move || task(&news).map(|last| news.send(last)));
}

fn wait(news: &Receiver<News>) -> Result<ExitCode> {
    let mut patience = Duration::MAX;
    loop {
        match news.recv_timeout(patience) {
            Ok(News::Output) => {}
            Ok(News::InputTaken) => patience = QUIET,
            Ok(News::End(result)) => return result,
            Err(_) => return Ok(ExitCode::SUCCESS),
        }
    }
}

fn show(mut screen: Client, name: &str, news: &Sender<News>) -> Result<ExitCode> {
    while let Answer::Output(_, data) = screen.answer()? {
        output::write(data)?;
        let _ = news.send(News::Output);
    }
    let is_gone = screen.list().is_ok_and(|all| all.iter().all(|it| it.name != name));
    output::note(if is_gone {
        format!("{name} has been destroyed.")
    } else {
        format!("{name} does not run any more. `cloison why {name}` says why.")
    });
    Ok(ExitCode::SUCCESS)
}

/// Returns `None` at the end of the input, which the guest has yet to take.
fn read_keys(keys: &SyncSender<Vec<u8>>, interactive: bool) -> Option<News> {
    let mut buffer = [0; MAX_CONSOLE_INPUT];
    loop {
        let input = match io::stdin().read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return None,
            Ok(length) => &buffer[..length],
        };
        let leave = input.iter().position(|&key| key == LEAVE);
        let piece = input[..leave.unwrap_or(input.len())].to_vec();
        if interactive {
            let _ = keys.try_send(piece);
        } else {
            keys.send(piece).ok()?;
        }
        if leave.is_some() {
            return interactive.then_some(News::End(Ok(ExitCode::SUCCESS)));
        }
    }
}

fn type_keys(mut keyboard: Client, name: &str, typed: &Receiver<Vec<u8>>) -> News {
    let mut deliver = |data: Vec<u8>| loop {
        let request = Request::ConsoleInput { partition: name.into(), data: data.clone() };
        match keyboard.relay(request)? {
            Answer::Busy(_) => thread::sleep(RETRY),
            Answer::Reply(Reply::Done) => return Ok(()),
            other => return Err::<(), Failure>(unexpected(other)),
        }
    };
    match typed.iter().filter(|data| !data.is_empty()).try_for_each(&mut deliver) {
        Ok(()) => News::InputTaken,
        Err(failure) => {
            // If the input has powered the guest off, its last words come first, and are no error.
            thread::sleep(QUIET);
            News::End(Err(failure))
        }
    }
}
