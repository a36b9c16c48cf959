//! How dbt itself fails: a message on stderr and an exit status.

use std::fmt::Display;
use std::io::{self, Write};

use crate::linux::LaunchError;

pub enum Failure {
    Message {
        text: String,
        status: u8,
    },
    /// Also stands for `--help` and `--version`, which clap hands back as errors.
    Parser(clap::Error),
}

impl Failure {
    /// A command could not do its work.
    pub fn new(text: impl Display) -> Self {
        Self::Message { text: text.to_string(), status: 1 }
    }

    /// For `map_err`: puts the file or the action concerned before an error.
    pub fn about<E: Display>(subject: impl Display) -> impl FnOnce(E) -> Self {
        move |error| Self::new(format_args!("{subject}: {error}"))
    }

    /// Prints the message, unless the stream is closed, and returns the exit status.
    pub fn report(self) -> i32 {
        match self {
            Self::Message { text, status } => {
                let _ = io::stderr().write_all(format!("dbt: {text}\n").as_bytes());
                status.into()
            }
            Self::Parser(error) => {
                let _ = error.print();
                error.exit_code()
            }
        }
    }
}

impl From<clap::Error> for Failure {
    fn from(error: clap::Error) -> Self {
        Self::Parser(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(error)
    }
}

impl From<LaunchError> for Failure {
    fn from(error: LaunchError) -> Self {
        Self::Message { text: error.to_string(), status: error.exit_status() }
    }
}
