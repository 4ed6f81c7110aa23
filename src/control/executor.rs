//! Carries out a reconciler's orders in real time, side by side.

use std::future::pending;
use std::ops::Deref;

use futures_util::future::{FutureExt, LocalBoxFuture};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep_until};

use crate::apply::{self, Progress};
use crate::pool::Act;
use crate::reconcile::{Now, Order, Reconciler};
use crate::units::Time;

pub(super) struct Executor<'a> {
    pub reconciler: Reconciler,
    pub clock: Clock,
    running: FuturesUnordered<LocalBoxFuture<'a, (Order, Progress)>>,
}

impl<'a> Executor<'a> {
    pub fn new(reconciler: Reconciler) -> Self {
        Self { reconciler, clock: Clock::new(), running: FuturesUnordered::new() }
    }

    /// Starts orders as they fall due, until one ends. Dropping the future loses nothing, but
    /// orders advance only while one is awaited.
    pub async fn next<A: Act>(
        &mut self,
        pool: &(impl Deref<Target = A> + Clone + 'a),
    ) -> (Order, Progress) {
        loop {
            while let Some((order, authority)) = self.reconciler.start(self.clock.now()) {
                let pool = pool.clone();
                let drive = async move {
                    let progress = apply::drive(&*pool, &order.node, &order.goal, authority).await;
                    (order, progress)
                };
                self.running.push(drive.boxed_local());
            }
            let due = self.reconciler.next_due().map(|due| self.clock.started + due);
            tokio::select! {
                biased;
                Some((order, mut progress)) = self.running.next() => {
                    self.reconciler.finish(&order, &mut progress, self.clock.now());
                    return (order, progress);
                }
                () = when(due.map(sleep_until)) => {}
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Clock {
    started: Instant,
    /// The pool's time at the last poll. Saved files and simulations have their own.
    polled: (Time, Instant),
}

impl Clock {
    pub fn new() -> Self {
        Self { started: Instant::now(), polled: (Time::now(), Instant::now()) }
    }

    pub fn set(&mut self, time: Time) {
        self.polled = (time, Instant::now());
    }

    pub fn now(&self) -> Now {
        Now { uptime: self.started.elapsed(), time: self.polled.0 + self.polled.1.elapsed() }
    }
}

/// Never ends if there is nothing to wait for.
pub(super) async fn when<F: Future>(event: Option<F>) -> F::Output {
    match event {
        Some(event) => event.await,
        None => pending().await,
    }
}
