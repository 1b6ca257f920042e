//! An answer's body that can break off half-way.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use anyhow::{Error, anyhow};
use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming};

use super::{Exchange, Shared, Trouble};

pub(super) struct Tearing {
    body: Incoming,
    shared: Arc<Shared>,
    exchange: Arc<Exchange>,
    state: State,
}

enum State {
    Whole,
    Torn,
    Flushed,
}

impl Tearing {
    pub(super) fn new(body: Incoming, shared: Arc<Shared>, exchange: Arc<Exchange>) -> Self {
        Self { body, shared, exchange, state: State::Whole }
    }
}

impl Body for Tearing {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        match self.state {
            State::Whole => {}
            // hyper flushes when the body makes it wait, and discards its buffer on an error.
            State::Torn => {
                self.state = State::Flushed;
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            State::Flushed => return Poll::Ready(Some(Err(anyhow!("torn")))),
        }
        let Some(mut frame) = ready!(Pin::new(&mut self.body).poll_frame(context)?) else {
            return Poll::Ready(None);
        };
        if self.shared.trouble_for(&self.exchange) == Some(Trouble::TearWatches)
            && let Some(data) = frame.data_mut()
        {
            data.truncate(data.len() / 2);
            let _ = self.exchange.trouble.set(Trouble::TearWatches);
            self.state = State::Torn;
        }
        Poll::Ready(Some(Ok(frame)))
    }
}
