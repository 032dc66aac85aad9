//! gRPC's `grpc-timeout` header, which tonic writes but only its own transport enforces.

use std::time::Duration;

use http::HeaderMap;

pub(crate) fn grpc_timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let count = u64::from(digits.parse::<u32>().ok()?);
    match unit {
        "H" => Some(Duration::from_secs(count * 3_600)),
        "M" => Some(Duration::from_secs(count * 60)),
        "S" => Some(Duration::from_secs(count)),
        "m" => Some(Duration::from_millis(count)),
        "u" => Some(Duration::from_micros(count)),
        "n" => Some(Duration::from_nanos(count)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_tonic_writes() {
        for seconds in [0.000_05, 0.015, 2.0, 200.0, 7_200_000.0] {
            let mut request = tonic::Request::new(());
            request.set_timeout(Duration::from_secs_f64(seconds));
            let headers = request.into_parts().0.into_headers();
            assert_eq!(grpc_timeout(&headers), Some(Duration::from_secs_f64(seconds)));
        }
    }

    #[test]
    fn ignores_nonsense() {
        for text in ["", "S", "5", "-5S", "5x", "99999999999999999999H"] {
            let headers = HeaderMap::from_iter([("grpc-timeout".parse().unwrap(), text.parse().unwrap())]);
            assert_eq!(grpc_timeout(&headers), None, "{text}");
        }
    }
}
