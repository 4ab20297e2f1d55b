//! What each address answers. Programs depend on these.

use std::io;
use std::str::FromStr;
use std::sync::Arc;

use eoj_ledger::Selection;
use futures_util::stream::{self, TryStreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::{StatusCode, Uri};

use super::source::Source;
use crate::config::units;

pub const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";

pub type Body = UnsyncBoxBody<Bytes, io::Error>;
pub type Refusal = (StatusCode, String);

pub struct Content {
    pub kind: &'static str,
    pub body: Body,
    /// For a download. It is ours, and never a partner's choice.
    pub file_name: Option<String>,
}

impl Content {
    pub fn new(kind: &'static str, text: impl Into<Bytes>) -> Self {
        Self { kind, body: Full::new(text.into()).map_err(|never| match never {}).boxed_unsync(), file_name: None }
    }
}

pub async fn answer(source: &Arc<Source>, uri: &Uri) -> Result<Content, Refusal> {
    let (query, json) =
        (Query(uri.query().unwrap_or_default()), |value: serde_json::Value| Content::new(JSON, value.to_string()));
    let text = || query.get("q").unwrap_or_default().trim().parse().map_err(bad_request);
    let content = match uri.path() {
        "/" => Ok(Content::new("text/html; charset=utf-8", include_str!("page/index.html"))),
        "/page.css" => Ok(Content::new("text/css; charset=utf-8", include_str!("page/page.css"))),
        "/page.js" => Ok(Content::new("text/javascript; charset=utf-8", include_str!("page/page.js"))),
        "/icon.svg" => Ok(Content::new("image/svg+xml", include_str!("page/icon.svg"))),
        "/healthz" => source.health().await.map(|()| Content::new(TEXT, "ok\n")),
        "/metrics" => source.metrics().await.map(|text| Content::new(prometheus::TEXT_FORMAT, text)),
        "/api/status" => source.status().await.map(json),
        "/api/history" => source.history(text()?, query.parse("before")?.unwrap_or(i64::MAX)).await.map(json),
        "/api/files" => source.files(text()?, query.parse("count")?.unwrap_or(25)).await.map(json),
        "/receipt" => return receipt(source, &query).await,
        "/report.csv" => return report(source, &query).await,
        _ => return Err((StatusCode::NOT_FOUND, "there are /, /metrics, /healthz, /receipt and /report.csv".into())),
    };
    content.map_err(unavailable)
}

async fn receipt(source: &Source, query: &Query<'_>) -> Result<Content, Refusal> {
    let job = query.parse("job")?.ok_or_else(|| bad_request("name the job, as in /receipt?job=ID"))?;
    let receipt = source.receipt(job, query.parse("partner")?).await.map_err(unavailable)?;
    let receipt = receipt.ok_or_else(|| (StatusCode::NOT_FOUND, format!("job {job} has no receipt here")))?;
    Ok(Content { file_name: Some(format!("{job}.receipt")), ..Content::new(JSON, receipt) })
}

async fn report(source: &Source, query: &Query<'_>) -> Result<Content, Refusal> {
    let moment = |name| query.get(name).map(|text| units::moment(&text)).transpose().map_err(bad_request);
    let wanted = Selection {
        partner: source.present_name(query.parse("partner")?).await.map_err(unavailable)?,
        since: moment("since")?,
        until: moment("until")?,
        ..Selection::default()
    };
    let mut parts = source.report(wanted).map_err(unavailable)?;
    let frames = stream::poll_fn(move |context| parts.poll_recv(context)).map_ok(|bytes| Frame::data(bytes.into()));
    Ok(Content {
        kind: "text/csv; charset=utf-8",
        body: StreamBody::new(frames).boxed_unsync(),
        file_name: Some("eoj-report.csv".into()),
    })
}

struct Query<'a>(&'a str);

impl Query<'_> {
    /// An empty value counts as none, as a form sends it.
    fn get(&self, name: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.0.as_bytes());
        pairs.find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.into_owned())
    }

    fn parse<T: FromStr<Err: ToString>>(&self, name: &str) -> Result<Option<T>, Refusal> {
        self.get(name).map(|text| text.parse()).transpose().map_err(bad_request)
    }
}

fn bad_request(why: impl ToString) -> Refusal {
    (StatusCode::BAD_REQUEST, why.to_string())
}

fn unavailable(why: String) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, why)
}
