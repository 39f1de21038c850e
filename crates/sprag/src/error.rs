//! The library's one error, and its way into and out of an op.

use std::fmt;

use serde::{Serialize, Serializer};
use sprag_core::{Address, Code};
use sprag_runtime::Failure;

use crate::{Report, Value};

/// A refused request, a failed step, or a run that did not complete.
///
/// ```
/// let error = sprag::Error::new("out_of_stock", "there are 2 left").with_hint("order fewer");
/// assert_eq!((error.code(), error.message()), ("out_of_stock", "there are 2 left"));
/// ```
#[derive(Clone)]
pub struct Error(Box<Inner>);

#[derive(Clone)]
struct Inner {
    error: sprag_core::Error,
    mark: Option<Mark>,
    report: Option<Report>,
}

/// What sets an error apart from a known failure. It is the error's `source`, so wrappers such as `anyhow` keep it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mark {
    Stopped,
    Uncertain,
}

impl Error {
    /// An op's failure. `code` is what `retry.on`, `on_error.on` and callers match.
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self::of(code.into(), message)
    }

    /// The failure of a write that may have happened, as when a request got no reply. From an [`Effect::Once`] op it
    /// parks the run as [`Status::Uncertain`]. From any other it is a plain failure.
    ///
    /// [`Effect::Once`]: crate::Effect::Once
    /// [`Status::Uncertain`]: crate::Status::Uncertain
    pub fn uncertain(code: &str, message: impl Into<String>) -> Self {
        Self::new(code, message).marked(Mark::Uncertain)
    }

    /// Adds what to do next.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.error.hint = Some(hint.into().into());
        self
    }

    /// The stable name of this kind of error, such as `timeout` or `invalid_input`.
    pub fn code(&self) -> &str {
        self.0.error.code.as_str()
    }

    /// What happened.
    pub fn message(&self) -> &str {
        &self.0.error.message
    }

    /// The address of the step at which it happened.
    pub fn step(&self) -> Option<&str> {
        self.0.error.step.as_ref().map(Address::as_str)
    }

    /// What to do next.
    pub fn hint(&self) -> Option<&str> {
        self.0.error.hint.as_deref()
    }

    /// What the step had when it failed, such as a command's output.
    pub fn value(&self) -> Option<&Value> {
        self.0.error.value.as_deref()
    }

    /// From [`Run::outputs`](crate::Run::outputs), the run's report.
    pub fn report(&self) -> Option<&Report> {
        self.0.report.as_ref()
    }

    /// Whether this is no failure, but the [`Context`](crate::Context) telling an op to stop. Return it as it is.
    pub fn is_stop(&self) -> bool {
        self.0.mark == Some(Mark::Stopped)
    }

    pub(crate) fn of(code: Code, message: impl Into<String>) -> Self {
        Self::wrap(sprag_core::Error::new(code, message))
    }

    /// It is no `From`, which would show the internal type.
    pub(crate) fn wrap(error: sprag_core::Error) -> Self {
        Self(Box::new(Inner { error, mark: None, report: None }))
    }

    pub(crate) fn stopped() -> Self {
        Self::of(Code::Cancelled, "the step is being stopped").marked(Mark::Stopped)
    }

    pub(crate) fn with_report(mut self, report: Report) -> Self {
        self.0.report = Some(report);
        self
    }

    fn marked(mut self, mark: Mark) -> Self {
        self.0.mark = Some(mark);
        self
    }

    /// What the runtime's context gave an op.
    pub(crate) fn from_failure(failure: Failure) -> Self {
        match failure {
            Failure::Stopped | Failure::NotStarted => Self::stopped(),
            Failure::Uncertain(error) => Self::wrap(error).marked(Mark::Uncertain),
            Failure::Failed(error)
            | Failure::Fault(error)
            | Failure::Again { reason: error, .. }
            | Failure::Pending { reason: error, .. } => Self::wrap(error),
            Failure::Ask(_) | Failure::Waits(_) => {
                Self::of(Code::Internal, "a context gave a wait in place of an error")
            }
        }
    }
}

/// How an op that returned `error` has ended. The first [`Error`] among its causes gives the code.
pub(crate) fn to_failure(error: &(dyn std::error::Error + 'static)) -> Failure {
    let causes = || std::iter::successors(Some(error), |error| error.source()).take(MAX_CAUSES);
    let mut message = String::new();
    let mut failed = sprag_core::Error::new(Code::Failed, "");
    for cause in causes().filter(|cause| !cause.is::<Mark>()) {
        let own = cause.downcast_ref::<Error>();
        let text = own.map_or_else(|| cause.to_string(), |own| own.message().to_owned());
        // Many errors print their cause themselves.
        if !message.contains(&text) {
            message = if message.is_empty() { text } else { format!("{message}: {text}") };
        }
        if let Some(own) = own {
            failed = own.0.error.clone();
            // The steps of another run are no places in this one.
            failed.step.take_if(|_| own.report().is_some());
            break;
        }
    }
    match causes().find_map(|cause| cause.downcast_ref()) {
        Some(Mark::Stopped) => Failure::Stopped,
        Some(Mark::Uncertain) => Failure::Uncertain(sprag_core::Error { message, ..failed }),
        None => Failure::Failed(sprag_core::Error { message, ..failed }),
    }
}

/// How far a chain of causes is followed.
const MAX_CAUSES: usize = 64;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.error.fmt(f)
    }
}

/// It is what `unwrap` and a failing `main` print, so it reads as text.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {self}", self.code())?;
        self.hint().map_or(Ok(()), |hint| write!(f, " (hint: {hint})"))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.mark.as_ref().map(|mark| mark as _)
    }
}

/// `{code, message, step, hint}`, and `value` if it has one.
impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.error.serialize(serializer)
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stopped => "the run told the op to stop",
            Self::Uncertain => "the write may have happened",
        })
    }
}

impl std::error::Error for Mark {}
