"""Calls a protected gRPC service with the stock client, and prints the outcomes as JSON."""

from __future__ import annotations

import json
import sys
from typing import Any

import grpc
from google.rpc.error_details_pb2 import RetryInfo  # type: ignore[import-untyped]
from grpc_status import rpc_status  # type: ignore[import-untyped]


def call(channel: grpc.Channel, tenant: str, kind: str) -> dict[str, object]:
    """Makes one call to the health service."""
    check: Any = channel.unary_unary("/grpc.health.v1.Health/Check")
    watch: Any = channel.unary_stream("/grpc.health.v1.Health/Watch")
    options = {"metadata": [("x-tenant", tenant)], "timeout": 60}
    try:
        if kind == "stream":
            next(watch(b"", **options))
        else:
            check(b"", **options)
    except grpc.RpcError as error:
        hint = RetryInfo()
        for detail in rpc_status.from_call(error).details:
            detail.Unpack(hint)
        trailers = {pair.key: pair.value for pair in error.trailing_metadata()}
        return {
            "code": error.code().name,
            "message": error.details(),
            "pushback_ms": int(trailers["grpc-retry-pushback-ms"]),
            "retry_info_ms": hint.retry_delay.ToMilliseconds(),
        }
    return {"code": "OK"}


def main() -> None:
    """Takes an address, a tenant, and `unary` or `stream` for each call."""
    address, tenant, *kinds = sys.argv[1:]
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        print(json.dumps([call(channel, tenant, kind) for kind in kinds]))


if __name__ == "__main__":
    main()
