//! A webhook receiver on loopback that answers as scripted and checks signatures.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::body::Body;
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::eventually;

pub const SECRET: &str = "whsec_dGVzdC1zZWNyZXQtdGVzdC1zZWNyZXQtdGVzdA==";

#[derive(Clone, Copy)]
pub enum Answer {
    Status(u16),
    /// A status with one header.
    Header(u16, &'static str, &'static str),
    /// A status with a body.
    Text(u16, &'static str),
    /// 200, with the request's path, headers and body.
    Echo,
    Hang,
    /// 200, with a body that never ends.
    Endless,
}

#[derive(Debug, Clone)]
pub struct Webhook {
    pub id: String,
    pub headers: HeaderMap,
    pub text: String,
    pub json: Value,
    /// Whether the signature holds under [`SECRET`].
    pub verified: bool,
    pub at: Instant,
}

pub struct Receiver {
    pub url: String,
    received: Arc<Mutex<Vec<Webhook>>>,
    usual: Arc<Mutex<Answer>>,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Receiver {
    /// Gives the answers of `script` in turn, and 200 after them.
    pub async fn start(script: &[Answer]) -> Self {
        let script = Arc::new(Mutex::new(VecDeque::from(script.to_vec())));
        let received = Arc::new(Mutex::new(Vec::new()));
        let usual = Arc::new(Mutex::new(Answer::Status(200)));
        let (record, otherwise) = (received.clone(), usual.clone());
        let app =
            axum::Router::new().fallback(move |uri: Uri, headers: HeaderMap, text: String| {
                let verifier = standardwebhooks::Webhook::new(SECRET).unwrap();
                let (mut record, echo) =
                    (record.lock().unwrap(), format!("{uri} {text} {headers:?}"));
                record.push(Webhook {
                    id: headers["webhook-id"].to_str().unwrap().to_owned(),
                    verified: verifier.verify(text.as_bytes(), &headers).is_ok(),
                    json: serde_json::from_str(&text).unwrap_or_default(),
                    at: Instant::now(),
                    headers,
                    text,
                });
                respond(
                    script.lock().unwrap().pop_front().unwrap_or(*otherwise.lock().unwrap()),
                    echo,
                )
            });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let task = tokio::spawn(axum::serve(listener, app).into_future());
        Self { url, received, usual, _task: AbortOnDropHandle::new(task) }
    }

    /// What it says from now on, once its script is over.
    pub fn answers(&self, answer: Answer) {
        *self.usual.lock().unwrap() = answer;
    }

    /// The body of an action that sends here, signed and with quick retries.
    pub fn action(&self) -> Value {
        json!({"kind": "webhook", "url": self.url, "secret": SECRET, "retry": {"attempts": 5, "first_delay": "20 ms"}})
    }

    /// Everything that has arrived, once that is at least `count` requests.
    pub async fn wait_for(&self, count: usize) -> Vec<Webhook> {
        eventually(&format!("{count} webhooks"), async || {
            let received = self.received.lock().unwrap();
            (received.len() >= count).then(|| received.clone())
        })
        .await
    }
}

async fn respond(answer: Answer, echo: String) -> Response {
    let response = Response::builder();
    match answer {
        Answer::Status(status) => response.status(status).body(Body::empty()),
        Answer::Header(status, name, value) => {
            response.status(status).header(name, value).body(Body::empty())
        }
        Answer::Text(status, text) => response.status(status).body(text.into()),
        Answer::Echo => response.body(echo.into()),
        Answer::Hang => std::future::pending().await,
        Answer::Endless => {
            let chunks = std::iter::repeat_with(|| std::io::Result::Ok(vec![b'x'; 4096]));
            response.body(Body::from_stream(futures_util::stream::iter(chunks)))
        }
    }
    .unwrap()
}
