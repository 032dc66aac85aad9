//! A region's node: state machine and services.
