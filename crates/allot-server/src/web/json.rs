//! Every unary gRPC method as JSON over HTTP, by transcoding and calling the same routes.

use std::sync::LazyLock;

use allot_net::run_blocking;
use allot_proto::USER_METADATA;
use axum::body::{Body, Bytes};
use axum::extract::rejection::BytesRejection;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{Request, StatusCode, Version};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use http_body_util::BodyExt;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor, SerializeOptions};
use serde_json::{Value, json};
use tonic::{Code, Status};
use tonic_types::StatusExt;
use tower::ServiceExt;

use crate::access::routes::{self, Audience};
use crate::bounds::MAX_STATUS_MESSAGE_BYTES;

static API: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(allot_proto::FILE_DESCRIPTOR_SET).expect("built with the API"));

/// A gRPC message begins with a flag for compression and its length.
const FRAME_HEADER_BYTES: usize = 5;
const UTF8_BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Protobuf's JSON mapping, with its own field names, numbers as numbers, and no field left out for being zero.
const STYLE: SerializeOptions = SerializeOptions::new()
    .use_proto_field_name(true)
    .stringify_64_bit_integers(false)
    .skip_default_fields(false);

/// A message of the API as the HTTP port would send it.
pub fn to_json<M: prost::Name>(message: &M) -> Value {
    let descriptor = API.get_message_by_name(&M::full_name()).expect("a message of the API");
    let dynamic = DynamicMessage::decode(descriptor, &*message.encode_to_vec()).expect("it was just encoded");
    dynamic.serialize_with_options(serde_json::value::Serializer, &STYLE).expect("nodes send valid times")
}

fn grpc_path(method: &MethodDescriptor) -> String {
    format!("/{}/{}", method.parent_service().full_name(), method.name())
}

/// The public unary methods that a node serves, and who may call each.
pub fn methods() -> impl Iterator<Item = (MethodDescriptor, Audience)> {
    let services = API.services().filter(|service| service.package_name() == "allot.v1");
    let methods = services.flat_map(|service| service.methods().collect::<Vec<_>>());
    let unary = methods.filter(|method| !method.is_client_streaming() && !method.is_server_streaming());
    unary.filter_map(|method| routes::audience(&grpc_path(&method)).map(|audience| (method, audience)))
}

pub async fn call(
    State(grpc): State<Router>,
    Path((service, name)): Path<(String, String)>,
    caller: Parts,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, Failure> {
    let (method, _) = methods()
        .find(|(method, _)| method.parent_service().name() == service && method.name() == name)
        .ok_or_else(|| {
            Status::not_found(format!("there is no method {name:?} in {service:?}; /openapi.json lists them"))
        })?;
    let body = body
        .map_err(|rejection| Failure(rejection.status(), Status::invalid_argument(rejection.body_text())))?;
    let (input, output) = (method.input(), method.output());

    let frame = run_blocking(move || frame_of(input, &body)).await?;
    let mut request =
        Request::post(grpc_path(&method)).version(Version::HTTP_2).header(CONTENT_TYPE, "application/grpc");
    if let Some(user) = caller.headers.get(USER_METADATA) {
        request = request.header(USER_METADATA, user);
    }
    let mut request =
        request.header("te", "trailers").body(Body::from(frame)).expect("the path is a method's");
    *request.extensions_mut() = caller.extensions;

    let Ok(response) = grpc.oneshot(request).await;
    let (head, body) = response.into_parts();
    let body = body.collect().await.map_err(|error| Status::unavailable(error.to_string()))?;
    let status = Status::from_header_map(body.trailers().unwrap_or(&head.headers));
    let status = status.unwrap_or_else(|| Status::unavailable("the answer was cut short; try again"));
    if status.code() != Code::Ok {
        return Err(status.into());
    }
    let json = run_blocking(move || json_of(output, &body.to_bytes())).await?;
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}

pub async fn wrong_verb() -> Failure {
    Failure(
        StatusCode::METHOD_NOT_ALLOWED,
        Status::unimplemented("every method takes a POST, with its request as JSON"),
    )
}

/// An empty body is an empty request.
fn frame_of(input: MessageDescriptor, body: &[u8]) -> Result<Vec<u8>, Status> {
    let body = body.strip_prefix(UTF8_BYTE_ORDER_MARK).unwrap_or(body);
    let mut json =
        serde_json::Deserializer::from_slice(if body.trim_ascii().is_empty() { b"{}" } else { body });
    let message = DynamicMessage::deserialize(input.clone(), &mut json)
        .and_then(|message| json.end().map(|()| message));
    let message = message.map_err(|error| {
        Status::invalid_argument(format!("the body is not a valid {}: {error}", input.name()))
    })?;
    let encoded = message.encode_to_vec();
    Ok([&[0][..], &(encoded.len() as u32).to_be_bytes(), &encoded].concat())
}

fn json_of(output: MessageDescriptor, frame: &[u8]) -> Result<Vec<u8>, Status> {
    let unreadable =
        |error: &dyn std::error::Error| Status::internal(format!("cannot put the answer in JSON: {error}"));
    let message = DynamicMessage::decode(output, frame.get(FRAME_HEADER_BYTES..).unwrap_or_default());
    let mut json = serde_json::Serializer::new(Vec::new());
    message
        .map_err(|error| unreadable(&error))?
        .serialize_with_options(&mut json, &STYLE)
        .map_err(|error| unreadable(&error))?;
    Ok(json.into_inner())
}

pub struct Failure(StatusCode, Status);

/// As `google/rpc/code.proto` maps them.
const fn http_of(code: Code) -> (StatusCode, &'static str) {
    match code {
        Code::InvalidArgument => (StatusCode::BAD_REQUEST, "INVALID_ARGUMENT"),
        Code::FailedPrecondition => (StatusCode::BAD_REQUEST, "FAILED_PRECONDITION"),
        Code::OutOfRange => (StatusCode::BAD_REQUEST, "OUT_OF_RANGE"),
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "UNAUTHENTICATED"),
        Code::PermissionDenied => (StatusCode::FORBIDDEN, "PERMISSION_DENIED"),
        Code::NotFound => (StatusCode::NOT_FOUND, "NOT_FOUND"),
        Code::Aborted => (StatusCode::CONFLICT, "ABORTED"),
        Code::AlreadyExists => (StatusCode::CONFLICT, "ALREADY_EXISTS"),
        Code::ResourceExhausted => (StatusCode::TOO_MANY_REQUESTS, "RESOURCE_EXHAUSTED"),
        Code::Unimplemented => (StatusCode::NOT_IMPLEMENTED, "UNIMPLEMENTED"),
        Code::Unavailable | Code::Cancelled => (StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE"),
        Code::DeadlineExceeded => (StatusCode::GATEWAY_TIMEOUT, "DEADLINE_EXCEEDED"),
        Code::Ok | Code::Unknown | Code::Internal | Code::DataLoss => {
            (StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL")
        }
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self(http_of(status.code()).0, status)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (Self(http, status), message) = (&self, self.1.message());
        let (reason, metadata) =
            status.get_details_error_info().map(|it| (it.reason, it.metadata)).unwrap_or_default();
        let message = &message[..message.floor_char_boundary(MAX_STATUS_MESSAGE_BYTES)];
        let body = json!({"code": http_of(status.code()).1, "message": message, "reason": reason, "metadata": metadata});
        (*http, Json(body)).into_response()
    }
}
