//! Runs HTCondor's command-line tools: never through a shell, and within limits on time and output.

use std::io::{self, ErrorKind};
use std::process::{Output, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use crate::pool::PoolError;

/// Enough for a tool's cause and its first hint, and short enough for one line of a log.
const QUOTED_CHARS: usize = 300;

/// Stops a tool that prints without end. A whole slot ad is under 10 KB, so this holds 200,000 of
/// them, and a poll usually asks for a small part of each.
const MAX_OUTPUT_BYTES: u64 = 2 << 30;

/// Standard error is kept up to here, which leaves room for debugging output before the cause.
const MAX_STDERR_BYTES: u64 = 1 << 20;

/// How the tools begin a line that reports a failure, in lower case and after any dashes. Warnings
/// and debugging output begin otherwise.
const FAILURE_PREFIXES: [&str; 4] = ["error", "failed", "parse error", "unsupported query"];

/// The tools on `PATH`.
#[derive(Clone, Debug)]
pub struct Tools {
    /// The collector, where it is not the one that the tools' own configuration names.
    pub pool: Option<String>,
    /// For each call.
    pub timeout: Duration,
    env: Vec<(&'static str, &'static str)>,
    max_output_bytes: u64,
}

impl Tools {
    pub fn new(pool: Option<String>, timeout: Duration) -> Self {
        Self { pool, timeout, env: Vec::new(), max_output_bytes: MAX_OUTPUT_BYTES }
    }

    /// The same tools, run with one more environment variable.
    pub fn with_env(&self, name: &'static str, value: &'static str) -> Self {
        let mut tools = self.clone();
        tools.env.push((name, value));
        tools
    }

    /// Runs `program` with exactly `args`, and returns its standard output if it succeeds.
    pub async fn run(&self, program: &str, args: &[&str]) -> Result<Vec<u8>, PoolError> {
        self.feed(program, args, "").await
    }

    /// As [`Tools::run`], with `input` on the tool's standard input.
    pub async fn feed(
        &self,
        program: &str,
        args: &[&str],
        input: &str,
    ) -> Result<Vec<u8>, PoolError> {
        let fail = |cause: String| PoolError(format!("{program} {cause}"));
        let limit = humantime::format_duration(self.timeout);
        let output = tokio::time::timeout(self.timeout, self.output(program, args, input))
            .await
            .map_err(|_| fail(format!("did not answer within {limit}")))?
            .map_err(|error| match error.kind() {
                ErrorKind::NotFound => fail("is not on PATH: install HTCondor's tools".to_owned()),
                ErrorKind::FileTooLarge => {
                    fail(format!("printed more than the limit of {} bytes", self.max_output_bytes))
                }
                _ => fail(format!("could not be run: {error}")),
            })?;
        if output.status.success() {
            // `-global` asks every schedd, and one that is down does not spoil the others' ads.
            let others_answered = args.contains(&"-global") && output.stdout.contains(&b'{');
            return match reported_failure(&output.stderr).filter(|_| !others_answered) {
                Some(said) => Err(fail(format!("failed: {}", brief(said)))),
                None => Ok(output.stdout),
            };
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

    async fn output(&self, program: &str, args: &[&str], input: &str) -> io::Result<Output> {
        let mut command = Command::new(program);
        command.args(args).envs(self.env.iter().copied());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // In a group of its own, so that Ctrl-C stops us cleanly and not the tool in mid-change.
        let mut group = ProcessGroup(command.process_group(0).spawn()?);
        let pipes = group.0.stdout.take().zip(group.0.stderr.take());
        let (mut stdout, mut stderr) = pipes.ok_or(ErrorKind::BrokenPipe)?;
        let mut stdin = group.0.stdin.take().ok_or(ErrorKind::BrokenPipe)?;
        let ((), stdout, stderr) = tokio::try_join!(
            async move {
                // A tool that ends without reading it says why by its exit status.
                let _ = stdin.write_all(input.as_bytes()).await;
                Ok(())
            },
            async {
                let text = read_up_to(&mut stdout, self.max_output_bytes).await?;
                match stdout.read(&mut [0]).await? {
                    0 => Ok(text),
                    _ => Err(io::Error::from(ErrorKind::FileTooLarge)),
                }
            },
            async {
                let text = read_up_to(&mut stderr, MAX_STDERR_BYTES).await?;
                tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await.map(|_| text)
            },
        )?;
        // Only now, since the group's id is certain to be ours only until its leader is reaped.
        Ok(Output { status: group.0.wait().await?, stdout, stderr })
    }
}

/// A tool and whatever it has started. All are killed if this is dropped before the tool's end.
struct ProcessGroup(Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

async fn read_up_to(pipe: impl AsyncRead + Unpin, bytes: u64) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    pipe.take(bytes).read_to_end(&mut text).await?;
    Ok(text)
}

/// Standard error from the first line that reports a failure. The exit status is not enough:
/// `condor_q`'s is that of the last schedd that it asked, and a site's wrapper may drop it.
fn reported_failure(stderr: &[u8]) -> Option<&[u8]> {
    let mut rest = stderr;
    for line in stderr.split_inclusive(|byte| *byte == b'\n') {
        let words = line.strip_prefix(b"--").unwrap_or(line).trim_ascii().to_ascii_lowercase();
        if FAILURE_PREFIXES.iter().any(|prefix| words.starts_with(prefix.as_bytes())) {
            return Some(rest);
        }
        rest = &rest[line.len()..];
    }
    None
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
    async fn a_variable_is_set_for_the_tools_that_were_given_it_alone() {
        let (plain, args) = (tools(), ["-c", "printf %s \"$_CONDOR_KNOB\""]);
        assert_eq!(plain.with_env("_CONDOR_KNOB", "x").run("sh", &args).await.unwrap(), b"x");
        assert_eq!(plain.run("sh", &args).await.unwrap(), b"");
    }

    /// A tool that prints these, and exits with 0.
    async fn printing(stdout: &str, stderr: &str, flag: &str) -> Result<Vec<u8>, PoolError> {
        let script = "printf %s \"$0\"; printf %s \"$1\" >&2";
        tools().run("sh", &["-c", script, stdout, stderr, flag]).await
    }

    const UNFETCHED: &str = "\n-- Failed to fetch ads from: <127.0.0.1:9618> : ap1\n\
                             CEDAR:6001:Failed to connect to <127.0.0.1:9618>\n";

    #[tokio::test]
    async fn a_failure_reported_with_exit_status_0_is_not_an_empty_or_a_short_queue() {
        for stdout in ["", "[]", "[{}]"] {
            for stderr in [UNFETCHED, "Warning: old\nError: communication error\n"] {
                let error = printing(stdout, stderr, "-name").await.unwrap_err().0;
                assert!(error.starts_with("sh failed: ") && !error.contains("old"), "{error}");
            }
        }
    }

    #[tokio::test]
    async fn a_global_query_keeps_the_ads_of_the_schedds_that_answered() {
        assert_eq!(printing("[{}]", UNFETCHED, "-global").await.unwrap(), b"[{}]");
        assert!(printing("", UNFETCHED, "-global").await.is_err());
    }

    #[tokio::test]
    async fn warnings_and_debugging_output_are_not_failures() {
        let noise = "Warning: default condor_q print-format file 'x' is invalid\n\
                     Configuration error while interpreting AUTO_USE_x : no template\n\
                     12/26/26 10:00:00 Failed to read a token; trying the next method\n";
        for stdout in ["", "[{}]"] {
            assert_eq!(printing(stdout, noise, "-name").await.unwrap(), stdout.as_bytes());
        }
    }

    #[tokio::test]
    async fn output_past_the_limit_is_refused_and_not_cut_short() {
        let tools = Tools { max_output_bytes: 4, ..tools() };
        assert_eq!(tools.run("echo", &["abc"]).await.unwrap(), b"abc\n");
        assert!(tools.run("echo", &["abcd"]).await.is_err());
        let error = tools.run("yes", &[]).await.unwrap_err();
        assert_eq!(error.0, "yes printed more than the limit of 4 bytes");
    }

    #[tokio::test]
    async fn a_flood_on_standard_error_does_not_block_the_tool() {
        let script = format!("head -c {} /dev/zero >&2 && echo done", 3 * MAX_STDERR_BYTES);
        assert_eq!(tools().run("sh", &["-c", &script]).await.unwrap(), b"done\n");
    }

    #[tokio::test]
    async fn a_hung_tools_children_die_at_the_time_out_and_when_the_call_is_dropped() {
        // The child holds a named pipe open, so the pipe ends when the child does.
        for (ending, times_out) in [("wait", true), ("exit", true), ("wait", false)] {
            let folder = tempfile::tempdir().unwrap();
            let pipe = folder.path().join("pipe").display().to_string();
            tools().run("mkfifo", &[&pipe]).await.unwrap();
            let script = format!("(sleep 60; echo survived) >\"$0\" & {ending}");
            let path = pipe.clone();
            let call =
                tokio::spawn(async move { tools().run("sh", &["-c", &script, &path]).await });
            let opening = tokio::task::spawn_blocking(|| std::fs::File::open(pipe));
            let pipe = opening.await.unwrap().unwrap();
            if times_out {
                tokio::time::pause();
                tokio::time::advance(tools().timeout).await;
                tokio::time::resume();
                assert_eq!(call.await.unwrap().unwrap_err().0, "sh did not answer within 30s");
            } else {
                call.abort();
                assert!(call.await.unwrap_err().is_cancelled());
            }
            assert_eq!(io::read_to_string(pipe).unwrap(), "");
        }
    }
}
