//! Says what became of a rule's latest events. It joins the record of the agent that runs the rule,
//! the events that wait in its state, its stored firings, and at need a replay.

mod fate;

use chrono::DateTime;
use serde_json::Value;
use watchword_engine::detect::trace::{Item, Outcome};
use watchword_engine::limits::TRACE_EVENTS;
use watchword_engine::row::parse_json;
use watchword_engine::sources::{HOME, table_at};
use watchword_engine::{Plan, Time, rfc3339};

pub use self::fate::add_fates;
use crate::backtest::Backtests;
use crate::catalog::compile_stored;
use crate::definitions::Error;
use crate::postgres::PgPool;
use crate::source::Sources;
use crate::store::rules::StoredRule;
use crate::store::{Span, firings};
use crate::task::boxed;
use crate::trigger::inspect;
use crate::trigger::listing::Listing;
use crate::trigger::questions::{self, Answer};

/// What is asked of a trace.
pub struct Asked<'a> {
    pub key: Option<&'a str>,
    /// How many of the newest items.
    pub most: usize,
    /// `None` replays if the record may lack what is asked for.
    pub replay: Option<bool>,
    pub may_replay: bool,
    pub around: Option<Time>,
}

#[derive(Default)]
pub struct Trace {
    /// Newest first, each with whether it is from a replay.
    pub items: Vec<(Item, bool)>,
    /// The record has every event after this time.
    pub since: Option<Time>,
    /// What the items may lack, and why.
    pub notes: Vec<String>,
}

/// Where the parts of a trace are.
pub struct Tracing<'a> {
    pub pool: &'a PgPool,
    pub sources: &'a Sources,
    pub backtests: &'a Backtests,
    pub rule: &'a StoredRule,
}

impl Tracing<'_> {
    #[boxed]
    pub async fn trace(&self, asked: &Asked<'_>) -> Result<Trace, Error> {
        let Tracing { pool, rule, .. } = *self;
        inspect::check_is_here(pool, rule).await?;
        let compiled =
            compile_stored(pool, &rule.definition.exact, &rule.definition.known).await?.ok();
        let plan = compiled.as_ref().map(|compiled| &*compiled.plan);
        let names = plan.map(Plan::key_names).unwrap_or_default();
        let key = asked.key.map(|text| read_key(text, &names)).transpose()?;
        // Before the record, so that an event which is judged meanwhile is in one or the other.
        let waiting = self.waiting(key.as_deref(), asked.most).await?;
        let (mut trace, mut items) = (Trace::default(), Vec::new());
        match questions::trace(pool, &rule.name, key.clone(), asked.most).await? {
            Some(Answer { items: recorded, since, hides_more }) => {
                (items, trace.since) = (recorded, since);
                trace.note_if(since.is_none(), "No record is kept, as --max-trace is 0.");
                trace.note_if(hides_more, "Events from before a column was hidden are left out.");
            }
            None => {
                trace.note_if(true, "No trigger agent runs the rule now, so its new rows wait.")
            }
        }
        let born = rule.created_at.timestamp_micros();
        let is_whole = trace.since.is_some_and(|since| since <= born);
        trace.since = trace.since.map(|since| if is_whole { born } else { since });
        trace.note_start(is_whole);

        let is_judged = |it: &Item| items.iter().any(|other| other.event == it.event);
        let waiting = Vec::from_iter(waiting.into_iter().filter(|it| !is_judged(it)));
        items.splice(..0, waiting);
        // What a key's oldest event found no partial match of may be older than the record.
        let oldest = items.iter().rfind(|item| item.key.is_some());
        let is_found = oldest.is_some_and(|it| is_whole || it.outcome() != Outcome::Unmatched);
        let is_filtered = items.iter().any(|item| item.outcome() == Outcome::Filtered);
        if !is_whole && items.len() < asked.most.min(TRACE_EVENTS) {
            let keyless = plan.filter(|_| names.is_empty());
            let of_key = asked.key.filter(|_| keyless.is_none());
            let mut earlier = self.earlier_firings(of_key, &items, trace.since).await?;
            if let Some(plan) = keyless {
                earlier.iter_mut().for_each(|it| it.aliases.extend(primary_key(plan, &it.event)));
                earlier.retain(|item| item.concerns(key.as_deref()));
            }
            items.extend(earlier);
        }
        trace.items.extend(items.into_iter().map(|item| (item, false)));

        let is_before = |moment| trace.since.is_none_or(|since| moment <= since);
        let is_lacking = asked.around.map_or(key.is_some() && !is_found, is_before)
            || is_filtered && (key.is_some() || asked.around.is_some());
        match asked.replay.unwrap_or(is_lacking) {
            true if asked.may_replay => self.replay(key, asked.around, &mut trace).await?,
            true => {
                trace.note_if(true, "With the role operator, the table's rows would be replayed.")
            }
            false => {}
        }
        trace.items.sort_by_key(|(item, _)| std::cmp::Reverse(item.at));
        Ok(trace)
    }

    /// Those that will be judged last come first.
    async fn waiting(&self, key: Option<&[Value]>, most: usize) -> Result<Vec<Item>, Error> {
        if self.rule.waiting_events == 0 {
            return Ok(Vec::new());
        }
        let listing = Listing::LastWaiting { key: key.map(<[_]>::to_vec), most };
        inspect::waiting(self.pool, self.sources, self.rule, listing).await
    }

    /// Firings are stored, so they are known from before the record.
    async fn earlier_firings(
        &self,
        key: Option<&str>,
        known: &[Item],
        until: Option<Time>,
    ) -> Result<Vec<Item>, Error> {
        let filter = firings::Filter {
            rule: Some(&self.rule.name),
            key,
            span: Span {
                since: Some(self.rule.created_at),
                until: until.and_then(DateTime::from_timestamp_micros),
            },
            newest_first: true,
            ..firings::Filter::default()
        };
        let stored = firings::list(self.pool, &filter, None, (TRACE_EVENTS - known.len()) as i64);
        let item = |(_, body): (i64, String)| {
            let firing = parse_json(&body).ok()?;
            let id = firing["id"].as_str()?.to_owned();
            let at = DateTime::parse_from_rfc3339(firing["fired_at"].as_str()?).ok()?;
            let sentence = "The rule fired, at a time that the record does not reach back to.";
            known.iter().all(|item| !item.firings.contains(&id)).then(|| Item {
                key: firing["key"].as_array().cloned(),
                event: firing["events"].as_array().and_then(|events| events.last().cloned()),
                fired: 1,
                firings: vec![id],
                ..Item::remark(at.timestamp_micros(), Outcome::Fired, sentence.into())
            })
        };
        Ok(stored.await?.into_iter().filter_map(item).collect())
    }

    async fn replay(
        &self,
        key: Option<Vec<Value>>,
        around: Option<Time>,
        trace: &mut Trace,
    ) -> Result<(), Error> {
        let replayed = match self.backtests.trace(&self.rule.definition.exact, key, around).await? {
            Ok(replayed) => replayed,
            Err(why) => {
                trace.notes.push(format!("The table's rows could not be replayed: {why}."));
                return Ok(());
            }
        };
        trace.notes.push(match replayed.items.is_empty() {
            true => "The rule's tables were replayed too, which gave no such event.".into(),
            false => "The rows that the rule's tables hold now were replayed by the rule as it is \
                      now, as in a backtest. They may have changed since they were written."
                .into(),
        });
        let is_any = !replayed.items.is_empty();
        trace.note_if(
            is_any && !replayed.is_timed,
            "A replayed row bears the time of the replay, as no OCCURS AT says when it came.",
        );
        trace.note_if(
            is_any && replayed.is_alone,
            "The pattern cannot be replayed, so each row was only held against its steps' conditions.",
        );
        for mut item in replayed.items.into_iter().rev() {
            item.sentence.insert_str(0, "Replayed from the table: ");
            trace.items.push((item, true));
        }
        Ok(())
    }
}

