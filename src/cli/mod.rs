//! The command line: arguments in, and summaries, progress and exit codes out. No logic.

mod cache;
mod cat;
mod convert;
mod curate;
mod dedup;
mod diff;
mod export;
mod flags;
mod gc;
mod index;
mod info;
mod markdown;
mod protect;
mod stats;
mod store_flags;
mod stream_flags;
mod terminal;
mod upload;
mod values;
mod verify;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::sync::Arc;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use terminal::Terminal;

use crate::base::error::{ErrorKind, Result};
use crate::base::panics::catch_bugs;
use crate::storage::Context;

const EXIT_CODES: &str = "\
A DATASET is a folder, or an s3://, gs://, az:// or (to read) http(s):// URL. DATASET@N is its \
version N, DATASET@NAME the version with that name, and DATASET@HASH the one whose manifest has that hash.

Exit codes: 0 done, 1 the data is at fault, 2 wrong usage, 3 the environment is at fault, \
101 a bug in shardctl.";

/// Turns training datasets into checked, streaming-optimised shards
#[derive(Parser)]
#[command(name = "shardctl", version, after_help = EXIT_CODES, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object in place of the summary
    #[arg(long, global = true, help_heading = "General")]
    json: bool,
    /// Print no summary, progress or notes
    #[arg(short, long, global = true, help_heading = "General")]
    quiet: bool,
    /// How many threads to work on; it never changes the result [default: one a core]
    #[arg(long, global = true, value_name = "N", help_heading = "General")]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    store: store_flags::StoreFlags,
}

#[derive(Subcommand)]
enum Command {
    Convert(convert::Convert),
    Dedup(dedup::Dedup),
    Index(index::Index),
    Verify(verify::Verify),
    Protect(protect::Protect),
    /// Copy a dataset to a bucket or a folder, sending only what is not there
    ///
    /// With --overwrite, the blocks that the version there has are pointed at and not sent. If it is
    /// cut off, run it again and it continues.
    Upload(upload::Upload),
    /// Copy a dataset into a folder, fetching only what is not there
    ///
    /// With --overwrite, it brings an earlier download up to date. If it is cut off, run it again and
    /// it continues.
    Download(upload::Upload),
    Select(curate::Select),
    Remove(curate::Remove),
    Split(curate::Split),
    Tag(curate::Tag),
    AddColumns(curate::AddColumns),
    Update(curate::Update),
    Info(info::ShowInfo),
    Stats(stats::Stats),
    Cat(cat::Cat),
    Export(export::Export),
    Diff(diff::Diff),
    Gc(gc::Gc),
    Cache(cache::Cache),
    /// Print a shell's completion script
    Completions {
        shell: clap_complete::Shell,
    },
}

/// How a command ends that had no error.
#[derive(Clone, Copy)]
enum Outcome {
    Done = 0,
    /// It found damage, or a gate failed.
    DataAtFault = 1,
}

fn program() -> clap::Command {
    store_flags::with_storage_class(Arguments::command())
}

/// Runs the command line `arguments`, the program's name first, and gives the exit code.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let parsed = (program().try_get_matches_from(arguments))
        .and_then(|matches| Ok((Arguments::from_arg_matches(&matches)?, matches)));
    let (arguments, matches) = match parsed {
        Ok(parsed) => parsed,
        Err(error) => {
            // With a closed pipe there is nobody to tell.
            let _ = error.print();
            return if error.use_stderr() { 2 } else { 0 };
        }
    };
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !crate::base::panics::blames_data() {
            report_panic(panic);
        }
    }));
    let terminal = Arc::new(Terminal::new(arguments.json, arguments.quiet));
    match catch_bugs(|| dispatch(arguments, &matches, &terminal)) {
        Ok(outcome) => outcome as u8,
        Err(error) => {
            terminal.error(&error);
            match error.kind() {
                ErrorKind::Data => 1,
                ErrorKind::Usage => 2,
                ErrorKind::Environment | ErrorKind::Conflict => 3,
                ErrorKind::Bug => 101,
            }
        }
    }
}

fn dispatch(arguments: Arguments, matches: &ArgMatches, terminal: &Arc<Terminal>) -> Result<Outcome> {
    let context = &Context {
        observer: terminal.clone(),
        store_options: arguments.store.options(matches),
        ..Context::new(arguments.threads)?
    };
    match arguments.command {
        Command::Convert(command) => command.run(context, terminal)?,
        Command::Verify(command) => return command.run(context, terminal),
        Command::Protect(command) => command.run(context, terminal)?,
        Command::Dedup(command) => return command.run(context, terminal),
        Command::Upload(command) | Command::Download(command) => return command.run(context, terminal),
        Command::Select(command) => command.run(context, terminal)?,
        Command::Remove(command) => command.run(context, terminal)?,
        Command::Split(command) => command.run(context, terminal)?,
        Command::Tag(command) => command.run(context, terminal)?,
        Command::AddColumns(command) => command.run(context, terminal)?,
        Command::Update(command) => command.run(context, terminal)?,
        Command::Export(command) => return command.run(context, terminal),
        Command::Diff(command) => return command.run(context, terminal),
        Command::Gc(command) => return command.run(context, terminal),
        Command::Cache(command) => return command.run(context, terminal),
        Command::Index(command) => command.run(context, terminal)?,
        Command::Info(command) => command.run(context, terminal)?,
        Command::Stats(command) => command.run(context, terminal)?,
        Command::Cat(command) => command.run(context, terminal)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut program(), "shardctl", &mut script);
            terminal.stream([Ok(script)])?;
        }
    }
    Ok(Outcome::Done)
}
