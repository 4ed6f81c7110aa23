//! The read-only web server. It shows what the loop has published, and can change nothing.

mod bars;
mod connections;
mod jobs;
mod metrics;
mod nodes;
mod page;
#[cfg(test)]
mod tests;
mod timeline;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::{self, HeaderValue};
use axum::middleware::map_response;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};

use crate::control::status::Status;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; \
    img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Replies that go over the whole pool are made one at a time, so that readers cannot take the
/// processors from the planner.
const RENDERS_AT_ONCE: usize = 1;

#[derive(Clone)]
struct Shared {
    status: watch::Receiver<Status>,
    renders: Arc<Semaphore>,
}

pub async fn serve(listener: TcpListener, status: watch::Receiver<Status>) {
    let asset =
        |kind, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    let routes = Router::new()
        .route("/", get(home))
        .route(
            "/healthz",
            get(async |State(it): State<Shared>| verdict(it.status.borrow().health())),
        )
        .route(
            "/readyz",
            get(async |State(it): State<Shared>| verdict(it.status.borrow().readiness())),
        )
        .route("/api/plan", get(plan))
        .route("/metrics", get(metrics))
        .route("/page.css", asset("text/css; charset=utf-8", include_str!("page.css")))
        .route("/page.js", asset("text/javascript; charset=utf-8", include_str!("page.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
        .layer(map_response(harden))
        .with_state(Shared { status, renders: Arc::new(Semaphore::new(RENDERS_AT_ONCE)) });
    connections::serve(listener, routes).await;
}

async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn verdict(result: Result<(), String>) -> Response {
    match result {
        Ok(()) => "ok\n".into_response(),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n").into_response(),
    }
}

async fn home(State(shared): State<Shared>, Query(view): Query<page::View>) -> Response {
    shared
        .render(move |status| Html(page::render(status, &view).into_string()).into_response())
        .await
}

async fn plan(State(shared): State<Shared>) -> Response {
    let json = |status: &Status| {
        let Some((decision, _)) = &status.latest else { return verdict(status.readiness()) };
        match serde_json::to_string(&decision.plan) {
            Ok(text) => ([(header::CONTENT_TYPE, "application/json")], text).into_response(),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    };
    shared.render(json).await
}

async fn metrics(State(shared): State<Shared>) -> Response {
    let status = shared.status.borrow().clone();
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render(&status)).into_response()
}

impl Shared {
    /// Works on a copy, so that the loop never waits for a reader.
    async fn render(self, work: impl FnOnce(&Status) -> Response + Send + 'static) -> Response {
        let turn = self.renders.acquire_owned().await;
        let status = self.status.borrow().clone();
        let reply = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work(&status)
        });
        reply.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
    }
}
