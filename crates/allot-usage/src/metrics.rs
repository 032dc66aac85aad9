//! Prometheus metrics, as nodes and edges both write them. Nothing is kept between scrapes, and no label comes from
//! a request.

use allot_rules::{Name, RuleId};
use prometheus_client::encoding::{EncodeGaugeValue, prometheus_text};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::Totals;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The `rule` label of all the rules that have no totals of their own.
const OTHER_RULES: &str = "(other)";

type Labels = Vec<(&'static str, String)>;

/// One scrape. Help texts get their full stop here, and counters their `_total`.
pub struct Page(Registry);

impl Page {
    pub fn new(prefix: &'static str) -> Self {
        Self(Registry::with_prefix(prefix))
    }

    pub fn info(&mut self, help: &str, labels: impl Into<Labels>) {
        let info = Family::<Labels, Gauge>::default();
        info.get_or_create(&labels.into()).set(1);
        self.0.register("info", help, info);
    }

    pub fn gauge<V>(&mut self, name: &str, help: &str, value: V)
    where
        V: EncodeGaugeValue + std::fmt::Debug + Send + Sync + 'static,
    {
        self.0.register(name, help, ConstGauge::new(value));
    }

    pub fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    /// At most seven series for each rule. One that `name_of` does not know is left out.
    pub fn totals(&mut self, totals: &Totals, name_of: impl Fn(RuleId) -> Option<Name>) {
        let [requests, causes, shadow_requests, shadow_throttled] =
            [(); 4].map(|()| Family::<Labels, Counter>::default());
        for (rule, is_shadow, counts) in totals.iter() {
            let Some(name) = rule.map_or(Some(OTHER_RULES.into()), &name_of) else { continue };
            let add = |family: &Family<Labels, Counter>, label: Option<(&'static str, &str)>, count| {
                let labels = [("rule", &*name)].into_iter().chain(label);
                family
                    .get_or_create(&labels.map(|(name, value)| (name, value.to_owned())).collect())
                    .inc_by(count);
            };
            if is_shadow {
                add(&shadow_requests, None, counts.admitted);
                add(&shadow_throttled, None, counts.throttled);
            } else {
                add(&requests, Some(("result", "admitted")), counts.admitted);
                add(&requests, Some(("result", "throttled")), counts.throttled);
                add(&causes, Some(("cause", "cut_off")), counts.cut_off);
                add(&causes, Some(("cause", "cost_too_large")), counts.cost_too_large);
                add(&causes, Some(("cause", "missing_dimension")), counts.missing_dimension);
            }
        }
        self.0.register("requests", "Requests that each enforced rule admitted or throttled", requests);
        self.0.register(
            "unusual_refusals",
            "Throttled requests that had another cause than a spent limit",
            causes,
        );
        self.0.register("shadow_requests", "Requests that met a limit in shadow", shadow_requests);
        self.0.register(
            "shadow_throttled",
            "Requests that a limit in shadow would have throttled",
            shadow_throttled,
        );
    }

    pub fn finish(self) -> String {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.0).expect("a string takes any text");
        text
    }
}
