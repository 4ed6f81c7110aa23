//! Accepts connections, within limits on their number and their time. The listener shares the
//! process's file descriptors with the tools, so without limits its clients could stop the polling.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

/// The tools take up to about 150 descriptors at once, so this fits under a limit of 256.
const MAX_CONNECTIONS: usize = 64;

/// When all places are taken, the oldest connection gives way once it has had this long. So idle
/// ones cannot keep a health check out, and a burst of real requests is still answered.
const MIN_CONNECTION_TIME: Duration = Duration::from_millis(500);

/// A request is a few hundred bytes, which a client sends as soon as it has connected.
const MAX_REQUEST_TIME: Duration = Duration::from_secs(10);

/// For the request and the reply together. The largest reply is a plan of some megabytes.
const MAX_CONNECTION_TIME: Duration = Duration::from_secs(60);

pub async fn serve(mut listener: impl Listener, routes: Router) {
    let mut open = VecDeque::<(Instant, JoinHandle<()>)>::new();
    loop {
        let (stream, _) = listener.accept().await;
        open.retain(|(_, task)| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some((since, mut oldest)) = open.pop_front()
            && timeout_at(since + MIN_CONNECTION_TIME, &mut oldest).await.is_err()
        {
            oldest.abort();
            // Its descriptor is free only when the task has ended.
            let _ = oldest.await;
        }
        open.push_back((Instant::now(), tokio::spawn(answer(stream, routes.clone()))));
    }
}

/// Answers one request. A client that goes wrong harms only itself, so that is not logged.
async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) {
    let connection = http1::Builder::new()
        .keep_alive(false)
        .timer(TokioTimer::new())
        .header_read_timeout(MAX_REQUEST_TIME)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    let _ = timeout(MAX_CONNECTION_TIME, connection).await;
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
    use tokio::sync::mpsc;
    use tokio::time::sleep;

    use super::*;

    const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n";
    const BUFFER_BYTES: usize = 1024;

    struct Pipes(mpsc::UnboundedReceiver<DuplexStream>);

    impl Listener for Pipes {
        type Io = DuplexStream;
        type Addr = ();

        async fn accept(&mut self) -> (DuplexStream, ()) {
            (self.0.recv().await.unwrap(), ())
        }

        fn local_addr(&self) -> std::io::Result<()> {
            Ok(())
        }
    }

    /// Returns a way to connect to a server whose reply is more than a pipe holds.
    fn server() -> impl Fn() -> DuplexStream {
        let (sender, receiver) = mpsc::unbounded_channel();
        let routes = Router::new().route("/", get(async || "x".repeat(4 * BUFFER_BYTES) + "end"));
        tokio::spawn(serve(Pipes(receiver), routes));
        move || {
            let (ours, theirs) = duplex(BUFFER_BYTES);
            sender.send(theirs).unwrap();
            ours
        }
    }

    async fn is_answered(stream: &mut DuplexStream) -> bool {
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        reply.ends_with("end")
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_never_comes_or_never_ends_is_cut_off() {
        let connect = server();
        let began = Instant::now();
        assert!(!is_answered(&mut connect()).await);
        assert_eq!(began.elapsed(), MAX_REQUEST_TIME);

        let (mut slow, began) = (connect(), Instant::now());
        slow.write_all(b"GET / HTTP/1.1\r\nA: ").await.unwrap();
        while slow.write_all(b"a").await.is_ok() {
            sleep(Duration::from_secs(1)).await;
        }
        assert!(began.elapsed() <= MAX_REQUEST_TIME + Duration::from_secs(1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_reply_that_is_not_read_in_time_is_cut_off() {
        let (connect, second) = (server(), Duration::from_secs(1));
        for (delay, answered) in
            [(MAX_CONNECTION_TIME - second, true), (MAX_CONNECTION_TIME + second, false)]
        {
            let mut stream = connect();
            stream.write_all(REQUEST).await.unwrap();
            sleep(delay).await;
            assert_eq!(is_answered(&mut stream).await, answered);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn idle_connections_give_way_to_a_request() {
        let (connect, began) = (server(), Instant::now());
        let mut idle: Vec<_> = (0..MAX_CONNECTIONS).map(|_| connect()).collect();
        let mut stream = connect();
        stream.write_all(REQUEST).await.unwrap();
        assert!(is_answered(&mut stream).await);
        assert_eq!(began.elapsed(), MIN_CONNECTION_TIME);
        assert!(idle[0].write_all(b"G").await.is_err() && idle[1].write_all(b"G").await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_of_more_requests_than_places_is_answered_in_full() {
        let connect = server();
        let asks = (0..3 * MAX_CONNECTIONS).map(|_| async {
            let mut stream = connect();
            stream.write_all(REQUEST).await.unwrap();
            is_answered(&mut stream).await
        });
        assert!(futures_util::future::join_all(asks).await.into_iter().all(|answered| answered));
    }
}
