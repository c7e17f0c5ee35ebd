//! Progress and warnings, for whoever waits for a job.

/// Follows a job for the person who waits for it.
pub(crate) trait Observer: Send + Sync {
    /// A stage starts. `total` is how many bytes it will get through, if that is known.
    fn begin(&self, _stage: &str, _total: Option<u64>) {}
    /// The stage got through more bytes.
    fn advance(&self, _bytes: u64) {}
    /// Something may not be as the person expects.
    fn warn(&self, _message: &str) {}
    /// Something was decided on the person's behalf.
    fn note(&self, _message: &str) {}
}

/// Reports to nobody.
pub(crate) struct Unobserved;

impl Observer for Unobserved {}

/// Hands the warnings to a function, and reports nothing else.
pub(crate) struct Warnings<F>(pub F);

impl<F: Fn(&str) + Send + Sync> Observer for Warnings<F> {
    fn warn(&self, message: &str) {
        self.0(&super::text::printable(message));
    }
}
