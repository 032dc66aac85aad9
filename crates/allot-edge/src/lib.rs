//! The embeddable limiter.
