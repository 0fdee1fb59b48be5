//! Work that borrows from itself, and stops between its caller's requests. It runs on the caller's thread.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

pub struct Coroutine<Request, Reply> {
    body: Pin<Box<dyn Future<Output = ()> + Send>>,
    port: Port<Request, Reply>,
}

/// Where the one message that is under way lies.
pub struct Port<Request, Reply>(Arc<Mutex<(Option<Request>, Option<Reply>)>>);

impl<Request, Reply> Coroutine<Request, Reply> {
    /// Nothing runs until the first call.
    pub fn new<Body>(body: impl FnOnce(Port<Request, Reply>) -> Body) -> Self
    where
        Body: Future<Output = ()> + Send + 'static,
    {
        let slots = Arc::new(Mutex::new((None, None)));
        Coroutine { body: Box::pin(body(Port(slots.clone()))), port: Port(slots) }
    }

    /// Runs the body until it waits for another request, or ends. It may not be called again once it has ended.
    pub fn call(&mut self, request: Request) -> Reply {
        self.port.slots().0 = Some(request);
        _ = self.body.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        self.port.slots().1.take().expect("the body replies to each request")
    }
}

impl<Request, Reply> Port<Request, Reply> {
    fn slots(&self) -> MutexGuard<'_, (Option<Request>, Option<Reply>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for the next request.
    pub async fn request(&self) -> Request {
        poll_fn(|_| self.slots().0.take().map_or(Poll::Pending, Poll::Ready)).await
    }

    pub fn reply(&self, reply: Reply) {
        self.slots().1 = Some(reply);
    }
}
