//! The runtime seam, the clock, the gRPC transport and the retry policy.
