//! What the page can ask for. `page/types.d.ts` has the same shapes.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::assets;
use crate::guard::{self, Guard};
use crate::lanes::Lane;
use crate::refusal::Refusal;
use crate::session::{PictureRequest, Session};
use crate::settings::Settings;

/// The settings of all options take a few kilobytes.
const MAX_REQUEST_BYTES: usize = 64 << 10;

type Shared = State<Arc<Session>>;
type Answer<T = Json<Value>> = Result<T, Refusal>;

pub(crate) fn router(session: Arc<Session>, guard: Guard) -> Router {
    let index = Html(assets::index(guard.token()));
    Router::new()
        .route("/", get(index))
        .route("/{token}/page/{name}", get(file))
        .route("/{token}/api/about", get(async |State(session): Shared| Json(session.about())))
        .route("/{token}/api/status", get(async |State(session): Shared| Json(session.status())))
        .route("/{token}/api/picture", post(picture))
        .route("/{token}/api/check", post(check))
        .route("/{token}/api/command", post(command))
        .route("/{token}/api/config", post(config))
        .route("/{token}/api/volume", post(volume))
        .route("/{token}/api/cancel", post(cancel))
        .with_state(session)
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .layer(middleware::from_fn_with_state(Arc::new(guard), guard::admit))
}

async fn file(Path((_, name)): Path<(String, String)>) -> Response {
    match assets::file(&name) {
        Some((media_type, text)) => ([(header::CONTENT_TYPE, media_type)], text).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

async fn picture(State(session): Shared, Json(request): Json<PictureRequest>) -> Answer<Vec<u8>> {
    let lane = if request.is_urgent { Lane::Urgent } else { Lane::Patient };
    let own = Arc::clone(&session);
    session.lanes.run(lane, request.channel.clone(), move |cancel| own.picture(&request, cancel)).await
}

#[derive(Deserialize)]
struct CheckRequest {
    channel: String,
    settings: Settings,
}

async fn check(State(session): Shared, Json(request): Json<CheckRequest>) -> Answer {
    let own = Arc::clone(&session);
    let work = move |cancel| own.check(&request.settings, cancel);
    session.lanes.run(Lane::Patient, request.channel, work).await.map(Json)
}

#[derive(Deserialize)]
struct CommandRequest {
    settings: Settings,
}

async fn command(State(session): Shared, Json(request): Json<CommandRequest>) -> Answer {
    Ok(Json(json!({ "command": session.command(&request.settings)? })))
}

#[derive(Deserialize)]
struct ConfigRequest {
    settings: Settings,
    path: String,
    #[serde(default)]
    overwrite: bool,
}

async fn config(State(session): Shared, Json(request): Json<ConfigRequest>) -> Answer {
    let save = move || session.save_config(&request.settings, &request.path, request.overwrite);
    let path = tokio::task::spawn_blocking(save).await.map_err(|_| Refusal::Crashed)??;
    Ok(Json(json!({ "path": path.display().to_string() })))
}

#[derive(Deserialize)]
struct VolumeRequest {
    settings: Settings,
    #[serde(default)]
    overwrite: bool,
    #[serde(default)]
    resume: bool,
}

async fn volume(State(session): Shared, Json(request): Json<VolumeRequest>) -> Answer {
    let own = Arc::clone(&session);
    let start = move || own.start_volume(&request.settings, request.overwrite, request.resume);
    tokio::task::spawn_blocking(start).await.map_err(|_| Refusal::Crashed)??;
    Ok(Json(session.status()))
}

async fn cancel(State(session): Shared) -> Json<Value> {
    session.job.cancel();
    Json(session.status())
}
