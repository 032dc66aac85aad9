//! What the module calls. Importing a callback that Envoy lacks fails the load, so these are all in 1.38.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::marker::{PhantomData, PhantomPinned};
use std::ptr::NonNull;
use std::sync::LazyLock;

use allot_edge::Reply;
use smallvec::SmallVec;
use tracing::Level;

use super::Buffer;
use crate::settings::Settings;

/// A name and a value.
#[repr(C)]
struct Header<'a>(Buffer<'a>, Buffer<'a>);

macro_rules! import {
    ($($safety:ident fn $name:ident $(<$a:lifetime>)? ($($parameter:tt)*) $(-> $result:ty)?;)*) => {
        unsafe extern "C" {$(
            #[link_name = concat!("envoy_dynamic_module_callback_", stringify!($name))]
            $safety fn $name $(<$a>)? ($($parameter)*) $(-> $result)?;
        )*}
    };
}

// One that takes only references and buffers is `safe`: `Stream` and `NewConfig` exist only under promise 1,
// a lent buffer borrows the stream as promise 2 asks, and promise 3 covers the rest. A reference to one of
// those two types is the pointer that Envoy gave the hook.
import! {
    safe fn http_get_header<'a>(
        stream: &'a Stream, map: HeaderMap, name: Buffer<'_>, value: &mut Buffer<'a>, index: usize,
        count: Option<&mut usize>
    ) -> bool;
    safe fn http_add_header(stream: &mut Stream, map: HeaderMap, name: Buffer<'_>, value: Buffer<'_>) -> bool;
    safe fn http_filter_get_attribute_string<'a>(stream: &'a Stream, id: Attribute, value: &mut Buffer<'a>) -> bool;
    safe fn http_filter_get_attribute_int(stream: &Stream, id: Attribute, value: &mut u64) -> bool;
    safe fn http_get_metadata_string<'a>(
        stream: &'a Stream, source: MetadataSource, namespace: Buffer<'_>, key: Buffer<'_>, value: &mut Buffer<'a>
    ) -> bool;
    safe fn http_get_metadata_number(
        stream: &Stream, source: MetadataSource, namespace: Buffer<'_>, key: Buffer<'_>, value: &mut f64
    ) -> bool;
    safe fn http_get_filter_state_bytes<'a>(stream: &'a Stream, key: Buffer<'_>, value: &mut Buffer<'a>) -> bool;
    safe fn http_set_dynamic_metadata_string(
        stream: &mut Stream, namespace: Buffer<'_>, key: Buffer<'_>, value: Buffer<'_>
    );
    safe fn get_most_specific_route_config(stream: &Stream) -> *const c_void;
    safe fn http_filter_continue_decoding(stream: &mut Stream);
    safe fn http_filter_scheduler_new(stream: &Stream) -> Option<NonNull<c_void>>;
    safe fn is_validation_mode() -> bool;
    unsafe fn http_filter_scheduler_commit(scheduler: NonNull<c_void>, event: u64);
    unsafe fn http_filter_scheduler_delete(scheduler: NonNull<c_void>);
    unsafe fn http_send_response(
        stream: &mut Stream, status: u32, headers: *const Header<'_>, count: usize, body: Buffer<'_>,
        details: Buffer<'_>
    );
    unsafe fn http_filter_config_define_counter(
        config: &mut NewConfig, name: Buffer<'_>, labels: *const Buffer<'_>, count: usize, id: &mut usize
    ) -> u32;
    unsafe fn http_filter_increment_counter(
        stream: &Stream, id: usize, labels: *const Buffer<'_>, count: usize, amount: u64
    ) -> u32;
}

