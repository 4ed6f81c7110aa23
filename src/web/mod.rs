//! The read-only web server. It shows what the loop has published, and can change nothing.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::watch;

pub async fn serve(listener: TcpListener, ready: watch::Receiver<bool>) {
    let readyz = async move || match *ready.borrow() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the last poll was not good\n"),
    };
    let routes =
        Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readyz));
    let _ = axum::serve(listener, routes).await;
}
