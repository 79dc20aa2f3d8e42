//! Serves HTTP/2 within the caller's own task, so that a box's requests keep to its turns and end with the connection.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;

use super::Body;

const MAX_STREAMS: u32 = 16;

/// How much of its requests' bodies one connection can make the daemon hold.
const WINDOW: u32 = 256 << 10;

#[derive(Clone)]
struct InSameTask<'a>(mpsc::UnboundedSender<BoxFuture<'a, ()>>);

impl<'a, F: Future<Output = ()> + Send + 'a> hyper::rt::Executor<F> for InSameTask<'a> {
    fn execute(&self, future: F) {
        // The receiver lasts as long as the connection.
        let _ = self.0.send(Box::pin(future));
    }
}

/// A request's body, which is read to its end even if nothing wants it.
///
/// Otherwise the stream is reset after a refusal, and curl reports that in place of the reason.
struct Drained(Option<Incoming>, mpsc::UnboundedSender<Incoming>);

impl hyper::body::Body for Drained {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.0.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map(Incoming::size_hint).unwrap_or_default()
    }
}

impl Drop for Drained {
    fn drop(&mut self) {
        let _ = self.0.take_if(|body| !body.is_end_stream()).map(|body| self.1.send(body));
    }
}

pub async fn serve<F>(
    connection: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request<Body>) -> F,
) -> Option<()>
where
    F: Future<Output = Result<Response<Body>, Infallible>> + Send,
{
    let ((sender, mut started), mut running) = (mpsc::unbounded_channel(), FuturesUnordered::new());
    let mut builder = Builder::new(InSameTask(sender));
    builder.max_concurrent_streams(MAX_STREAMS).max_send_buf_size(WINDOW as usize / 4);
    builder.initial_connection_window_size(WINDOW).initial_stream_window_size(WINDOW);
    let (abandon, mut abandoned) = mpsc::unbounded_channel();
    let drained = |body| Drained(Some(body), abandon.clone()).map_err(io::Error::other).boxed_unsync();
    let answer = |request: Request<Incoming>| answer(request.map(drained));
    let mut serving = std::pin::pin!(builder.serve_connection(TokioIo::new(connection), service_fn(answer)));
    loop {
        tokio::select! {
            served = &mut serving => return served.ok(),
            Some(request) = started.recv() => running.push(request),
            Some(mut body) = abandoned.recv() => {
                running.push(Box::pin(async move { while let Some(Ok(_)) = body.frame().await {} }));
            }
            Some(()) = running.next() => {}
        }
    }
}
