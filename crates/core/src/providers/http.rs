//! Sends one model request over HTTP and reads its response, for any protocol.

use std::{
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::{Method, Response, StatusCode};
use serde_json::Value;
use tokio::time::{Instant, Sleep};

use super::{
    credentials::Credentials,
    decoder::Decoder,
    error_hints::{append_advice, append_tool_name},
    errors,
    history_normalizer::{NormalizedHistory, normalize_history},
    presets::Target,
    protocol::{
        body::{BodyEncoder, EncodedBody},
        codec::{RequestPlan, SchemaSupport},
    },
    protocol_kind::Protocol,
    rate_limits::parse_quota_reports,
    settings::ModelSettings,
};
use crate::{
    BoxFuture, DEFAULT_MAX_RETRIES, Error, Finish, Model, Origin, Pricing, RateLimiter, ReplyBuilder, Request,
    ToolDeclaration,
    net::client::{Environment, Network, get_process_env_var},
    redaction::credentials::redact_credentials,
};

/// The number of idle timeouts for which a stream may send only keep-alives. They can indicate that the model is
/// reasoning, but a proxy also sends them after its upstream has failed.
const MAX_IDLE_PERIODS_WITHOUT_CONTENT: u32 = 10;

/// The timeout for draining the body after the terminal event, so that the connection can be reused.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(100);

const MAX_ERROR_BODY_BYTES: usize = 64 << 10;

/// The timeout for reading an error body. After it, the error is built from the status and the partial body.
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(2);

/// A [`Model`] that is served over one of the HTTP [`Protocol`]s.
#[derive(derive_more::Debug)]
pub struct HttpModel {
    settings: ModelSettings,
    #[debug(skip)]
    target: Target,
    #[debug(skip)]
    network: Network,
    #[debug(skip)]
    credentials: Credentials,
    #[debug(skip)]
    origin: Origin,
    /// Provider-executed tools, from `extraBody.tools`.
    #[debug(skip)]
    hosted_tools: Vec<Value>,
    has_side_effects: bool,
    rate_limiter: RateLimiter,
    #[debug(skip)]
    encoded_tools: Mutex<(Vec<Arc<dyn ToolDeclaration>>, Bytes)>,
}

#[derive(Default)]
struct RunCache {
    body: BodyEncoder,
    /// True if the server rejected the output schema. The system prompt still includes it, and the output is still
    /// validated locally.
    is_schema_rejected: bool,
}

impl HttpModel {
    /// Creates a model, reading API keys, base URLs and proxies from this process's environment.
    ///
    /// # Errors
    /// The same as [`Self::from_environment`].
    pub fn new(settings: ModelSettings) -> Result<Self, Error> {
        Self::from_environment(settings, &get_process_env_var)
    }

    /// Creates a model, reading API keys, base URLs and proxies from `environment`.
    ///
    /// # Errors
    /// [`Code::InvalidConfig`](crate::Code::InvalidConfig) if `model` is empty, `provider` is unknown, the base URL is
    /// missing, a URL or header is invalid, or `extra_body` sets a reserved field.
    pub fn from_environment(mut settings: ModelSettings, environment: Environment<'_>) -> Result<Self, Error> {
        if settings.model.is_empty() {
            return Err(super::layers::make_missing_model_error());
        }
        let mut target = Target::from_settings(&settings, environment)?;
        let messages_field = target.protocol.get_codec().get_messages_field();
        if let Some(field) =
            [messages_field, "stream"].into_iter().find(|field| settings.extra_body.contains_key(*field))
        {
            return Err(Error::config(format!("`extraBody` cannot set `{field}`.")));
        }
        let has_side_effects = settings.has_side_effects();
        let hosted_tools = settings.extra_body.shift_remove("tools").and_then(|tools| tools.as_array().cloned());
        let host = target.url.host_str().unwrap_or_default().into();
        let model = settings.model.clone();
        let network = Network::for_url(&target.url, environment)?;
        let credentials = Credentials::extract_from_target(&mut target, &settings)?;
        let url_origin = target.url.origin().ascii_serialization();
        let limiter_key = [&*url_origin, &model, &credentials.secrets.join("\n")];
        Ok(Self {
            rate_limiter: RateLimiter::get_shared(&limiter_key).with_limit(settings.rate_limit),
            origin: Origin { protocol: target.protocol.name().into(), host, model, prefix: None },
            network,
            credentials,
            has_side_effects,
            hosted_tools: hosted_tools.unwrap_or_default(),
            encoded_tools: Mutex::default(),
            settings,
            target,
        })
    }

    async fn execute_request(
        &self,
        request: &Request<'_>,
        cache: &mut RunCache,
        builder: &mut ReplyBuilder,
    ) -> Result<Finish, Error> {
        let codec = self.target.protocol.get_codec();
        let mut idle_timer = pin!(tokio::time::sleep(self.settings.get_idle_timeout()));
        let role_order = codec.get_role_order(self.target.vendor, &self.settings.model);
        let history = normalize_history(request.system, request.messages, role_order);
        let (response, prefix_hash) = loop {
            let plan = self.build_plan(request, &history, cache.is_schema_rejected);
            let tools = if plan.has_tools { self.get_encoded_tools(request.tools) } else { Bytes::new() };
            let EncodedBody { bytes: body, prefix_hash, output_limit } =
                cache.body.encode_request(codec, &plan, &tools);
            builder.output_limit = output_limit;
            let send_result = tokio::select! {
                biased;
                send_result = self.send_request(body, builder) => send_result,
                () = &mut idle_timer => Err(self.settings.make_idle_timeout_error()),
            };
            match send_result {
                Err(error) if plan.schema.is_some() && errors::is_schema_rejection(&error) => {
                    cache.is_schema_rejected = true
                }
                send_result => break (send_result?, prefix_hash),
            }
        };
        builder.set_origin(Origin { prefix: prefix_hash, ..self.origin.clone() });
        let mut decoder = Decoder::new(codec.create_parser());
        let outcome = self.read_response(response, &mut decoder, idle_timer, builder).await;
        let finish = decoder.get_refusal().map_or(outcome, Err)?;
        super::hosted_tools::mark_introductions(&mut builder.reply);
        let is_at_limit = builder.is_at_output_limit();
        // llama.cpp and Ollama do not report truncation in the Responses protocol.
        Ok(if is_at_limit && self.target.protocol == Protocol::Responses { Finish::Length } else { finish })
    }

    fn build_plan<'a>(
        &'a self,
        request: &Request<'a>,
        history: &'a NormalizedHistory<'_>,
        is_schema_rejected: bool,
    ) -> RequestPlan<'a> {
        let settings = &self.settings;
        let vendor = self.target.vendor;
        let mut has_tools = !request.tools.is_empty() || !self.hosted_tools.is_empty();
        let response_format = settings.get_response_format(request);
        let requested_schema = request.output_schema.filter(|_| response_format.is_none() && !is_schema_rejected);
        let schema = requested_schema.filter(|schema| {
            match self.target.protocol.get_codec().get_schema_support(vendor, &settings.model, schema) {
                SchemaSupport::None => false,
                SchemaSupport::WithTools => true,
                SchemaSupport::WithoutTools => {
                    has_tools &= !request.prioritizes_schema;
                    !has_tools
                }
            }
        });

        RequestPlan {
            settings,
            vendor,
            origin: &self.origin,
            system: &history.system,
            messages: &history.messages,
            has_tools,
            has_hosted_tools: has_tools && !self.hosted_tools.is_empty(),
            has_function_tools: has_tools && !request.tools.is_empty(),
            // Reasoning could use up a summary's output limit.
            reasoning: settings.reasoning.as_ref().filter(|reasoning| !request.is_summary || reasoning.is_disabled()),
            tool_choice: settings.get_tool_choice(request).filter(|_| has_tools),
            schema,
            response_format,
            max_tokens: request.max_tokens,
            stream: settings.stream.unwrap_or(true),
        }
    }

    fn get_encoded_tools(&self, tools: &[Arc<dyn ToolDeclaration>]) -> Bytes {
        let mut cached = self.encoded_tools.lock();
        let is_unchanged =
            cached.0.len() == tools.len() && cached.0.iter().zip(tools).all(|(old, new)| Arc::ptr_eq(old, new));
        if cached.1.is_empty() || !is_unchanged {
            let mut declarations =
                if tools.is_empty() { Vec::new() } else { self.target.protocol.get_codec().encode_tools(tools) };
            declarations.extend(self.hosted_tools.iter().cloned());
            *cached = (tools.to_vec(), Value::Array(declarations).to_string().into());
        }
        cached.1.clone()
    }

    async fn send_request(&self, body: Bytes, builder: &mut ReplyBuilder) -> Result<Response, Error> {
        let mut request = reqwest::Request::new(Method::POST, self.target.url.clone());
        *request.headers_mut() = self.credentials.headers.clone();
        *request.body_mut() = Some(body.into());
        builder.is_rejected = false;
        let send_result = self.network.get_client().await?.execute(request).await;
        // A streamed response starts before the model runs, so a 500 precedes it too.
        let is_streaming = self.settings.stream.unwrap_or(true);
        builder.is_rejected = match &send_result {
            Ok(response) => is_streaming && response.status() == StatusCode::INTERNAL_SERVER_ERROR,
            Err(error) => error.is_connect(),
        };
        let mut response = send_result.map_err(|error| errors::make_connection_error(error, &self.target.url))?;
        if let Some(permit) = &mut builder.permit {
            let is_rate_limited = response.status() == StatusCode::TOO_MANY_REQUESTS;
            permit.record_reports(&parse_quota_reports(response.headers()), is_rate_limited);
        }
        if response.status().is_success() {
            return Ok(response);
        }
        let mut body = Vec::new();
        let read_body = async {
            while let Some(chunk) = response.chunk().await.ok().flatten().filter(|_| body.len() < MAX_ERROR_BODY_BYTES)
            {
                body.extend_from_slice(&chunk);
            }
        };
        let _ = tokio::time::timeout(ERROR_BODY_TIMEOUT.min(self.settings.get_idle_timeout() / 2), read_body).await;
        let body = String::from_utf8_lossy(&body);
        Err(errors::classify_http_error(response.status().as_u16(), response.headers(), &body))
    }

    async fn read_response(
        &self,
        mut response: Response,
        decoder: &mut Decoder,
        mut idle_timer: Pin<&mut Sleep>,
        builder: &mut ReplyBuilder,
    ) -> Result<Finish, Error> {
        let idle_timeout = self.settings.get_idle_timeout();
        let mut last_chunk_at = Instant::now();
        let mut last_content_at = Instant::now();
        let mut content_bytes = 0;
        loop {
            // The timer is reset only when it fires, which is much cheaper than a reset for each chunk.
            let chunk = tokio::select! {
                biased;
                chunk = response.chunk() => chunk.map_err(|error| errors::make_body_read_error(&error))?,
                () = &mut idle_timer => {
                    let deadline = (last_chunk_at + idle_timeout).min(last_content_at + idle_timeout * MAX_IDLE_PERIODS_WITHOUT_CONTENT);
                    if deadline <= Instant::now() {
                        return Err(self.settings.make_idle_timeout_error());
                    }
                    idle_timer.as_mut().reset(deadline);
                    continue;
                }
            };
            let Some(chunk) = chunk else { break };
            if decoder.push_chunk(&chunk, builder)? {
                let _ =
                    tokio::time::timeout(DRAIN_TIMEOUT, async { while let Ok(Some(_)) = response.chunk().await {} })
                        .await;
                break;
            }
            if let Some(backpressure) = builder.get_backpressure() {
                backpressure.await;
            }
            last_chunk_at = Instant::now();
            if builder.byte_count() > content_bytes {
                last_content_at = last_chunk_at;
                content_bytes = builder.byte_count();
            }
        }
        decoder.finish_response(builder)
    }
}

