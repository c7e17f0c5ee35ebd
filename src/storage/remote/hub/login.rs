//! The token, from where `huggingface_hub` looks for it, and what the Hub means by a refusal.

use std::io::ErrorKind;
use std::path::PathBuf;

use http::HeaderValue;
use reqwest::Response;

use crate::base::error::{At, Error, Result};
use crate::storage::remote::web::header;

const LOG_IN: &str = "set HF_TOKEN, or run `hf auth login`";

#[derive(Clone)]
pub(in crate::storage::remote) enum Token {
    /// The name of an environment variable, and its value.
    Variable(&'static str, String),
    /// This file is read for each request, so that a login counts in a process that is running.
    Saved(PathBuf),
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

impl Token {
    pub fn find() -> Self {
        let home = std::env::home_dir().unwrap_or_default();
        let path = |name| {
            let path = PathBuf::from(variable(name)?);
            Some(path.strip_prefix("~").map_or(path.clone(), |inside| home.join(inside)))
        };
        let given = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]
            .into_iter()
            .find_map(|name| Some(Self::Variable(name, variable(name)?)));
        given.unwrap_or_else(|| {
            let cache = path("XDG_CACHE_HOME").unwrap_or_else(|| home.join(".cache"));
            let folder = path("HF_HOME").unwrap_or_else(|| cache.join("huggingface"));
            Self::Saved(path("HF_TOKEN_PATH").unwrap_or_else(|| folder.join("token")))
        })
    }

    fn place(&self) -> String {
        match self {
            Self::Variable(name, _) => (*name).to_owned(),
            Self::Saved(path) => path.display().to_string(),
        }
    }

    /// The value of the `Authorization` header, if there is a token.
    pub fn authorization(&self) -> Result<Option<HeaderValue>> {
        let text = match self {
            Self::Variable(_, text) => text.clone(),
            Self::Saved(path) => match std::fs::read_to_string(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
                read => read.at(path.display())?,
            },
        };
        if text.trim().is_empty() {
            return Ok(None);
        }
        let mut value = HeaderValue::from_str(&format!("Bearer {}", text.trim())).map_err(|_| {
            Error::usage("this is not a token: it holds a control character").at(self.place())
        })?;
        value.set_sensitive(true);
        Ok(Some(value))
    }

    /// The error for an answer that is about the repository as a whole. The Hub's own words are not repeated.
    pub fn explain(&self, response: &Response) -> Option<Error> {
        let (status, code) =
            (response.status().as_u16(), header(response, "x-error-code").unwrap_or_default());
        let message = header(response, "x-error-message").unwrap_or_default();
        let (cause, help) = match (code, status) {
            ("RevisionNotFound", _) => {
                let error = Error::usage("the repository has no such branch, tag or commit");
                return Some(
                    error.with_help("a version of a shardctl dataset follows the revision: NAME@main@3"),
                );
            }
            ("GatedRepo", _) => ("the repository is gated", "ask for access on its page on the Hub"),
            (_, 401) if message.starts_with("Invalid credentials") => {
                let error =
                    Error::environment(format!("the Hub does not accept the token in {}", self.place()));
                return Some(error.with_help(LOG_IN));
            }
            (_, 403) if message.contains("is disabled") => {
                return Some(Error::environment("the Hub has disabled the repository"));
            }
            ("RepoNotFound", _) | (_, 401) => {
                ("there is no such repository, or it is private", "check its name")
            }
            (_, 403) => ("the Hub denies access to the repository", "check who may read it"),
            _ => return None,
        };
        Some(Error::environment(cause).with_help(match self.authorization() {
            Ok(Some(_)) => format!("{help}, and see that the token in {} may read it", self.place()),
            _ => format!("{help}; no token was found: {LOG_IN}"),
        }))
    }
}
