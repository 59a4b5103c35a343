//! Runs rmcp's Streamable HTTP transport on this crate's HTTP client, with the bearer token of one session.

use std::{collections::HashMap, sync::Arc};

use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::{
    model::{ClientJsonRpcMessage, ErrorCode, JsonRpcMessage},
    transport::{
        StreamableHttpClientTransport,
        common::client_side_sse::ExponentialBackoff,
        streamable_http_client::{
            SseError, StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
            StreamableHttpPostResponse,
        },
    },
};

use super::config::Endpoint;
use crate::{Error, redaction::credentials::extract_secrets};

/// Maximum attempts to resume an interrupted SSE stream. Resuming only continues reading, and never resends a call.
const MAX_RESUMPTIONS: usize = 3;

type Headers = HashMap<HeaderName, HeaderValue>;

type HttpTransportError = StreamableHttpError<reqwest::Error>;

pub(super) async fn create_transport(
    endpoint: &Endpoint,
    token: Option<&str>,
    secrets: Arc<Mutex<Vec<String>>>,
) -> Result<StreamableHttpClientTransport<Client>, Error> {
    let mut config = StreamableHttpClientTransportConfig::with_uri(endpoint.url.as_str());
    for (name, value) in &endpoint.headers {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        config
            .custom_headers
            .extend([header.ok_or_else(|| Error::config(format!("The `{name}` header is not valid HTTP.")))?]);
    }
    let mut backoff = ExponentialBackoff::default();
    backoff.max_times = Some(MAX_RESUMPTIONS);
    config.retry_config = Arc::new(backoff);
    let header_secrets =
        endpoint.headers.values().flat_map(|value| value.split([' ', ';', '=']).chain([&**value])).map(str::to_owned);
    secrets
        .lock()
        .extend(extract_secrets(&endpoint.url, []).into_iter().chain(header_secrets).chain(token.map(str::to_owned)));
    let client = Client { http: endpoint.network.get_client().await?.clone(), token: token.map(str::to_owned) };
    Ok(StreamableHttpClientTransport::with_client(client, config))
}

#[derive(Clone)]
pub(super) struct Client {
    http: reqwest::Client,
    token: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("it answered 401 Unauthorized. Check `token` or `headers`; no OAuth flow is run")]
pub(super) struct Unauthorized;

/// Returns true if `error` is an HTTP 401, which means that the server did not execute the request.
pub(super) fn is_token_rejected(error: &Error) -> bool {
    error.status == Some(401)
}

fn mark_unauthorized(error: HttpTransportError) -> HttpTransportError {
    if is_unauthorized(&error) { std::io::Error::other(Unauthorized).into() } else { error }
}

fn is_unauthorized(error: &HttpTransportError) -> bool {
    match error {
        StreamableHttpError::AuthRequired(_) => true,
        StreamableHttpError::Client(error) => error.status() == Some(reqwest::StatusCode::UNAUTHORIZED),
        StreamableHttpError::UnexpectedServerResponse(text) => text.starts_with("HTTP 401"),
        _ => false,
    }
}

/// Returns true if `response` reports an unknown session. The specification requires HTTP 404, but the official servers
/// return HTTP 400 with one of these messages, before they process the request.
fn is_unknown_session(response: &Result<StreamableHttpPostResponse, HttpTransportError>) -> bool {
    const ERROR_MESSAGES: [&str; 2] =
        ["Bad Request: No valid session ID provided", "Bad Request: Server not initialized"];
    match response {
        Ok(StreamableHttpPostResponse::Json(JsonRpcMessage::Error(error), _)) => {
            // Without the request's id, the error comes from the transport, and no tool has run.
            let message = error.error.message.to_lowercase();
            (error.id.is_none() && error.error.code != ErrorCode::INTERNAL_ERROR && names_unknown_session(&message))
                || ERROR_MESSAGES.contains(&&*error.error.message)
        }
        Err(StreamableHttpError::UnexpectedServerResponse(text)) => {
            text.starts_with("HTTP 400") && text.to_lowercase().contains("session")
        }
        _ => false,
    }
}

/// The HTTP status is not available here, so the lowercase `message` must rule out a failure during the call.
fn names_unknown_session(message: &str) -> bool {
    let causes = ["bad request", "invalid", "no valid", "not found", "unknown", "expired", "timed out", "missing"];
    message.contains("session") && causes.iter().any(|cause| message.contains(cause))
}

impl StreamableHttpClient for Client {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpTransportError> {
        let response = self.http.post_message(uri, message, session.clone(), self.token.clone(), headers).await;
        let response = response.map_err(mark_unauthorized);
        if session.is_some() && is_unknown_session(&response) {
            Err(StreamableHttpError::SessionExpired)
        } else {
            response
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpTransportError> {
        self.http.delete_session(uri, session, self.token.clone(), headers).await.map_err(mark_unauthorized)
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event_id: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<BoxStream<'static, Result<sse_stream::Sse, SseError>>, HttpTransportError> {
        // Not marked as `Unauthorized`: a call whose stream is being resumed has been executed.
        self.http.get_stream(uri, session, last_event_id, self.token.clone(), headers).await
    }
}
