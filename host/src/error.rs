//! The one error that every call returns.

use std::io;

use boxlink_protocol::message::Failure;
use boxlink_protocol::status;
use boxlink_protocol::{os, session};
use serde::{Deserialize, Serialize};

use crate::printable;

/// A result whose error is [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// What kind of thing went wrong, for a caller to act on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// boxlink could not do it.
    Failed,
    /// The link was lost part way. The work may have been done in full, in part or not at all.
    OutcomeUnknown,
    /// A name, option or value is not valid.
    Usage,
    /// No box has that name.
    NoSuchBox,
    /// The box was not removed or restarted, because that would lose or interrupt work.
    UnsavedWork,
    /// The rules, or the user, refused it.
    Denied,
    /// It needed an answer, and none came.
    Unanswered,
    /// The box has no such program.
    NotFound,
    /// The program cannot be run.
    NotExecutable,
    /// The box's guest is of an earlier release, which lacks this.
    Unsupported,
}

/// What failed, why, and where possible the command that mends it. Its text is safe to print.
#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    unknown_host: Option<Box<UnknownHost>>,
}

/// An SSH server whose key the user has not confirmed. See [`Client::trust`](crate::Client::trust).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("the key of {name} is not known; it is {fingerprint}")]
pub struct UnknownHost {
    /// The server, as `known_hosts` spells it.
    pub name: String,
    /// Its public key, as `known_hosts` spells it.
    pub key: String,
    /// The key's SHA-256 fingerprint.
    pub fingerprint: String,
    /// The file that the key would be added to.
    pub file: std::path::PathBuf,
}

impl Error {
    /// An error of any kind. Characters in `message` that a terminal would act on are escaped.
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: printable(&message.to_string()).into_owned(), unknown_host: None }
    }

    /// An [`ErrorKind::Failed`].
    pub fn failed(message: impl ToString) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// An [`ErrorKind::Usage`].
    pub fn usage(message: impl ToString) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    /// For `map_err`: says what the system would not do.
    pub fn cannot<E: Into<io::Error>>(action: impl std::fmt::Display) -> impl FnOnce(E) -> Self {
        move |error| Self::failed(format_args!("cannot {action}: {}", os::reason(&error.into())))
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The same error, caused by an unknown key.
    #[doc(hidden)]
    #[must_use]
    pub fn about(self, host: UnknownHost) -> Self {
        Self { unknown_host: Some(host.into()), ..self }
    }

    /// The server to ask the user about, if all that is wrong is that its key is not known.
    pub fn unknown_host(&self) -> Option<&UnknownHost> {
        self.unknown_host.as_deref()
    }

    /// The status that the command line exits with.
    pub fn exit_code(&self) -> u8 {
        match self.kind {
            ErrorKind::Usage => 2,
            ErrorKind::Failed
            | ErrorKind::Unsupported
            | ErrorKind::OutcomeUnknown
            | ErrorKind::NoSuchBox
            | ErrorKind::UnsavedWork => status::FAILED,
            ErrorKind::Unanswered => 75,
            ErrorKind::Denied => 77,
            ErrorKind::NotExecutable => status::NOT_EXECUTABLE,
            ErrorKind::NotFound => status::NOT_FOUND,
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure {
            Failure::NotFound(_) => ErrorKind::NotFound,
            Failure::NotExecutable(_) => ErrorKind::NotExecutable,
            Failure::Unsupported => ErrorKind::Unsupported,
            Failure::Failed(_) => ErrorKind::Failed,
        };
        Self::new(kind, format_args!("{:.2000}", failure.to_string()))
    }
}

impl From<session::Error> for Error {
    fn from(error: session::Error) -> Self {
        match error {
            session::Error::Busy(_) => Self::failed(format_args!("the box is too busy: {error}")),
            _ => Self::new(
                ErrorKind::OutcomeUnknown,
                format_args!("lost touch with the box ({error}): outcome unknown"),
            ),
        }
    }
}
