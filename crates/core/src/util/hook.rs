//! Wraps user-supplied async callbacks and converts their panics to errors.

use std::{future::Future, panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;

use crate::{BoxFuture, Error};

/// An async callback from `I` to `O`.
#[derive(derive_more::Debug)]
pub struct Hook<I, O> {
    #[debug(skip)]
    function: Arc<dyn Fn(I) -> BoxFuture<'static, Result<O, Error>> + Send + Sync>,
    identity: Option<u64>,
}

impl<I, O> Hook<I, O> {
    /// Wraps `function`. If it panics, the hook returns an error.
    pub fn new<F>(function: impl Fn(I) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<O, Error>> + Send + 'static,
    {
        Self { function: Arc::new(move |input| Box::pin(function(input))), identity: None }
    }

    /// Sets `identity`. Hooks with equal identities count as one approver, which is called once. Without an identity,
    /// only clones are equal.
    pub fn with_identity(self, identity: u64) -> Self {
        Self { identity: Some(identity), ..self }
    }

    pub(crate) async fn call(&self, input: I) -> Result<O, Error> {
        catch_panic(async { (self.function)(input).await }).await
    }

    pub(crate) fn is_same_hook(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.function, &other.function) || (self.identity.is_some() && self.identity == other.identity)
    }
}

impl<I, O> Clone for Hook<I, O> {
    fn clone(&self) -> Self {
        Self { function: self.function.clone(), identity: self.identity }
    }
}

/// Converts a panic in `future` to an error.
pub(crate) fn catch_panic<O, E: From<Error>>(
    future: impl Future<Output = Result<O, E>>,
) -> impl Future<Output = Result<O, E>> {
    AssertUnwindSafe(future)
        .catch_unwind()
        .map(|result| result.unwrap_or_else(|panic| Err(Error::from_panic(panic).into())))
}
