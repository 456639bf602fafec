//! What a recording has to tell its user while it goes on. The causes of fallbacks that the user
//! need not know of go to the debug log.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    /// It may quote names from the target, control characters and all.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// For those who ask.
    Verbose,
    /// Something is done differently from how the user may expect.
    Notice,
    /// The recording is not what was asked for.
    Warning,
}

impl Diagnostic {
    pub fn verbose(message: impl Into<String>) -> Self {
        Self { severity: Severity::Verbose, message: message.into() }
    }

    pub fn notice(message: impl Into<String>) -> Self {
        Self { severity: Severity::Notice, message: message.into() }
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, message: message.into() }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&rprof_profile::analysis::plain(&self.message))
    }
}

/// An error and its causes, on one line.
pub fn describe(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    Vec::from_iter(chain.map(ToString::to_string)).join(": ")
}
