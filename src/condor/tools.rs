//! Runs HTCondor's command-line tools: never through a shell, and never for longer than a time-out.

use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use crate::pool::PoolError;

/// Enough for a tool's cause and its first hint, and short enough for one line of a log.
const QUOTED_CHARS: usize = 300;

/// The tools on `PATH`.
#[derive(Clone, Debug)]
pub struct Tools {
    /// The collector, where it is not the one that the tools' own configuration names.
    pub pool: Option<String>,
    /// For each call.
    pub timeout: Duration,
}

impl Tools {
    pub fn new(pool: Option<String>, timeout: Duration) -> Self {
        Self { pool, timeout }
    }

    /// Runs `program` with exactly `args`, and returns its standard output if it succeeds.
    pub async fn run(&self, program: &str, args: &[&str]) -> Result<Vec<u8>, PoolError> {
        let fail = |cause: String| PoolError(format!("{program} {cause}"));
        // A time-out drops the future, and the child with it.
        let mut command = Command::new(program);
        // In a group of its own, so that Ctrl-C stops us cleanly and not the tool in mid-change.
        #[cfg(unix)]
        command.process_group(0);
        let running = command.args(args).stdin(Stdio::null()).kill_on_drop(true).output();
        let limit = humantime::format_duration(self.timeout);
        let output = tokio::time::timeout(self.timeout, running)
            .await
            .map_err(|_| fail(format!("did not answer within {limit}")))?
            .map_err(|error| match error.kind() {
                ErrorKind::NotFound => fail("is not on PATH: install HTCondor's tools".to_owned()),
                _ => fail(format!("could not be run: {error}")),
            })?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        // Some tools complain on standard output, but a query's is ads, which may be private.
        let is_query = ["condor_q", "condor_status"].contains(&program);
        let silent = output.stderr.trim_ascii().is_empty() && !is_query;
        let said = brief(if silent { &output.stdout } else { &output.stderr });
        Err(fail(format!("failed ({}): {said}", output.status).trim_end_matches(": ").to_owned()))
    }

    /// As [`Tools::run`], with `-pool` put first if there is one.
    pub async fn ask(&self, program: &str, args: &[&str]) -> Result<Vec<u8>, PoolError> {
        let pool = self.pool.iter().flat_map(|pool| ["-pool", pool]);
        self.run(program, &pool.chain(args.iter().copied()).collect::<Vec<_>>()).await
    }
}

/// The start of another program's message, on one line, without tokens or claim ids.
pub(super) fn brief(message: &[u8]) -> String {
    let message = String::from_utf8_lossy(&message[..message.len().min(16 * QUOTED_CHARS)]);
    // Every JSON web token starts with `eyJ`, and a claim id is an address followed by `#`.
    let words: Vec<_> = message
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty())
        .map(|word| if word.contains("eyJ") || word.contains(">#") { "[secret]" } else { word })
        .collect();
    let line = words.join(" ");
    match line.char_indices().nth(QUOTED_CHARS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tools() -> Tools {
        Tools::new(Some("cm.example".to_owned()), Duration::from_secs(30))
    }

    #[tokio::test]
    async fn arguments_reach_the_tool_as_they_are() {
        let output = tools().ask("echo", &["$(id); `id`", "a  b"]).await.unwrap();
        assert_eq!(output, b"-pool cm.example $(id); `id` a  b\n");
    }

    #[tokio::test]
    async fn a_failure_quotes_the_cause_but_no_secret() {
        let script = "echo 'refused:\n token=eyJhb.c.d claim <1.2.3.4:9>#1#2#key' >&2; exit 3";
        let error = tools().run("sh", &["-c", script]).await.unwrap_err();
        assert_eq!(error.0, "sh failed (exit status: 3): refused: [secret] claim [secret]");
    }

    #[tokio::test]
    async fn a_missing_tool_is_named() {
        let error = tools().run("condor_no_such_tool", &[]).await.unwrap_err();
        assert!(error.0.starts_with("condor_no_such_tool is not on PATH"), "{error}");
    }

    #[tokio::test]
    async fn a_hung_tool_is_killed() {
        let folder = tempfile::tempdir().unwrap();
        let mark = folder.path().join("survived");
        let args = ["-c", "sleep 1; touch \"$0\"", mark.to_str().unwrap()];
        let error = Tools::new(None, Duration::from_millis(50)).run("sh", &args).await.unwrap_err();
        assert_eq!(error.0, "sh did not answer within 50ms");
        tokio::time::sleep(Duration::from_millis(1500)).await;
        assert!(!mark.exists());
    }
}
