use super::Outcome;
use super::terminal::Terminal;
use crate::context::Context;
use crate::error::{Error, Result};

/// Not built yet
#[derive(clap::Args)]
pub(super) struct Cache {}

impl Cache {
    pub fn run(self, _: &Context, _: &Terminal) -> Result<Outcome> {
        Err(Error::usage("this command is not built yet"))
    }
}
