//! The reply headers of draft-ietf-httpapi-ratelimit-headers-10, and `Retry-After`.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use smallvec::SmallVec;

use crate::{Explained, Quota};

/// A structured field's string holds only printable ASCII, so the rest of a name is percent-encoded.
const ESCAPED_IN_NAME: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%');

/// Reply headers with lower-case names and printable ASCII values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Headers {
    values: String,
    /// Each name, and where its value starts. It ends where the next one starts.
    starts: SmallVec<[(&'static str, usize); 4]>,
}

impl Headers {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&'static str, &str)> {
        self.starts.iter().enumerate().map(|(position, &(name, start))| {
            let end = self.starts.get(position + 1).map_or(self.values.len(), |next| next.1);
            (name, &self.values[start..end])
        })
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(held, _)| held.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// Appends, so that the limits of a service's own, or of another limiter, stay in its reply.
    pub fn append_to(&self, map: &mut HeaderMap) {
        for (name, value) in self.iter() {
            let value = HeaderValue::from_str(value).expect("values are printable ASCII");
            map.append(HeaderName::from_static(name), value);
        }
    }

    /// Starts a header, whose value the calls that follow write.
    pub(crate) fn start(&mut self, name: &'static str) -> &mut Self {
        // Enough for three rules, so that the usual headers allocate once.
        self.values.reserve(192_usize.saturating_sub(self.values.len()));
        self.starts.push((name, self.values.len()));
        self
    }

    #[inline]
    pub(crate) fn text(&mut self, text: &str) -> &mut Self {
        self.values.push_str(text);
        self
    }

    pub(crate) fn number(&mut self, number: u64) -> &mut Self {
        self.text(itoa::Buffer::new().format(number))
    }

    /// Starts a member of a structured list with the name of the quota's rule.
    fn member(&mut self, position: usize, quota: &Quota) -> &mut Self {
        self.text(if position == 0 { "\"" } else { ", \"" });
        for piece in utf8_percent_encode(&quota.rule, ESCAPED_IN_NAME) {
            self.text(piece);
        }
        self.text("\"")
    }
}

impl Explained {
    /// `RateLimit-Policy` and `RateLimit`, and `Retry-After` if a retry can succeed after a refusal.
    ///
    /// A refusal describes the refusing rule with the longest wait. An admission lists every rule that
    /// applied, the one with the least left first. Hidden rules are left out of both.
    pub fn headers(&self) -> Headers {
        let mut headers = Headers::default();
        let shown = self.shown_quotas();
        let retry_can_succeed = self.decision.refusal.as_ref().is_none_or(|r| r.retry_after.is_some());
        if !shown.is_empty() {
            headers.start("ratelimit-policy");
            for (position, quota) in shown.iter().enumerate() {
                headers.member(position, quota).text(";q=").number(quota.limit.count);
                headers.text(";w=").number(quota.limit.period.nominal_seconds());
            }
            headers.start("ratelimit");
            for (position, quota) in shown.iter().enumerate() {
                headers.member(position, quota).text(";r=").number(quota.remaining);
                if retry_can_succeed {
                    headers.text(";t=").number(ceil_seconds(quota.reset));
                }
            }
        }
        if let Some(wait) = self.decision.refusal.as_ref().and_then(|refusal| refusal.retry_after) {
            let wait = shown.first().map_or(wait, |quota| quota.reset.max(wait));
            headers.start("retry-after").number(ceil_seconds(wait).max(1));
        }
        headers
    }

    /// At most one bucket for each rule, since a client cannot tell two buckets of one name apart.
    fn shown_quotas(&self) -> SmallVec<[&Quota; 8]> {
        let visible = self.quotas.iter().filter(|quota| !quota.hidden);
        if let Some(refusal) = &self.decision.refusal {
            let refusing = visible.filter(|quota| quota.refused && quota.rule == refusal.rule);
            return refusing.max_by_key(|quota| quota.reset).into_iter().collect();
        }
        let mut shown = SmallVec::<[&Quota; 8]>::new();
        for quota in visible {
            match shown.iter_mut().find(|held| held.rule == quota.rule) {
                Some(held) if quota.remaining < held.remaining => *held = quota,
                Some(_) => {}
                None => shown.push(quota),
            }
        }
        shown.sort_unstable_by_key(|quota| (quota.remaining, &quota.rule));
        shown
    }
}

/// Rounds up, so that a caller who waits this long is never early.
pub fn ceil_seconds(wait: Duration) -> u64 {
    wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0))
}

