//! Why a request got no answer, in a form that the page can act on.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use sinoray::Error;
use sinoray_core::wording::Spelling;

use crate::budgets::{GPU_SHARES, SHARES};

#[derive(Debug)]
pub(crate) enum Refusal {
    Failed(Error),
    /// A newer request on the same channel took its place.
    Superseded,
    TooManyRequests,
    /// Too little of a scan has arrived, for this reason.
    Waiting(String),
    /// The work panicked.
    Crashed,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Refusal {
    pub fn to_json(&self) -> Value {
        let (kind, message) = match self {
            Self::Failed(Error::Cancelled) | Self::Superseded => {
                ("superseded", "a newer request took its place")
            }
            Self::Failed(error) => return of_error(error),
            Self::TooManyRequests => {
                ("failed", "too many requests are waiting; close some of the viewer's pages")
            }
            Self::Waiting(reason) => ("waiting", reason.as_str()),
            Self::Crashed => ("failed", "sinoray met a fault of its own; its terminal has the details"),
        };
        json!({ "kind": kind, "message": message, "option": null, "remedies": [] })
    }
}

fn of_error(error: &Error) -> Value {
    let (option, message) = match error {
        Error::Usage { option, .. } if ["memory", "gpu-memory"].contains(&option.as_str()) => {
            let shares = if option == "memory" { SHARES } else { GPU_SHARES };
            (
                None,
                format!(
                    "{error}. Both figures are of one of the viewer's shares, so give {shares} times as much"
                ),
            )
        }
        Error::Usage { option, cause } => (Some(option), Spelling::Flags.apply(cause)),
        _ => (None, error.to_string()),
    };
    // An error about an output that is in the way names the options that would go on.
    let is_named = |remedy: &&str| matches!(error, Error::File { cause, .. } if cause.contains(&format!("`{remedy}=true`")));
    let remedies = Vec::from_iter(["overwrite", "resume"].into_iter().filter(is_named));
    json!({ "kind": "failed", "message": message, "option": option, "remedies": remedies })
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Superseded | Self::Waiting(_) | Self::Failed(Error::Cancelled) => StatusCode::CONFLICT,
            Self::TooManyRequests => StatusCode::TOO_MANY_REQUESTS,
            Self::Crashed => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Failed(_) => StatusCode::UNPROCESSABLE_ENTITY,
        };
        (status, Json(self.to_json())).into_response()
    }
}
