//! HTTP, gRPC and Envoy's rate limit service over an edge.
