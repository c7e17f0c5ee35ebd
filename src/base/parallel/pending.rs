use std::pin::Pin;
use std::task::{Context, Poll};

use futures::future::BoxFuture;

use crate::base::error::Result;

/// A result that is on its way. Dropping it cancels the work.
///
/// A thread blocks for it with [`Self::wait`], and a task on the pool awaits it.
#[must_use]
pub(crate) struct Pending<T>(BoxFuture<'static, Result<T>>);

impl<T> Pending<T> {
    /// `work` is done by whoever waits for it.
    pub fn new(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(Box::pin(work))
    }

    pub fn wait(self) -> Result<T> {
        futures_lite::future::block_on(self)
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.0.as_mut().poll(context)
    }
}
