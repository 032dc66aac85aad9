//! Envoy's dynamic module ABI, version 0.2.0, as far as the filter needs it.
//!
//! [`hooks`] are what Envoy calls, and [`callbacks`] are safe wrappers of what the module calls. Their
//! proofs rest on these promises of Envoy's:
//!
//! 1. A pointer that Envoy passes to a hook is valid until the hook returns, on that thread.
//! 2. Bytes that a callback lends stay valid until the hook returns or a callback changes the stream.
//! 3. A callback copies the bytes that it is given, and keeps no pointer to them.
//! 4. A pointer that a `new` hook returned is passed back unchanged, and to its `destroy` hook once and last.
//! 5. The hooks of one stream run on one thread. They may nest, but `destroy` is never nested.
//! 6. A filter's configuration outlives its streams, and a route's outlives any hook that is given it.

mod callbacks;
mod hooks;

use std::marker::PhantomData;

pub use callbacks::{
    Attribute, Counter, HeaderMap, MetadataSource, NewConfig, Scheduler, Stream, is_validating, log,
};

/// Borrowed bytes, which need not be UTF-8.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    /// May be null if `len` is zero.
    start: *const u8,
    len: usize,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Buffer<'a> {
    fn bytes(self) -> &'a [u8] {
        if self.start.is_null() {
            return &[];
        }
        // SAFETY: a buffer is made from a slice that lives for `'a`, or by Envoy, where each signature ties
        // `'a` to promise 1 or 2.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl<'a> From<&'a str> for Buffer<'a> {
    fn from(text: &'a str) -> Self {
        Self { start: text.as_ptr(), len: text.len(), borrow: PhantomData }
    }
}

impl Default for Buffer<'_> {
    fn default() -> Self {
        "".into()
    }
}
