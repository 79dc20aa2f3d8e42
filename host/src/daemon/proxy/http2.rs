//! Serves HTTP/2 within the caller's own task, so that a box's requests keep to its turns and end with the connection.

use std::convert::Infallible;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use hyper::body::Incoming;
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

pub async fn serve<F>(
    connection: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request<Incoming>) -> F,
) -> Option<()>
where
    F: Future<Output = Result<Response<Body>, Infallible>> + Send,
{
    let ((sender, mut started), mut running) = (mpsc::unbounded_channel(), FuturesUnordered::new());
    let mut builder = Builder::new(InSameTask(sender));
    builder.max_concurrent_streams(MAX_STREAMS).max_send_buf_size(WINDOW as usize / 4);
    builder.initial_connection_window_size(WINDOW).initial_stream_window_size(WINDOW);
    let mut serving = std::pin::pin!(builder.serve_connection(TokioIo::new(connection), service_fn(answer)));
    loop {
        tokio::select! {
            served = &mut serving => return served.ok(),
            Some(request) = started.recv() => running.push(request),
            Some(()) = running.next() => {}
        }
    }
}
