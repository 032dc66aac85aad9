//! The gRPC methods, each handed to the module that does its work.

use allot_proto::v1::admin_service_server::AdminService;
use allot_proto::v1::*;
use tonic::{Request, Response, Status};

use super::{Admin, Principal, overrides, reads, writes};

/// The methods that a follower forwards.
pub const LEADER_METHODS: &[&str] =
    &["Apply", "Promote", "Rollback", "Delete", "SetTenant", "GetBucket", "ResetBucket"];

type Answer<T> = Result<Response<T>, Status>;

fn split<T>(request: Request<T>) -> (Principal, T) {
    (Principal::of(&request), request.into_inner())
}

#[tonic::async_trait]
impl AdminService for Admin {
    async fn apply(&self, request: Request<ApplyRequest>) -> Answer<ChangeResult> {
        self.write(split(request), writes::apply).await.map(Response::new)
    }

    async fn promote(&self, request: Request<PromoteRequest>) -> Answer<ChangeResult> {
        self.write(split(request), writes::promote).await.map(Response::new)
    }

    async fn rollback(&self, request: Request<RollbackRequest>) -> Answer<ChangeResult> {
        self.write(split(request), writes::rollback).await.map(Response::new)
    }

    async fn delete(&self, request: Request<DeleteRequest>) -> Answer<ChangeResult> {
        self.write(split(request), writes::delete).await.map(Response::new)
    }

    async fn set_tenant(&self, request: Request<SetTenantRequest>) -> Answer<ChangeResult> {
        self.write(split(request), writes::set_tenant).await.map(Response::new)
    }

    async fn get_tenant(&self, request: Request<GetTenantRequest>) -> Answer<GetTenantResponse> {
        self.read(request.get_ref().options, split(request), reads::tenant).await.map(Response::new)
    }

    async fn get_revision(&self, request: Request<GetRevisionRequest>) -> Answer<GetRevisionResponse> {
        self.read_revision(split(request)).await.map(Response::new)
    }

    async fn get_item(&self, request: Request<GetItemRequest>) -> Answer<GetItemResponse> {
        self.read(request.get_ref().options, split(request), reads::item).await.map(Response::new)
    }

    async fn get_version(&self, request: Request<GetVersionRequest>) -> Answer<GetVersionResponse> {
        self.read(request.get_ref().options, split(request), reads::version).await.map(Response::new)
    }

    async fn list_items(&self, request: Request<ListItemsRequest>) -> Answer<ListItemsResponse> {
        self.read(request.get_ref().options, split(request), reads::items).await.map(Response::new)
    }

    async fn get_history(&self, request: Request<GetHistoryRequest>) -> Answer<GetHistoryResponse> {
        self.read(request.get_ref().options, split(request), reads::history).await.map(Response::new)
    }

    async fn set_override(&self, request: Request<SetOverrideRequest>) -> Answer<OverrideResult> {
        self.write_override(split(request), overrides::set).await.map(Response::new)
    }

    async fn extend_override(&self, request: Request<ExtendOverrideRequest>) -> Answer<OverrideResult> {
        self.write_override(split(request), overrides::extend).await.map(Response::new)
    }

    async fn clear_override(&self, request: Request<ClearOverrideRequest>) -> Answer<OverrideResult> {
        self.write_override(split(request), overrides::clear).await.map(Response::new)
    }

    async fn list_overrides(&self, request: Request<ListOverridesRequest>) -> Answer<ListOverridesResponse> {
        self.read_overrides(split(request)).await.map(Response::new)
    }

    async fn get_bucket(&self, request: Request<GetBucketRequest>) -> Answer<BucketResponse> {
        self.read_bucket(split(request)).await.map(Response::new)
    }

    async fn reset_bucket(&self, request: Request<ResetBucketRequest>) -> Answer<BucketResponse> {
        self.fill_bucket(split(request)).await.map(Response::new)
    }
}