/// Rounds up, so that a caller who waits this long is never early.
pub fn ceil_millis(wait: Duration) -> u64 {
    u64::try_from(wait.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

#[cfg(test)]
pub(crate) mod tests {
    use allot_rules::{Algorithm, Limit, OnOutage, Period, Scope};

    use super::*;
    use crate::{Decision, Reason, Refusal};

    pub(crate) fn quota(rule: &str, count: u64, remaining: u64, reset_ms: u64) -> Quota {
        let limit = Limit {
            count,
            burst: count,
            period: Period::Seconds(60),
            algorithm: Algorithm::TokenBucket,
            scope: Scope::Region,
            on_outage: OnOutage::Open,
        };
        let reset = Duration::from_millis(reset_ms);
        Quota { request: 0, rule: rule.into(), limit, hidden: false, refused: false, remaining, reset }
    }

    pub(crate) fn refused_by(quota: Quota, reason: Reason, retry_after_ms: Option<u64>) -> Explained {
        let retry_after = retry_after_ms.map(Duration::from_millis);
        let refusal = Some(Refusal { rule: quota.rule.clone(), reason, retry_after });
        Explained {
            decision: Decision { refusal, ..Decision::default() },
            quotas: [self::quota("other", 9, 1, 5), Quota { refused: true, ..quota }].into_iter().collect(),
            ..Explained::default()
        }
    }

    fn admitted(quotas: impl IntoIterator<Item = Quota>) -> Explained {
        Explained { quotas: quotas.into_iter().collect(), ..Explained::default() }
    }

    fn lines(explained: &Explained) -> Vec<String> {
        explained.headers().iter().map(|(name, value)| format!("{name}: {value}")).collect()
    }

    #[test]
    fn a_refusal_describes_its_rule_and_rounds_up() {
        assert_eq!(
            lines(&refused_by(quota("tenant", 100, 0, 1001), Reason::Limit, Some(1001))),
            [r#"ratelimit-policy: "tenant";q=100;w=60"#, r#"ratelimit: "tenant";r=0;t=2"#, "retry-after: 2"]
        );
    }

    #[test]
    fn retry_after_is_at_least_one_and_never_below_the_reset() {
        for (reset_ms, wait_ms, expected) in [(0, 0, "1"), (3500, 10, "4"), (10, 3000, "3")] {
            let headers = refused_by(quota("r", 1, 0, reset_ms), Reason::Limit, Some(wait_ms)).headers();
            assert_eq!(headers.get("Retry-After"), Some(expected));
        }
    }

    #[test]
    fn a_hopeless_request_is_given_no_time() {
        assert_eq!(
            lines(&refused_by(quota("r", 5, 5, 0), Reason::CostTooLarge, None)),
            [r#"ratelimit-policy: "r";q=5;w=60"#, r#"ratelimit: "r";r=5"#]
        );
    }

    #[test]
    fn an_admission_lists_each_rule_once_with_the_tightest_first() {
        let explained = admitted([quota("cap", 900, 800, 1), quota("user", 9, 7, 1), quota("user", 9, 3, 0)]);
        assert_eq!(
            lines(&explained),
            [
                r#"ratelimit-policy: "user";q=9;w=60, "cap";q=900;w=60"#,
                r#"ratelimit: "user";r=3;t=0, "cap";r=800;t=1"#
            ]
        );
    }

    #[test]
    fn a_hidden_rule_shows_no_numbers() {
        let cap = Quota { hidden: true, ..quota("cap", 900, 0, 1500) };
        assert_eq!(lines(&admitted([cap.clone()])), [""; 0]);
        assert_eq!(lines(&refused_by(cap, Reason::Limit, Some(1500))), ["retry-after: 2"]);
    }

    #[test]
    fn any_name_makes_a_valid_header() {
        let mut map = HeaderMap::new();
        admitted([quota("é\"\\%\r\n\x7f x", 1, 1, 0)]).headers().append_to(&mut map);
        assert_eq!(map["ratelimit"], r#""%C3%A9%22%5C%25%0D%0A%7F x";r=1;t=0"#);
    }
}
