//! How a command fails: the one place that prints an error and chooses the exit status.

use std::fmt;
use std::io::{self, Write};
use std::process::ExitCode;

use super::logging::LogFormat;
use crate::policy::PolicyError;

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug)]
pub struct Error {
    status: u8,
    cause: Cause,
}

impl Error {
    /// Bad usage or a bad file: trying again will not help. Takes an error or a message.
    pub fn input(cause: impl Into<Cause>) -> Self {
        Self { status: 2, cause: cause.into() }
    }

    /// A failure at run time. Takes an error or a message.
    pub fn failure(cause: impl Into<Cause>) -> Self {
        Self { status: 1, cause: cause.into() }
    }

    pub(super) fn report(self, format: LogFormat) -> ExitCode {
        match format {
            LogFormat::Json => tracing::error!("{self}"),
            // With stderr gone there is nobody left to tell, and the status still says it.
            LogFormat::Text => drop(writeln!(io::stderr(), "error: {self}")),
        }
        ExitCode::from(self.status)
    }
}

impl From<PolicyError> for Error {
    fn from(error: PolicyError) -> Self {
        Self::input(error)
    }
}

impl fmt::Display for Error {
    /// The whole chain, less any cause that its wrapper has already quoted.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.cause.to_string();
        for cause in std::iter::successors(self.cause.source(), |cause| cause.source()) {
            let cause = cause.to_string();
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        f.write_str(&text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    enum Wrapper {
        #[error("cannot read")]
        Silent(#[source] io::Error),
        #[error("cannot read ({0})")]
        Quoting(#[source] io::Error),
    }

    #[test]
    fn each_cause_is_printed_once() {
        let cause = || io::Error::other("disk on fire");
        assert_eq!(Error::input(Wrapper::Silent(cause())).to_string(), "cannot read: disk on fire");
        assert_eq!(
            Error::input(Wrapper::Quoting(cause())).to_string(),
            "cannot read (disk on fire)"
        );
    }
}
