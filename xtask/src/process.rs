//! Runs other programs, and measures them.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use wait4::Wait4;

/// How many of a failed program's last lines its error shows.
const LINES_SHOWN: usize = 20;

/// Runs a command on this terminal and fails unless it succeeds.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| cannot_start(command))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// A process that succeeded.
pub struct Finished {
    /// Wall-clock time from its start to its end.
    pub seconds: f64,
    /// Its largest resident set.
    pub peak_bytes: u64,
    /// Standard output and standard error together. They stay on disk because Linux counts this
    /// process's peak memory towards that of every child it starts afterwards.
    output: File,
}

impl Finished {
    /// The lines that it wrote.
    pub fn lines(&self) -> Result<impl Iterator<Item = String>> {
        let mut output = &self.output;
        output.rewind()?;
        let lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
        Ok(lines.map(|line| String::from_utf8_lossy(&line).into_owned()))
    }
}

/// Runs a command with its output captured. If it fails, the error ends with its last words.
pub fn capture(command: &mut Command) -> Result<Finished> {
    let output = tempfile::tempfile()?;
    command
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?);
    // Linux starts a child's peak memory from its parent's, which this sets back to what is resident now.
    _ = fs::write("/proc/self/clear_refs", "5");
    let start = Instant::now();
    let usage = command
        .spawn()
        .with_context(|| cannot_start(command))?
        .wait4()?;
    let finished = Finished {
        seconds: start.elapsed().as_secs_f64(),
        peak_bytes: usage.rusage.maxrss,
        output,
    };
    if usage.status.success() {
        return Ok(finished);
    }
    let mut last = VecDeque::new();
    for line in finished.lines()? {
        if last.len() == LINES_SHOWN {
            last.pop_front();
        }
        last.push_back(line);
    }
    bail!(
        "{command:?} ended with {}\n{}",
        usage.status,
        Vec::from(last).join("\n")
    )
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_can_be_read_more_than_once() {
        let finished = capture(Command::new("seq").arg("2")).unwrap();
        for _ in 0..2 {
            assert_eq!(finished.lines().unwrap().collect::<Vec<_>>(), ["1", "2"]);
        }
        assert!(finished.peak_bytes > 0);
    }

    #[test]
    fn a_failure_shows_the_programs_own_words() {
        let error = capture(Command::new("seq").arg("no number"))
            .err()
            .unwrap()
            .to_string();
        assert!(
            error.lines().skip(1).any(|line| line.contains("no number")),
            "{error}"
        );
    }
}
