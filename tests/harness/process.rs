//! Running programs, watching them, and waiting for them.

use std::fs;
use std::io::Write;
use std::process::{Command, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(180);

pub trait Run {
    /// Runs to the end on `input`, whatever the exit status.
    fn try_run(&mut self, input: &[u8]) -> Output;

    /// Runs on `input`, requires success, and returns the standard output.
    fn run_on(&mut self, input: &[u8]) -> String;

    fn run(&mut self) -> String {
        self.run_on(b"")
    }
}

impl Run for Command {
    fn try_run(&mut self, input: &[u8]) -> Output {
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", self.get_program()));
        let mut stdin = child.stdin.take().expect("the input is piped");
        thread::scope(|scope| {
            // A program may exit without reading everything, so a failed write is no error.
            scope.spawn(move || stdin.write_all(input).ok());
            child.wait_with_output().expect("the program was started")
        })
    }

    fn run_on(&mut self, input: &[u8]) -> String {
        let output = self.try_run(input);
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{self:?} failed with {}:\n{stdout}{stderr}", output.status);
        stdout
    }
}

/// A size from the kernel's account of a process, such as `RssAnon`. `None` once the process has ended.
pub fn process_kilobytes(pid: u32, field: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.split_whitespace().next()?.parse().ok())
}

/// Polls until `done` holds. The time limit only turns a hang into a failure.
#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(start.elapsed().clamp(Duration::from_millis(1), Duration::from_millis(20)));
    }
}
