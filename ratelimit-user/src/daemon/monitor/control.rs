//! The control API's routes for watching. Streams are JSON lines.

use std::collections::HashMap;
use std::convert::Infallible;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::Router;
use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::{Stream, StreamExt, stream};
use jiff::Timestamp;
use rustix::net::netdevice::index_to_name;
use serde::Serialize;
use tokio::sync::broadcast::{Receiver, error::RecvError};

use super::lock;
use crate::api::{CaptureQuery, SourcesQuery};
use crate::config::{Invalid, parse_duration};
use crate::daemon::Daemon;
use crate::daemon::server::respond;
use crate::kernel::Clock;
use crate::observe::capture::Captured;
use crate::observe::{Event, EventKind, Sighting};

type Asked<T> = Result<Query<T>, QueryRejection>;

pub fn routes() -> Router<Daemon> {
    let dashboard = |State(daemon): State<Daemon>| async move { respond(daemon.dashboard().await) };
    Router::new()
        .route("/v1/dashboard", get(dashboard))
        .route("/v1/sources", get(sources))
        .route("/v1/events", get(events))
        .route("/v1/capture", get(capture))
}

async fn sources(
    State(Daemon { monitor, .. }): State<Daemon>,
    query: Asked<SourcesQuery>,
) -> Response {
    respond(
        query
            .map_err(|bad| Invalid::new(bad).into())
            .map(|Query(query)| {
                let activity = lock(&monitor.activity);
                let heavies = if query.passed {
                    &activity.passed
                } else {
                    &activity.dropped
                };
                heavies.list(
                    query.by,
                    query.count.into(),
                    &monitor.watched(),
                    Instant::now(),
                )
            }),
    )
}

async fn events(State(daemon): State<Daemon>) -> Response {
    let lost = |count| {
        Event::new(
            EventKind::Lost,
            format!("{count} events were not read in time"),
        )
    };
    let events = follow(daemon.monitor.events.subscribe());
    json_lines(events.map(move |event| vec![event.unwrap_or_else(lost)]))
}

async fn capture(State(daemon): State<Daemon>, query: Asked<CaptureQuery>) -> Response {
    dropped_packets(daemon, query).unwrap_or_else(|error| respond(Err::<(), _>(error)))
}

fn dropped_packets(Daemon { monitor, .. }: Daemon, query: Asked<CaptureQuery>) -> Result<Response> {
    let Query(CaptureQuery { rule, duration }) = query.map_err(Invalid::new)?;
    let duration = duration
        .as_deref()
        .map_or(Ok(Duration::MAX), parse_duration)
        .map_err(Invalid::from)?;
    if let Some(rule) = &rule {
        ensure!(
            monitor.watched().slot_of(rule).is_some(),
            Invalid::new(format!(
                "there is no rule `{rule}`; `ratelimit rule list` shows them"
            ))
        );
    }
    let socket = UnixDatagram::unbound()?;
    let drains = follow(monitor.sightings.subscribe()).take_until(tokio::time::sleep(duration));
    Ok(json_lines(drains.map(
        move |drain: Result<Arc<[Sighting]>, u64>| {
            let (watched, now, nanos) = (monitor.watched(), Timestamp::now(), Clock::nanos());
            let only = rule.as_ref().map(|rule| watched.slot_of(rule));
            let is_wanted = |it: &&Sighting| {
                it.was_dropped() && only.is_none_or(|slot| slot == Some(it.slot()))
            };
            let mut names = HashMap::new();
            let capture = |it: &Sighting| {
                let name = names
                    .entry(it.sample.interface)
                    .or_insert_with_key(|&index| {
                        index_to_name(&socket, index).unwrap_or_else(|_| format!("if{index}"))
                    });
                let time = now - Duration::from_nanos(nanos.saturating_sub(it.sample.nanos));
                Captured::new(it, time, name.clone(), watched.cause(it.slot()))
            };
            drain
                .unwrap_or_default()
                .iter()
                .filter(is_wanted)
                .map(capture)
                .collect()
        },
    )))
}

/// An error is how many items the reader has missed.
fn follow<T: Clone>(receiver: Receiver<T>) -> impl Stream<Item = Result<T, u64>> {
    stream::unfold(receiver, |mut receiver| async move {
        match receiver.recv().await {
            Ok(item) => Some((Ok(item), receiver)),
            Err(RecvError::Lagged(missed)) => Some((Err(missed), receiver)),
            Err(RecvError::Closed) => None,
        }
    })
}

/// The server asks for the next batch only when the client has made room for it.
fn json_lines<T: Serialize>(batches: impl Stream<Item = Vec<T>> + Send + 'static) -> Response {
    let chunks = batches.map(|batch| {
        let mut lines = Vec::new();
        for item in batch {
            serde_json::to_writer(&mut lines, &item).expect("plain data always serializes");
            lines.push(b'\n');
        }
        Ok::<_, Infallible>(lines)
    });
    (
        [(CONTENT_TYPE, "application/x-ndjson")],
        Body::from_stream(chunks),
    )
        .into_response()
}