impl Model for HttpModel {
    fn name(&self) -> &str {
        &self.settings.model
    }

    fn generate_reply<'a>(
        &'a self,
        request: Request<'a>,
        builder: &'a mut ReplyBuilder,
    ) -> BoxFuture<'a, Result<Finish, Error>> {
        Box::pin(async move {
            let mut cache = request.cache.take_value::<RunCache>();
            let outcome = self.execute_request(&request, &mut cache, builder).await;
            request.cache.store_value(cache);
            outcome.map_err(|error| {
                let error = Error { message: redact_credentials(&self.credentials.secrets, error.message), ..error };
                append_tool_name(append_advice(error, &self.target, &self.settings), request.tools)
            })
        })
    }

    fn provider(&self) -> &str {
        self.target.vendor.get_telemetry_name()
    }

    fn address(&self) -> Option<(&str, u16)> {
        self.target.url.host_str().zip(self.target.url.port_or_known_default())
    }

    fn max_retries(&self) -> u32 {
        self.settings.max_retries.unwrap_or(DEFAULT_MAX_RETRIES)
    }

    fn rate_limiter(&self) -> Option<&RateLimiter> {
        Some(&self.rate_limiter)
    }

    fn first_token_timeout(&self) -> Option<Duration> {
        self.settings.get_first_token_timeout()
    }

    fn has_side_effects(&self) -> bool {
        self.has_side_effects
    }

    fn max_tokens(&self) -> Option<u64> {
        self.settings.max_tokens
    }

    fn pricing(&self) -> Option<Pricing> {
        self.settings.pricing
    }

    fn secrets(&self) -> &[String] {
        &self.credentials.secrets
    }
}
