//! One tenant far over its limit, through Envoy and two sidecars. It needs about one core to itself.

use std::thread;
use std::time::Duration;

use super::envoy::Setup;
use super::example_rules;
use super::http::Service;
use super::load::{Exchange, offer};
use crate::harness::{Deployment, assert_contains};

/// When an exact bucket of 1,000/s would have admitted one of these requests.
fn reference(offered: &[Exchange]) -> Vec<Duration> {
    let (per_token, burst) = (Duration::from_millis(1), Duration::from_secs(1));
    let mut full_at = Duration::ZERO;
    let admit = |sent: &Duration| {
        let later = full_at.max(*sent) + per_token;
        (later <= *sent + burst).then(|| full_at = later).is_some()
    };
    offered.iter().map(|exchange| exchange.sent).filter(admit).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn envoy_and_two_sidecars_hold_a_tenant_to_its_limit_and_touch_nobody_else() {
    const DURATION: Duration = Duration::from_secs(14);
    const WINDOW: Duration = Duration::from_secs(10);
    let (deployment, service) = (Deployment::start(&example_rules()), Service::start().await);
    let envoy = Setup::sidecar(&deployment, &service).start();
    let [heavy, other, billing] = thread::scope(|scope| {
        let address = &envoy.address;
        [
            (3000, "x-tenant: fabrikam"),
            (100, "x-tenant: northwind"),
            (100, "x-tenant: fabrikam\r\nx-caller: billing"),
        ]
        .map(|(rate, headers)| scope.spawn(move || offer(address, headers, rate, DURATION)))
        .map(|load| load.join().unwrap())
    });

    assert!(other.iter().chain(&billing).all(|exchange| exchange.has_status("200")));
    let (admitted, refused): (Vec<_>, Vec<_>) = heavy.iter().partition(|exchange| exchange.has_status("200"));
    assert!(!refused.is_empty(), "nothing was refused of the {} requests that were offered", heavy.len());
    let refusal = [
        "HTTP/1.1 429 ",
        "\r\nratelimit-policy: \"directory-tenant\";q=1000;w=1\r\n",
        "\r\nratelimit: \"directory-tenant\";r=0;t=1\r\n",
        "\r\nretry-after: 1\r\n",
    ];
    refused.iter().for_each(|exchange| assert_contains(&exchange.head, &refusal));
    // Envoy asked about every request, and never failed open.
    let asked = ["ok", "over_limit", "error"]
        .map(|outcome| envoy.stat(&format!("cluster.service.ratelimit.{outcome}")));
    assert_eq!(
        asked,
        [admitted.len() + other.len() + billing.len(), refused.len(), 0].map(|count| count as u64)
    );

    let (reference, mut fewest, mut most) = (reference(&heavy), usize::MAX, 0);
    let starts = (0..).map(|step| Duration::from_millis(10) * step);
    for (start, end) in starts.map(|start| (start, start + WINDOW)).take_while(|(_, end)| *end <= DURATION) {
        // A request that straddles an end of the window may have been decided on either side of it.
        let at_most = admitted.iter().filter(|it| it.answered >= start && it.sent <= end).count();
        let at_least = admitted.iter().filter(|it| it.sent >= start && it.answered <= end).count();
        // This is 10,000, unless the machine was too busy to offer that many.
        let exact = reference.iter().filter(|at| (start..end).contains(*at)).count().min(10_000);
        assert!(at_most + 100 >= exact, "{at_most} from {start:?}, where an exact bucket admits {exact}");
        assert!(at_least <= 11_000, "{at_least} from {start:?}");
        (fewest, most) = (fewest.min(at_most), most.max(at_least));
    }
    println!("of {} offered, {fewest} to {most} were admitted in each 10 s", heavy.len());
}