unsafe extern "C" {
    #[link_name = "envoy_dynamic_module_callback_log"]
    safe fn write_log(level: u32, message: Buffer<'_>);
}

#[repr(u32)]
#[derive(Clone, Copy)]
pub enum HeaderMap {
    Request = 0,
    Response = 2,
    ResponseTrailers = 3,
}

#[repr(u32)]
#[derive(Clone, Copy)]
pub enum MetadataSource {
    Dynamic = 0,
    Route = 1,
}

#[repr(u32)]
#[derive(Clone, Copy)]
pub enum Attribute {
    RequestBodyBytes = 13,
    ResponseBodyBytes = 21,
    /// `ip:port`. It comes from `x-forwarded-for`, with port 0, if the listener trusts that header.
    SourceAddress = 24,
    PeerSubject = 33,
    PeerDnsSan = 35,
    PeerUriSan = 37,
    RouteName = 61,
}

/// An object of Envoy's. A reference to it claims no memory, promises neither that the object is unchanged
/// nor that nothing else points to it, and cannot leave its thread. Only Envoy can make one.
#[repr(C)]
struct Foreign(UnsafeCell<[u8; 0]>, PhantomData<(*mut (), PhantomPinned)>);

/// Envoy's side of one request.
#[repr(C)]
pub struct Stream(Foreign);

impl Stream {
    /// The first value, if the header repeats.
    pub fn header(&self, map: HeaderMap, name: &str) -> Option<&[u8]> {
        lent(|value| http_get_header(self, map, name.into(), value, 0, None))
    }

    pub fn text_attribute(&self, attribute: Attribute) -> Option<&[u8]> {
        lent(|value| http_filter_get_attribute_string(self, attribute, value)).filter(|text| !text.is_empty())
    }

    pub fn number_attribute(&self, attribute: Attribute) -> Option<u64> {
        let mut value = 0;
        http_filter_get_attribute_int(self, attribute, &mut value).then_some(value)
    }

    pub fn text_metadata(&self, source: MetadataSource, namespace: &str, key: &str) -> Option<&[u8]> {
        lent(|value| http_get_metadata_string(self, source, namespace.into(), key.into(), value))
    }

    pub fn number_metadata(&self, source: MetadataSource, namespace: &str, key: &str) -> Option<f64> {
        let mut value = 0.0;
        http_get_metadata_number(self, source, namespace.into(), key.into(), &mut value).then_some(value)
    }

    pub fn filter_state(&self, key: &str) -> Option<&[u8]> {
        lent(|value| http_get_filter_state_bytes(self, key.into(), value))
    }

    /// The other end of the socket, as `ip:port`. `None` before Envoy 1.40.
    pub fn socket_peer(&self) -> Option<&[u8]> {
        type Callback = for<'a> extern "C" fn(&'a Stream, &mut Buffer<'a>) -> bool;
        static CALLBACK: LazyLock<Option<Callback>> = LazyLock::new(|| {
            let name = c"envoy_dynamic_module_callback_http_get_downstream_direct_remote_address";
            // SAFETY: the name ends in NUL. The result is null, which is `None`, or the callback of that
            // name, whose signature the ABI never changes.
            unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) }
        });
        let callback = (*CALLBACK)?;
        lent(|value| callback(self, value))
    }

    pub fn route_settings(&self) -> Option<&Settings> {
        // SAFETY: it is null or, by promise 4, the `Settings` that `per_route_config_new` boxed. By promise
        // 6 they outlive this hook, and nothing changes them.
        unsafe { get_most_specific_route_config(self).cast::<Settings>().as_ref() }
    }

    pub fn add_response_header(&mut self, name: &str, value: &str) {
        http_add_header(self, HeaderMap::Response, name.into(), value.into());
    }

    pub fn set_metadata(&mut self, namespace: &str, key: &str, value: &str) {
        http_set_dynamic_metadata_string(self, namespace.into(), key.into(), value.into());
    }

    /// Lets a paused request go on. Other hooks of this stream may run before it returns.
    pub fn resume(&mut self) {
        http_filter_continue_decoding(self);
    }

    /// Answers in place of the service. Other hooks of this stream may run before it returns.
    pub fn reply(&mut self, reply: &Reply, details: &str) {
        let headers: SmallVec<[_; 8]> =
            reply.headers.iter().map(|(name, value)| Header(name.into(), value.into())).collect();
        let (status, body) = (reply.status.as_u16().into(), reply.body.as_str().into());
        // SAFETY: the pointer and the count are those of one slice.
        unsafe { http_send_response(self, status, headers.as_ptr(), headers.len(), body, details.into()) }
    }

    pub fn scheduler(&self) -> Scheduler {
        Scheduler(http_filter_scheduler_new(self).expect("Envoy allocates a scheduler or aborts"))
    }

    pub fn count<const LABELS: usize>(&self, counter: Counter<LABELS>, values: [&str; LABELS]) {
        let values = values.map(Buffer::from);
        // SAFETY: the pointer and the count are those of one array. Envoy checks the id.
        unsafe { http_filter_increment_counter(self, counter.0, values.as_ptr(), LABELS, 1) };
    }
}

fn lent<'a>(get: impl FnOnce(&mut Buffer<'a>) -> bool) -> Option<&'a [u8]> {
    let mut value = Buffer::default();
    get(&mut value).then(|| value.bytes())
}

/// Envoy's side of a filter's configuration while it is being made.
#[repr(C)]
pub struct NewConfig(Foreign);

#[derive(Clone, Copy)]
pub struct Counter<const LABELS: usize = 0>(usize);

impl NewConfig {
    pub fn counter<const LABELS: usize>(&mut self, name: &str, labels: [&str; LABELS]) -> Counter<LABELS> {
        let (labels, mut id) = (labels.map(Buffer::from), 0);
        // SAFETY: the pointer and the count are those of one array.
        unsafe { http_filter_config_define_counter(self, name.into(), labels.as_ptr(), LABELS, &mut id) };
        Counter(id)
    }
}

/// Has Envoy call a stream's `scheduled` hook on the stream's own worker.
pub struct Scheduler(NonNull<c_void>);

// SAFETY: Envoy makes schedulers to be committed and deleted from any thread.
unsafe impl Send for Scheduler {}

impl Scheduler {
    /// Never runs the hook before it returns.
    pub fn commit(&self) {
        // SAFETY: only `drop` deletes the scheduler.
        unsafe { http_filter_scheduler_commit(self.0, 0) }
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        // SAFETY: this is the one owner of the pointer, and its last use.
        unsafe { http_filter_scheduler_delete(self.0) }
    }
}

/// Envoy was started only to check its configuration. It answers on its main thread alone.
pub fn is_validating(_on_main_thread: &NewConfig) -> bool {
    is_validation_mode()
}

/// Writes to Envoy's log, from any thread.
pub fn log(level: Level, message: &str) {
    let level = match level {
        Level::TRACE => 0,
        Level::DEBUG => 1,
        Level::INFO => 2,
        Level::WARN => 3,
        Level::ERROR => 4,
    };
    write_log(level, message.into());
}
