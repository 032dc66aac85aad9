"""An edge in Python, over the region's unary Acquire call.

It leases tokens in bulk and admits requests from them, so most decisions need no network.
docs/own-edge.md says how to generate its stubs and run it.
"""

from __future__ import annotations

import argparse
import json
import math
import time
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass

import grpc
from allot.v1.lease_pb2 import AcquireRequest, AcquireResponse  # type: ignore[import-not-found]

MAX_GRANT = 1_000
"""The most tokens asked for at once."""
MAX_WALLETS = 100_000
"""Past this many keys, the one that has been idle longest is forgotten."""
BUSY_SECONDS = 0.1
"""A grant that is spent within this time was too small."""
OUTAGE_SECONDS = 1.0
"""After a call fails, how long requests are admitted without another."""
REFUSAL_SECONDS = 1.0
"""The longest that a refusal is remembered, so that a raised limit is noticed."""


@dataclass(frozen=True)
class Decision:
    """The verdict on one request."""

    allowed: bool
    rule: str = ""
    retry_after_seconds: float | None = None
    outage: bool = False


@dataclass
class Wallet:
    """What the edge holds for one kind of request. Times are `time.monotonic()`'s."""

    tokens: int = 0
    granted: int = 0
    granted_at: float = -math.inf
    expires_at: float = -math.inf
    refusing_rule: str = ""
    refuse_until: float = -math.inf
    retry_at: float | None = None


class Edge:
    """Decides requests for one service. It is not thread-safe, and it fails open."""

    def __init__(self, address: str, service: str, timeout_seconds: float = 0.25) -> None:
        self._acquire = grpc.insecure_channel(address).unary_unary(
            "/allot.v1.LeaseService/Acquire",
            request_serializer=AcquireRequest.SerializeToString,
            response_deserializer=AcquireResponse.FromString,
        )
        self._service = service
        self._timeout_seconds = timeout_seconds
        self._wallets: OrderedDict[tuple[str, frozenset[tuple[str, str]]], Wallet] = OrderedDict()
        self._outage_until = -math.inf
        self.calls = 0

    def check(self, api: str, dimensions: Mapping[str, str]) -> Decision:
        """Admits or refuses a request that costs one token."""
        wallet = self._wallet(api, dimensions)
        now = time.monotonic()
        if wallet.tokens == 0 or now >= wallet.expires_at:
            if now >= wallet.refuse_until and not self._refill(wallet, api, dimensions, now):
                return Decision(allowed=True, outage=True)
            if wallet.tokens == 0:
                wait = None if wallet.retry_at is None else wallet.retry_at - now
                return Decision(allowed=False, rule=wallet.refusing_rule, retry_after_seconds=wait)
        wallet.tokens -= 1
        return Decision(allowed=True)

    def _wallet(self, api: str, dimensions: Mapping[str, str]) -> Wallet:
        key = (api, frozenset(dimensions.items()))
        wallet = self._wallets.setdefault(key, Wallet())
        self._wallets.move_to_end(key)
        if len(self._wallets) > MAX_WALLETS:
            self._wallets.popitem(last=False)
        return wallet

    def _refill(self, wallet: Wallet, api: str, dimensions: Mapping[str, str], now: float) -> bool:
        """Asks the region for tokens, and returns whether it answered."""
        if now < self._outage_until:
            return False
        # Tokens that expire unused are lost, so ask for many only while they go quickly.
        is_busy = wallet.tokens == 0 and now - wallet.granted_at < BUSY_SECONDS
        wanted = min(max(2 * wallet.granted, 1), MAX_GRANT) if is_busy else 1
        request = AcquireRequest(service=self._service, api=api, dimensions=dimensions, tokens=wanted)
        self.calls += 1
        try:
            grant = self._acquire(request, timeout=self._timeout_seconds)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                raise ValueError(error.details()) from error
            self._outage_until = time.monotonic() + OUTAGE_SECONDS
            return False
        wallet.tokens = wallet.granted = grant.granted
        wallet.granted_at = now
        wallet.expires_at = now + grant.valid_for_ms / 1000
        if grant.granted == 0:
            answered_at = time.monotonic()
            wait = grant.retry_after_ms / 1000 if grant.HasField("retry_after_ms") else None
            wallet.refusing_rule = grant.rule
            wallet.retry_at = None if wait is None else answered_at + wait
            wallet.refuse_until = answered_at + min(wait or REFUSAL_SECONDS, REFUSAL_SECONDS)
        return True


def main() -> None:
    """Offers requests as fast as it can, and prints what became of them."""
    parser = argparse.ArgumentParser(description=main.__doc__)
    parser.add_argument("--addr", default="127.0.0.1:7400", help="the gRPC host:port of any node")
    parser.add_argument("--service", required=True)
    parser.add_argument("--api", default="")
    parser.add_argument("--requests", type=int, default=200)
    parser.add_argument("--timeout", type=float, default=0.25, help="seconds to wait for the region")
    parser.add_argument("dimensions", nargs="*", metavar="KEY=VALUE")
    args = parser.parse_args()
    if not all("=" in pair for pair in args.dimensions):
        parser.error("write each dimension as KEY=VALUE")

    edge = Edge(args.addr, args.service, args.timeout)
    dimensions = dict(pair.split("=", 1) for pair in args.dimensions)
    decisions = [edge.check(args.api, dimensions) for _ in range(args.requests)]
    summary = {
        "admitted": sum(decision.allowed for decision in decisions),
        "refused_by": sorted({decision.rule for decision in decisions if not decision.allowed}),
        "outage": sum(decision.outage for decision in decisions),
        "calls": edge.calls,
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
