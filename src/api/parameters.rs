//! Refuses a write with a query parameter that its route does not describe. To pass over a
//! `?dry_run=true`, or a misspelt filter, would do what the caller meant to prevent.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use utoipa::openapi::OpenApi;

use super::problem::Problem;

/// The query parameters of each route that may write.
#[derive(Clone)]
pub struct Known(Arc<HashMap<(Method, String), Vec<String>>>);

impl Known {
    pub fn of(document: &OpenApi) -> Known {
        let mut known = HashMap::new();
        for (route, item) in &document.paths.paths {
            let writes = [
                (Method::PUT, &item.put),
                (Method::POST, &item.post),
                (Method::DELETE, &item.delete),
            ];
            for (method, operation) in writes {
                let Some(operation) = operation else { continue };
                let all = serde_json::to_value(&operation.parameters).unwrap_or_default();
                let all = all.as_array().into_iter().flatten().filter(|each| each["in"] == "query");
                let names = all.filter_map(|each| each["name"].as_str()).map(String::from);
                known.insert((method, route.clone()), names.collect());
            }
        }
        Known(Arc::new(known))
    }
}

pub async fn refuse_unknown(
    State(Known(known)): State<Known>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Response {
    if let Some(query) = request.uri().query()
        && let Some(names) = known.get(&(request.method().clone(), route.as_str().to_owned()))
        && let Some((unknown, _)) = url::form_urlencoded::parse(query.as_bytes())
            .find(|(given, _)| !names.iter().any(|name| name == given))
    {
        let names = if names.is_empty() { "none".into() } else { names.join(", ") };
        let detail = format!("unknown query parameter {unknown:?}; this request takes {names}");
        return Problem::bad_request(detail).into_response();
    }
    next.run(request).await
}
