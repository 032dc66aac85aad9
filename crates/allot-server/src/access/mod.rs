//! Who may call what. Every request to a node, on either port, passes the gate before any handler.

mod principal;
pub mod routes;

use std::fmt::Debug;
use std::sync::Arc;

use allot_net::{Peer, browser};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use tonic::{Code, Status};

pub use self::principal::{Principal, Role};
use self::routes::Audience;

/// Carries the principal of a call that one node passes on to another.
const ON_BEHALF_OF: &str = "allot-on-behalf-of";

#[derive(Clone, Debug, Default)]
pub enum Access {
    /// Every caller has every role, and is who it says it is. For listeners on loopback.
    #[default]
    Open,
    /// The same, behind a mesh that authenticates callers and passes on their `Host`.
    Mesh,
    /// A caller needs a bearer token, or else a client certificate that names a role.
    Authenticated { tokens: Option<Arc<dyn Tokens>> },
}

pub trait Tokens: Debug + Send + Sync {
    fn holder_of(&self, token: &str) -> Option<Principal>;
}

impl Access {
    /// Puts the gate in front of all that `router` serves, including paths that it does not know.
    pub fn guard(&self, router: Router) -> Router {
        router.layer(from_fn_with_state(self.clone(), gate))
    }

    /// Leaves the caller's [`Principal`] in the request's extensions.
    fn admit(&self, request: &mut Parts) -> Result<(), Status> {
        let audience = routes::audience(request.uri.path()).unwrap_or(routes::UNLISTED);
        let Audience::Roles(roles) = audience else { return Ok(()) };
        let from_a_page = |refusal: browser::Refusal| Status::permission_denied(refusal.to_string());
        browser::check_origin(request).map_err(from_a_page)?;
        // A handler that calls another route within this process brings the principal along.
        let principal = match (request.extensions.remove::<Principal>(), self) {
            (Some(principal), _) => principal,
            (None, Self::Open) => {
                browser::check_host(request).map_err(from_a_page)?;
                Principal::self_declared(&request.headers)
            }
            (None, Self::Mesh) => Principal::self_declared(&request.headers),
            (None, Self::Authenticated { tokens }) => authenticate(tokens.as_deref(), request)?,
        };
        if !roles.iter().any(|&role| principal.has(role)) {
            return Err(Status::permission_denied(format!(
                "{:?} has the role {}, and this needs {}",
                principal.name,
                Role::join(&principal.roles, " and "),
                Role::join(roles, " or "),
            )));
        }
        request.extensions.insert(principal);
        Ok(())
    }
}

fn authenticate(tokens: Option<&dyn Tokens>, request: &mut Parts) -> Result<Principal, Status> {
    let uris = request.extensions.get::<Peer>().and_then(|peer| peer.certificate_uris.as_deref());
    let certified = uris.and_then(Principal::from_certificate);
    let headers = &mut request.headers;
    // Either is removed here, so that no handler can log a token or pass on a claim that was not checked.
    let (authorization, vouched) = (headers.remove(AUTHORIZATION), headers.remove(ON_BEHALF_OF));
    let principal = match (authorization, vouched, certified) {
        (Some(authorization), _, _) => {
            let token = authorization.to_str().ok().and_then(|text| text.split_once(' '));
            let token = token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
            let holder = token.and_then(|(_, token)| tokens?.holder_of(token.trim()));
            holder.ok_or("the token is unknown or has expired; get one from `allot token create`")
        }
        (None, Some(vouched), Some(node)) if node.has(Role::Peer) => {
            Principal::from_header(&vouched).ok_or("another node passed on a caller that cannot be read")
        }
        (None, _, certified) => certified.ok_or(
            "this needs a token (ALLOT_TOKEN), or a client certificate that names a role (--tls-cert)",
        ),
    };
    principal.map_err(Status::unauthenticated)
}

/// Names the caller on a request that this node passes on to another.
pub(crate) fn vouch<B>(request: &mut axum::http::Request<B>) {
    if let Some(header) = request.extensions().get::<Principal>().map(Principal::to_header) {
        request.headers_mut().insert(ON_BEHALF_OF, header);
    }
}

async fn gate(State(access): State<Access>, request: Request, next: Next) -> Response {
    let (mut request, body) = request.into_parts();
    match access.admit(&mut request) {
        Ok(()) => next.run(Request::from_parts(request, body)).await,
        Err(status) => {
            tracing::debug!(path = ?request.uri.path(), cause = status.message(), "refused a caller");
            refusal(status, &request.headers)
        }
    }
}

fn refusal(status: Status, request_headers: &HeaderMap) -> Response {
    if request_headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
    {
        return status.into_http();
    }
    let text = format!("{}\n", status.message());
    match status.code() {
        Code::Unauthenticated => {
            (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], text).into_response()
        }
        _ => (StatusCode::FORBIDDEN, text).into_response(),
    }
}
