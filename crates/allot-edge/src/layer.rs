//! A tower layer, for axum, tonic and any other HTTP service.

use std::borrow::Cow;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderName, Response};
use http_body_util::{Either, Full};
use smallvec::SmallVec;
use smol_str::SmolStr;
use tonic::server::NamedService;
use tower::{Layer, Service};

use crate::{Check, HttpApi, InvalidRequest, Limiter, Protocol, Reply, Request};

type ReadText = Arc<dyn Fn(&Parts) -> Option<Cow<'_, str>> + Send + Sync>;
type ReadCost = Arc<dyn Fn(&Parts) -> u64 + Send + Sync>;

/// Checks each request before the service sees it.
///
/// A refused request gets 429 and a problem body, or `RESOURCE_EXHAUSTED` if it is a gRPC call. An admitted
/// one gets the RateLimit headers on its response. The API is the method and the path, read as [`HttpApi`]
/// describes, so a gRPC method is `POST /package.Service/Method`.
///
/// ```
/// use allot_edge::{Limiter, RateLimitLayer};
/// use axum::Router;
/// use axum::routing::get;
///
/// /// What an earlier layer learned from the request's credentials.
/// #[derive(Clone)]
/// struct User(String);
///
/// fn app(limiter: Limiter) -> Router {
///     let limits = RateLimitLayer::new(limiter, "directory")
///         .header("tenant", "x-tenant")
///         .dimension("user", |request| request.extensions.get::<User>().map(|user| user.0.as_str().into()))
///         .cost(|request| if request.uri.path() == "/v1/export" { 50 } else { 1 });
///     Router::new().route("/v1/users", get(async || "[]")).layer(limits)
/// }
/// ```
#[derive(Clone)]
pub struct RateLimitLayer {
    limiter: Limiter,
    service: SmolStr,
    api: Option<ReadText>,
    dimensions: Vec<(SmolStr, ReadText)>,
    cost: Option<ReadCost>,
    costs: Vec<(SmolStr, ReadCost)>,
}

impl RateLimitLayer {
    pub fn new(limiter: Limiter, service: &str) -> Self {
        let (dimensions, costs) = Default::default();
        Self { limiter, service: service.into(), api: None, dimensions, cost: None, costs }
    }

    /// Takes a dimension from the first value of a header. Use one that clients cannot forge.
    ///
    /// # Panics
    /// If `header` is not a valid header name.
    #[must_use]
    pub fn header(self, dimension: &str, header: &str) -> Self {
        let name = HeaderName::try_from(header).unwrap_or_else(|_| panic!("{header:?} is not a header name"));
        self.dimension(dimension, move |request| {
            request.headers.get(&name).map(|value| String::from_utf8_lossy(value.as_bytes()))
        })
    }

    /// Takes a dimension from anything but the body. With `None` the request lacks it.
    #[must_use]
    pub fn dimension(
        mut self,
        name: &str,
        read: impl Fn(&Parts) -> Option<Cow<'_, str>> + Send + Sync + 'static,
    ) -> Self {
        self.dimensions.push((name.into(), Arc::new(read)));
        self
    }

    /// Names the API in place of the method and the path, for the requests where `read` gives a name.
    #[must_use]
    pub fn api(self, read: impl Fn(&Parts) -> Option<Cow<'_, str>> + Send + Sync + 'static) -> Self {
        Self { api: Some(Arc::new(read)), ..self }
    }

    /// Sets what rules whose unit is requests charge. Without this, it is one.
    #[must_use]
    pub fn cost(self, read: impl Fn(&Parts) -> u64 + Send + Sync + 'static) -> Self {
        Self { cost: Some(Arc::new(read)), ..self }
    }

    /// Sets what rules with another unit charge. Settle an estimate later with [`Limiter::adjust`].
    #[must_use]
    pub fn cost_in(mut self, unit: &str, read: impl Fn(&Parts) -> u64 + Send + Sync + 'static) -> Self {
        self.costs.push((unit.into(), Arc::new(read)));
        self
    }

    fn begin(&self, head: &Parts) -> Result<Check, InvalidRequest> {
        let api = match self.api.as_ref().and_then(|read| read(head)) {
            Some(name) => HttpApi::named(&name),
            None => HttpApi::new(head.method.as_str().as_bytes(), head.uri.path().as_bytes()),
        };
        let values: SmallVec<[_; 6]> =
            self.dimensions.iter().filter_map(|(name, read)| Some((name, read(head)?))).collect();
        let dimensions: SmallVec<[_; 6]> =
            values.iter().map(|(name, value)| (name.as_str(), &**value)).collect();
        let costs: SmallVec<[_; 2]> =
            self.costs.iter().map(|(unit, read)| (unit.as_str(), read(head))).collect();
        let cost = self.cost.as_ref().map_or(1, |read| read(head));
        let request = Request::new(&self.service).dimensions(&dimensions).cost(cost).costs(&costs);
        Ok(self.limiter.begin(&api.requests(request)?))
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimited<S>;

    fn layer(&self, inner: S) -> RateLimited<S> {
        RateLimited { inner, layer: Arc::new(self.clone()) }
    }
}

/// A service behind a [`RateLimitLayer`].
#[derive(Clone)]
pub struct RateLimited<S> {
    inner: S,
    layer: Arc<RateLimitLayer>,
}

impl<S, RequestBody, ResponseBody> Service<http::Request<RequestBody>> for RateLimited<S>
where
    S: Service<http::Request<RequestBody>, Response = Response<ResponseBody>, Future: Send>,
    S: Clone + Send + 'static,
    RequestBody: Send + 'static,
{
    type Response = Response<Either<ResponseBody, Full<Bytes>>>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<RequestBody>) -> Self::Future {
        // The service that was polled ready goes with the request, and a clone stays for the next.
        let fresh = self.inner.clone();
        let mut inner = std::mem::replace(&mut self.inner, fresh);
        let (head, body) = request.into_parts();
        let protocol = Protocol::of(head.headers.get(CONTENT_TYPE).map_or(b"", |value| value.as_bytes()));
        let check = self.layer.begin(&head);
        Box::pin(async move {
            let answer = |reply: Reply| Ok(reply.into_response().map(Either::Right));
            let explained = match check {
                Ok(check) => check.await,
                Err(cause) => return answer(Reply::invalid(cause, protocol)),
            };
            if let Some(reply) = Reply::refusal(&explained, protocol) {
                return answer(reply);
            }
            let mut response = inner.call(http::Request::from_parts(head, body)).await?;
            explained.headers().append_to(response.headers_mut());
            Ok(response.map(Either::Left))
        })
    }
}

/// Lets one gRPC service be limited by itself.
impl<S: NamedService> NamedService for RateLimited<S> {
    const NAME: &'static str = S::NAME;
}
