//! Rounds of exchanges with the regions. `allot_lease::global` has the protocol.

use std::time::Duration;

use allot_lease::Moment;
use allot_lease::global::bounds::REBALANCE_EVERY;
use allot_lease::global::{Broker, Concern, Exchange, Receipt, Round, Terms};
use allot_net::{run_blocking, sleep, timeout};
use futures_util::future::join_all;
use tokio::sync::mpsc;

use super::Desk;
use super::roster::Roster;
use crate::bounds::{EXCHANGE_TIME_PER_BUCKET, LINK_CALL_WITHIN, ROUNDS_APART, VISIT_EVERY};
use crate::federation::link::{Call, Remote};

impl Desk {
    pub(super) async fn hear_concerns(&self, remote: &Remote, inbox: &mpsc::Sender<Vec<Concern>>) {
        loop {
            match remote.ask_leader::<Vec<Concern>>(&Call::Concerns, REBALANCE_EVERY + LINK_CALL_WITHIN).await
            {
                Ok(concerns) if concerns.is_empty() => {}
                Ok(concerns) => _ = inbox.send(concerns).await,
                Err(_) => sleep(VISIT_EVERY / 5).await,
            }
        }
    }

    /// The regions that take part in a round. One that has failed a call sits out until a visit finds it again,
    /// so that it holds up the others only once.
    fn traders(&self, roster: &Roster) -> Vec<Terms> {
        let sights = self.sights.borrow();
        let takes_part = |member: &super::roster::Member| {
            let (terms, sight) = (roster.terms(member), sights.get(&member.name)?);
            (member.is_seated && sight.problem.is_none() && sight.accepted(&terms).is_some()).then_some(terms)
        };
        roster.regions().filter(|_| !roster.is_changing()).filter_map(takes_part).collect()
    }

    pub(super) async fn trade(&self, remotes: &[Remote], mut inbox: mpsc::Receiver<Vec<Concern>>) {
        let now = || Moment(self.clock.now().as_nanos() as u64);
        let (mut broker, mut began_at) = (Broker::new(allot_net::random_u64()), Duration::ZERO);
        loop {
            while let Ok(concerns) = inbox.try_recv() {
                broker.handle_concerns(concerns, now());
            }
            let roster = self.state().roster;
            let traders = self.traders(&roster);
            // Even with nothing to survey, a region may have shipments from an earlier leader's time.
            let is_due = broker.has_work(&traders) || self.clock.now() >= began_at + REBALANCE_EVERY;
            if traders.is_empty() || !is_due {
                if let Ok(Some(concerns)) = timeout(VISIT_EVERY, inbox.recv()).await {
                    broker.handle_concerns(concerns, now());
                }
                continue;
            }
            began_at = self.clock.now();
            let Round { survey, exchanges } = broker.begin_round(&traders, now());
            let receipts =
                join_all(exchanges.into_iter().map(|exchange| self.exchange(&roster, remotes, exchange)))
                    .await;
            let receipts: Vec<_> = traders
                .iter()
                .zip(receipts)
                .filter_map(|(terms, receipt)| Some((terms.id, receipt?)))
                .collect();
            tracing::trace!(?survey, ?receipts, "round");
            let members: Vec<_> = roster.regions().map(|member| member.id).collect();
            let ended = run_blocking(move || {
                broker.end_round(&survey, &receipts, &members);
                broker
            });
            broker = ended.await;
            self.clock.sleep_until(began_at + ROUNDS_APART).await;
        }
    }

    async fn exchange(&self, roster: &Roster, remotes: &[Remote], exchange: Exchange) -> Option<Receipt> {
        let Terms { id, epoch, .. } = exchange.terms;
        let member = roster.members.iter().find(|member| member.id == id)?;
        let remote = remotes.iter().find(|remote| remote.name == member.name)?;
        let within = LINK_CALL_WITHIN + EXCHANGE_TIME_PER_BUCKET * exchange.weight() as u32;
        let answer = remote.ask_leader::<Receipt>(&Call::Exchange(exchange), within).await;
        let receipt = answer.inspect_err(|status| self.note_problem(&remote.name, status)).ok()?;
        (receipt.seat == Some((id, epoch))).then_some(receipt)
    }
}
