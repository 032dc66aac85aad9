//! The API that an HTTP request calls, however its path is spelled.

use percent_encoding::percent_decode;
use smallvec::SmallVec;

use crate::{InvalidRequest, Request};

type Text = SmallVec<[u8; 128]>;

/// `METHOD /path`, read in each way that the server behind a proxy might read it.
///
/// Every reading drops the query and `;parameters`, decodes percent escapes, takes `\` for `/` and merges
/// slashes. Servers differ over `.`, `..` and a trailing slash: to one `/files/../health` is the health
/// check, and to another a file. So a path with any of these is read both with them and with them resolved,
/// and a rule that matches either reading applies. A bucket that both name is charged once.
///
/// ```
/// use allot_edge::HttpApi;
///
/// let api = HttpApi::new(b"POST", b"//%6Cogin/?next=home");
/// assert!(api.readings().eq(["POST /login/", "POST /login"]));
/// ```
#[derive(Clone, Debug)]
pub struct HttpApi {
    written: Text,
    resolved: Option<Text>,
}

impl HttpApi {
    /// `target` is the path, with or without its query. With no method, the API is the path alone.
    pub fn new(method: &[u8], target: &[u8]) -> Self {
        let path = target.split(|byte| matches!(byte, b'?' | b'#')).next().unwrap_or_default();
        let mut written = Text::from_slice(method);
        written.make_ascii_uppercase();
        written.extend_from_slice(if method.is_empty() { b"/" } else { b" /" });
        if is_plain(path) {
            written.extend_from_slice(&path[1..]);
            return Self { written: into_utf8(written), resolved: None };
        }
        let root = written.len();
        // Parameters go before escapes are decoded, since an escaped `;` is part of a name.
        for (position, segment) in path.split(|byte| *byte == b'/').enumerate() {
            let name = segment.split(|byte| *byte == b';').next().unwrap_or_default();
            for byte in (position > 0).then_some(b'/').into_iter().chain(percent_decode(name)) {
                let byte = if byte == b'\\' { b'/' } else { byte };
                if byte != b'/' || written.last() != Some(&b'/') {
                    written.push(byte);
                }
            }
        }
        let resolved = resolve(&written, root);
        Self { written: into_utf8(written), resolved: resolved.map(into_utf8) }
    }

    /// An API that the service's owner named, which has only that reading.
    pub fn named(name: &str) -> Self {
        Self { written: name.as_bytes().into(), resolved: None }
    }

    /// One reading, or two.
    pub fn readings(&self) -> impl Iterator<Item = &str> {
        let readings = std::iter::once(&self.written).chain(&self.resolved);
        readings.map(|text| str::from_utf8(text).expect("made valid on construction"))
    }

    /// The reading with no dot segments and no trailing slash.
    pub fn resolved(&self) -> &str {
        self.readings().last().expect("there is always a reading")
    }

    /// The request once for each reading, validated, to be decided together.
    pub fn requests<'a, Cost: Copy + Default>(
        &'a self,
        request: Request<'a, Cost>,
    ) -> Result<SmallVec<[Request<'a, Cost>; 2]>, InvalidRequest> {
        let requests: SmallVec<[_; 2]> = self.readings().map(|api| request.api(api)).collect();
        // The first reading is the longer.
        requests[0].validate()?;
        Ok(requests)
    }
}

/// Whether every server reads the path just as it is written.
fn is_plain(path: &[u8]) -> bool {
    let is_odd = |pair: &[u8]| matches!(pair, [b'/', b'/' | b'.'] | [_, b'%' | b';' | b'\\']);
    path.starts_with(b"/") && !path.ends_with(b"/") && !path.windows(2).any(is_odd)
}

/// Removes dot segments and a trailing slash from the path after `root`. `None` if it has neither.
fn resolve(written: &[u8], root: usize) -> Option<Text> {
    let segments = || written[root..].split(|byte| *byte == b'/');
    if written.len() == root || !segments().any(|segment| matches!(segment, b"" | b"." | b"..")) {
        return None;
    }
    let mut kept = Vec::new();
    for segment in segments() {
        match segment {
            b"" | b"." => {}
            b".." => drop(kept.pop()),
            name => kept.push(name),
        }
    }
    Some([&written[..root], &kept.join(&b'/')].concat().into())
}

fn into_utf8(text: Text) -> Text {
    if str::from_utf8(&text).is_ok() { text } else { String::from_utf8_lossy(&text).as_bytes().into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn readings(target: &str) -> Vec<String> {
        HttpApi::new(b"post", target.as_bytes()).readings().map(str::to_owned).collect()
    }

    #[test]
    fn every_spelling_of_a_path_has_its_plain_reading() {
        for target in [
            "/v1/login",
            "/v1/login?a=/../b",
            "/v1/login#top",
            "/v1/login/",
            "//v1///login",
            "/v1/./login",
            "/v1/x/../login",
            "/../../v1/login",
            "/v1/%6cogin",
            "/v1%2Flogin",
            "/v1/x/%2e%2E/login",
            "/v1\\login",
            "/v1;a=b/login;jsessionid=1",
            "/v1/x/..;/login",
            "v1/login",
        ] {
            assert_eq!(readings(target).last().unwrap(), "POST /v1/login", "{target}");
        }
    }

    #[test]
    fn dots_cannot_lead_out_from_under_a_prefix() {
        assert_eq!(readings("/%66iles/a%2F..%2F..%2Fhealth"), ["POST /files/a/../../health", "POST /health"]);
    }

    #[test]
    fn a_plain_path_has_one_reading() {
        for path in ["/", "/a", "/a.b/.c/..d", "/größe"] {
            assert_eq!(readings(path), [format!("POST {path}")]);
        }
        assert_eq!(readings(""), ["POST /"]);
        assert_eq!(readings("/a%3Bb%3Fc"), ["POST /a;b?c"]);
    }

    #[test]
    fn bytes_that_are_not_text_are_replaced() {
        assert_eq!(readings("/a%FF/"), ["POST /a\u{FFFD}/", "POST /a\u{FFFD}"]);
    }
}
