//! Adds to an item what became of its firings.

use watchword_engine::detect::trace::{Item, Outcome};

use crate::postgres::PgPool;
use crate::store::deliveries::State;
use crate::store::fates::{self, Fate};
use crate::store::firings::Withheld;

/// One event may fire a rule any number of times.
const TOLD: usize = 5;

pub async fn add_fates(pool: &PgPool, items: &mut [(Item, bool)]) -> sqlx::Result<()> {
    let ids = items.iter().flat_map(|(item, _)| item.firings.iter().take(TOLD));
    let fates = fates::of(pool, &Vec::from_iter(ids.map(String::as_str))).await?;
    for (item, _) in items {
        let own = &item.firings[..item.firings.len().min(TOLD)];
        let own = Vec::from_iter(fates.iter().filter(|fate| own.contains(&fate.id)));
        let is_withheld = !own.is_empty() && own.iter().all(|fate| fate.withheld.is_some());
        let mut said = Vec::new();
        for sentence in own.into_iter().flat_map(sentences) {
            if !said.contains(&sentence) {
                item.say(is_withheld.then_some(Outcome::Withheld), &sentence);
                said.push(sentence);
            }
        }
    }
    Ok(())
}

fn sentences(fate: &Fate) -> Vec<String> {
    let withheld = fate.withheld.map(|why| {
        let why = match why {
            Withheld::Paused => "the rule was paused",
            Withheld::Throttled => "its key was throttled",
            Withheld::Silenced => "a silence covered it",
            Withheld::Acknowledged => "the alert was acknowledged",
            Withheld::Gap => "the event that it waited for may have been missed",
            Withheld::Loop => "it was over max_depth or max_rate",
        };
        format!("the firing was withheld and ran no action, as {why}")
    });
    let later = [(fate.is_replayed, "replayed"), (fate.is_dismissed, "dismissed")];
    let later = later.into_iter().filter(|it| it.0).map(|it| format!("it was {} later", it.1));
    let deliveries = fate.deliveries.iter().map(|(action, state, attempts)| {
        let state = match (state, attempts) {
            (State::Delivered, _) => "succeeded",
            (State::Dead, _) => "is dead",
            (State::Pending, 0) => "has yet to be tried",
            (State::Pending, _) => "has been tried, and is still pending",
        };
        format!("the delivery to {action} {state}")
    });
    withheld.into_iter().chain(later).chain(deliveries).collect()
}
