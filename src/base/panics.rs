//! Turning panics into errors, so that a run ends in order and blames the right party.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::error::{Error, ErrorKind, Result};

thread_local! {
    static BLAMES_DATA: Cell<bool> = const { Cell::new(false) };
}

/// Runs our own code. A panic in it is a bug.
pub(crate) fn catch_bugs<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch(work).unwrap_or_else(|message| {
        let error = Error::new(ErrorKind::Bug, format!("this is a bug in shardctl: {message}"));
        Err(error.with_help("the data is not at fault; please report the command and this message"))
    })
}

/// Runs another crate's codec on untrusted bytes. Some of them panic on damage, so the data is blamed.
pub(crate) fn catch_bad_data<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = BLAMES_DATA.replace(true);
    let result = catch(work);
    BLAMES_DATA.set(outer);
    result.unwrap_or_else(|message| Err(Error::data(format!("the data cannot be decoded: {message}"))))
}

/// Whether a panic on this thread would be blamed on the data, so that its location helps nobody.
pub(crate) fn blames_data() -> bool {
    BLAMES_DATA.get()
}

fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no reason given").to_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::parallel::Pool;

    #[test]
    fn a_panic_is_a_bug_unless_a_foreign_codec_raised_it() {
        let pool = Pool::shared(1).unwrap();
        let fail = || -> Result<()> { unreachable!("on purpose") };
        let ours = pool.spawn(async move { fail() }).wait().unwrap_err();
        let theirs = pool.spawn(async move { catch_bad_data(fail) }).wait().unwrap_err();
        assert_eq!((ours.kind(), theirs.kind()), (ErrorKind::Bug, ErrorKind::Data));
        assert!(ours.to_string().contains("on purpose"));
    }
}
