//! The silences that a shard's rules may yet meet.

use watchword_engine::detect::Silence;
use watchword_engine::{Plan, Time};

use crate::postgres::PgPool;
use crate::store::{clock, silences};

#[derive(Default)]
pub(super) struct Silences(Vec<(silences::Silence, Silence)>);

impl Silences {
    /// Those that have ended too, as a backlog may reach back into them.
    pub async fn load(pool: &PgPool) -> sqlx::Result<Silences> {
        let all = silences::list(pool, None, i64::MAX).await?.into_iter();
        Ok(Silences(all.map(|stored| (stored.clone(), stored.of_keys())).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Once all has been judged up to `now`. Gives whether there were any.
    pub fn forget_ended(&mut self, now: Time) -> bool {
        self.0.extract_if(.., |(_, silence)| silence.during.end <= now).count() > 0
    }

    /// A silence covers what was written in its time, and what is judged in it. Only the second can
    /// be told of a rule that has a clock of its own.
    pub fn of(&self, rule: &str, plan: &Plan) -> Vec<Silence> {
        let on_its_clock = |(_, silence): &(_, Silence)| {
            let is_on = silence.during.contains(&clock::now().timestamp_micros());
            match is_on {
                true => Some(Silence { key: silence.key.clone(), during: Time::MIN..Time::MAX }),
                false => Some(silence.clone()).filter(|_| !plan.sorts_events()),
            }
        };
        self.0.iter().filter(|(stored, _)| stored.names(rule)).filter_map(on_its_clock).collect()
    }
}
