//! What Envoy calls. Each hook hands over to safe code, and stops any panic there from reaching Envoy.
//!
//! The parameter types carry the proofs. By promises 1 and 4, a `&T` or `Box<T>` below is the pointer that
//! the `new` hook of a `T` returned. By promise 5 a `Filter` needs no lock, and since hooks nest it is only
//! ever shared. Nested hooks each hold a `&mut Stream`, which is sound because it covers no memory.

use std::ffi::{c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Buffer, NewConfig, Stream};
use crate::filter::{Config, Filter, Flow};
use crate::settings::Settings;

/// The same for headers, bodies and trailers.
const CONTINUE: u32 = 0;
const STOP: u32 = 1;
/// Holds the body too, with back-pressure. With `STOP`, the first piece of a body would resume the request.
const STOP_ALL_AND_WATERMARK: u32 = 4;

fn contain<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// The same for a request, which goes on unlimited after a panic: a fault of the limiter's must not fail it.
fn contain_in<'c, T>(
    stream: &mut Stream,
    filter: &Filter<'c>,
    step: impl FnOnce(&Filter<'c>, &mut Stream) -> T,
) -> Option<T> {
    let outcome = contain(|| step(filter, stream));
    if outcome.is_none() {
        filter.on_panic(stream);
    }
    outcome
}

/// Logs why a configuration is refused, since a null pointer is all that Envoy can be told.
fn accept<T>(make: impl FnOnce() -> Result<T, String>) -> Option<Box<T>> {
    contain(|| make().inspect_err(|cause| tracing::error!("bad filter_config: {cause}")).ok().map(Box::new))?
}

macro_rules! export {
    ($(fn $name:ident $(<$a:lifetime>)? ($($parameter:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        #[unsafe(export_name = concat!("envoy_dynamic_module_on_http_filter_", stringify!($name)))]
        extern "C" fn $name $(<$a>)? ($($parameter)*) $(-> $result)? $body
    )*};
}

#[unsafe(no_mangle)]
extern "C" fn envoy_dynamic_module_on_program_init() -> *const c_char {
    contain(crate::logging::start);
    c"v0.2.0".as_ptr()
}

export! {
    fn config_new(envoy: &mut NewConfig, _name: Buffer<'_>, json: Buffer<'_>) -> Option<Box<Config>> {
        accept(|| Config::new(envoy, json.bytes()))
    }

    fn config_destroy(config: Box<Config>) {
        contain(|| drop(config));
    }

    fn per_route_config_new(_name: Buffer<'_>, json: Buffer<'_>) -> Option<Box<Settings>> {
        accept(|| Settings::of_route(json.bytes()))
    }

    fn per_route_config_destroy(settings: Box<Settings>) {
        drop(settings);
    }

    // The filter may borrow the configuration by promise 6.
    fn new<'c>(config: &'c Config, _stream: &mut Stream) -> Box<Filter<'c>> {
        Box::new(Filter::new(config))
    }

    fn request_headers(stream: &mut Stream, filter: &Filter<'_>, _is_last: bool) -> u32 {
        match contain_in(stream, filter, Filter::on_request).unwrap_or(Flow::Admitted) {
            Flow::Admitted => CONTINUE,
            Flow::Answered => STOP,
            Flow::Paused => STOP_ALL_AND_WATERMARK,
        }
    }

    fn scheduled(stream: &mut Stream, filter: &Filter<'_>, _event: u64) {
        if contain_in(stream, filter, Filter::on_wake).is_none_or(|flow| flow == Flow::Admitted) {
            stream.resume();
        }
    }

    fn response_headers(stream: &mut Stream, filter: &Filter<'_>, _is_last: bool) -> u32 {
        contain_in(stream, filter, Filter::on_response);
        CONTINUE
    }

    fn stream_complete(stream: &mut Stream, filter: &Filter<'_>) {
        contain_in(stream, filter, Filter::on_complete);
    }

    fn destroy(filter: Box<Filter<'_>>) {
        contain(|| drop(filter));
    }
}

type Unused = *const c_void;

// Envoy refuses a module that lacks any of these.
export! {
    fn request_body(_: Unused, _: Unused, _: bool) -> u32 { CONTINUE }
    fn request_trailers(_: Unused, _: Unused) -> u32 { CONTINUE }
    fn response_body(_: Unused, _: Unused, _: bool) -> u32 { CONTINUE }
    fn response_trailers(_: Unused, _: Unused) -> u32 { CONTINUE }
    fn http_callout_done(_: Unused, _: Unused, _: u64, _: u32, _: Unused, _: usize, _: Unused, _: usize) {}
    fn http_stream_headers(_: Unused, _: Unused, _: u64, _: Unused, _: usize, _: bool) {}
    fn http_stream_data(_: Unused, _: Unused, _: u64, _: Unused, _: usize, _: bool) {}
    fn http_stream_trailers(_: Unused, _: Unused, _: u64, _: Unused, _: usize) {}
    fn http_stream_complete(_: Unused, _: Unused, _: u64) {}
    fn http_stream_reset(_: Unused, _: Unused, _: u64, _: u32) {}
    fn downstream_above_write_buffer_high_watermark(_: Unused, _: Unused) {}
    fn downstream_below_write_buffer_low_watermark(_: Unused, _: Unused) {}
}