/// A JSON array, the bare value of a key with one part, or several with commas between them.
fn read_key(text: &str, names: &[String]) -> Result<Vec<Value>, Error> {
    let part = |text: &str| match serde_json::from_str(text) {
        Ok(Value::Number(number)) if number.as_str() == text => Value::Number(number),
        Ok(value @ (Value::Null | Value::Bool(_) | Value::String(_))) => value,
        _ if text == "NULL" => Value::Null,
        _ => text.into(),
    };
    match serde_json::from_str(text) {
        Ok(Value::Array(parts)) => Ok(parts),
        _ if names.len() == 1 => Ok(vec![part(text)]),
        _ if names.is_empty() || text.split(',').count() == names.len() => {
            Ok(text.split(',').map(|text| part(text.trim())).collect())
        }
        _ => Err(Error::Invalid(format!(
            "key: this rule's has {} parts ({}); give them all, with * for any value, and as a JSON array if one holds a comma",
            names.len(),
            names.join(", ")
        ))),
    }
}

/// That of the row of a firing's event.
fn primary_key(plan: &Plan, event: &Option<Value>) -> Option<Vec<Value>> {
    let event = event.as_ref()?;
    let source = event["source"].as_str().filter(|source| *source != HOME);
    let table = plan.table(&table_at(source, event["table"].as_str()?))?;
    let row = &event[if event["new"].is_null() { "old" } else { "new" }];
    Some(table.primary_key.iter().map(|name| row[name].clone()).collect())
}

impl Trace {
    fn note_if(&mut self, is_so: bool, note: &str) {
        self.notes.extend(is_so.then(|| note.into()));
    }

    fn note_start(&mut self, is_whole: bool) {
        self.notes.extend(self.since.map(rfc3339).map(|since| match is_whole {
            true => format!("The record reaches back to {since}, when the rule was made. It has seen no row from before."),
            false => format!(
                "The record has every event since {since}. Earlier ones may be too old for it: it \
                 keeps the latest {TRACE_EVENTS}, and begins anew when an agent takes the rule up."
            ),
        }));
    }
}
