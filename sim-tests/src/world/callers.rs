//! Sends the traffic, through a load balancer that passes over edges that are not serving.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use allot_edge::{Decision, Limiter, Request};
use parking_lot::Mutex;

use super::World;
use crate::history::{Call, Decided, History};
use crate::scenario::Micros;

/// Arrivals closer together than this share a timer.
const BATCH: Micros = 100;

/// By arrival. It stays `None` for a request that gets no answer.
pub(super) struct Answers(Arc<Mutex<Vec<Option<Decided>>>>);

pub(super) async fn send_traffic(world: &World) -> Answers {
    let (origin, edges) = (world.origin, world.edges());
    let answers = Arc::new(Mutex::new(vec![None; world.traffic.arrivals.len()]));
    let mut now = 0;
    for (index, arrival) in world.traffic.arrivals.iter().enumerate() {
        if arrival.at > now {
            origin.wait_until(arrival.at.max(now + BATCH)).await;
            now = origin.now();
        }
        let serving = |edge: usize| edges[edge].serving().map(|serving| (edge, serving));
        let Some((edge, (limiter, process))) = serving(arrival.edge as usize).or_else(|| {
            let is_near = |edge: &usize| edges[*edge].region == edges[arrival.edge as usize].region;
            let others: Vec<_> = (0..edges.len()).filter(is_near).filter_map(serving).collect();
            let pick = allot_net::random_u64() as usize % others.len().max(1);
            others.into_iter().nth(pick)
        }) else {
            continue;
        };

        let (traffic, answers, call) = (world.traffic.clone(), answers.clone(), arrival.call);
        let mut request = Box::pin(async move {
            // Half the edges call as a library does, and half as the sidecar and the filter do.
            let Decision { refusal, waited, outage } =
                ask(&limiter, &traffic.calls[call as usize], edge % 2 == 1).await;
            let (answered, refused_by) = (origin.now(), refusal.map(|refusal| refusal.rule));
            answers.lock()[index] = Some(Decided {
                arrived: now,
                answered,
                call,
                process,
                refused_by,
                waited,
                outage,
                frozen: false,
            });
        });
        if request.as_mut().poll(&mut Context::from_waker(Waker::noop())) == Poll::Pending {
            edges[edge].spawn(request);
        }
    }
    Answers(answers)
}

async fn ask(limiter: &Limiter, call: &Call, wants_headers: bool) -> Decision {
    let dimensions: Vec<_> =
        call.dimensions.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    if call.adjust {
        let costs: Vec<_> = call.costs.iter().map(|(unit, cost)| (unit.as_str(), *cost)).collect();
        let request = Request::adjustment(&call.service).api(&call.api).dimensions(&dimensions);
        // It takes effect at once, and no request waits for it.
        drop(limiter.adjust(&[request.cost(call.cost).costs(&costs)]));
        return Decision::default();
    }
    let costs: Vec<_> = call.costs.iter().map(|(unit, cost)| (unit.as_str(), *cost as u64)).collect();
    let request = Request::new(&call.service)
        .api(&call.api)
        .dimensions(&dimensions)
        .cost(call.cost as u64)
        .costs(&costs);
    if wants_headers { limiter.begin(&[request]).await.decision } else { limiter.check(&request).await }
}

impl Answers {
    pub(super) fn record(self, world: &World, history: &mut History) {
        let reroutes: Vec<Vec<Micros>> =
            world.machines.iter().map(|machine| machine.reroutes.lock().clone()).collect();
        for (answer, arrival) in std::mem::take(&mut *self.0.lock()).into_iter().zip(&world.traffic.arrivals)
        {
            let Some(mut decision) = answer else {
                history.unanswered.push((arrival.at, arrival.call));
                continue;
            };
            let pauses = world.machines[decision.process as usize % reroutes.len()].pauses.borrow();
            decision.frozen = pauses.iter().any(|time| (decision.arrived..=decision.answered).contains(time));
            history.decisions.push(decision);
        }
        let during_traffic = 1..world.scenario.duration.0;
        history.reroutes =
            reroutes.into_iter().flatten().filter(|time| during_traffic.contains(time)).collect();
    }
}
