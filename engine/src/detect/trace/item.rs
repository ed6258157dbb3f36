//! What a trace says of one event and one key.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::detect::Part;
use crate::detect::silence::fits;
use crate::time::Time;

/// What became of an event, or what a deadline did, for one key. Hidden values are hidden.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Item {
    /// When it was judged, or since when it waits.
    pub at: Time,
    /// `None` if it may concern any key.
    pub key: Option<Vec<Json>>,
    /// What else it is found by: the keys that other steps give its row, or else its primary key.
    pub aliases: Vec<Vec<Json>>,
    /// All that happened, the weightiest first.
    pub outcomes: Vec<Outcome>,
    /// The same in words.
    pub sentence: String,
    /// The row, shaped like an event of a firing. At a deadline, the last that the match took.
    pub event: Option<Json>,
    /// The steps whose own conditions it met.
    pub met: Vec<String>,
    /// The parts of conditions that did not hold.
    pub failed: Vec<Failure>,
    /// How often the rule fired.
    pub fired: usize,
    /// The ids that those firings were given.
    pub firings: Vec<String>,
    /// When its wait is over, if no other row comes.
    pub until: Option<Time>,
}

/// A part of a condition that did not hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// `None` for a condition on a whole pattern.
    pub step: Option<String>,
    /// With the values that it saw.
    pub part: Part,
}

/// The weightiest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The rule fired, and its actions were held back.
    Withheld,
    /// The rule fired.
    Fired,
    /// A condition could not be evaluated.
    Error,
    /// It was set aside for its time.
    Late,
    /// It completed a match of a derived event, or one that did not fire.
    Completed,
    /// It moved a partial match on.
    Advanced,
    /// It began a partial match.
    Began,
    /// It ended a partial match.
    Ended,
    /// A window ran out.
    Expired,
    /// Something was dropped at `max_partial`.
    Dropped,
    /// It opened an interval.
    Opened,
    /// It closed an interval.
    Closed,
    /// It set a timer.
    Scheduled,
    /// It met a step's condition, and nothing took it.
    Unmatched,
    /// It failed a condition.
    Failed,
    /// It left an interval or a timer as it was, or cancelled a timer.
    Noted,
    /// It has yet to be judged.
    Waiting,
    /// A trigger left rows out of the log.
    Filtered,
    /// Changes were lost, or came while the rule could not run.
    Unjudged,
    /// The rule started afresh.
    Reset,
}

impl Item {
    /// One that may concern any key.
    pub fn remark(at: Time, outcome: Outcome, sentence: String) -> Item {
        Item { at, outcomes: vec![outcome], sentence, ..Item::default() }
    }

    /// The weightiest of its outcomes.
    pub fn outcome(&self) -> Outcome {
        self.outcomes.first().copied().unwrap_or(Outcome::Noted)
    }

    /// Whether it may concern a key, which is given as in a silence.
    pub fn concerns(&self, wanted: Option<&[Json]>) -> bool {
        let Some((key, wanted)) = self.key.as_ref().zip(wanted) else { return true };
        self.aliases.iter().chain([key]).any(|key| fits(wanted, key))
    }

    /// Adds a sentence, which is given without its capital and its full stop.
    pub fn say(&mut self, outcome: Option<Outcome>, sentence: &str) {
        let mut letters = sentence.chars();
        self.sentence.extend((!self.sentence.is_empty()).then_some(' '));
        self.sentence.extend(letters.next().into_iter().flat_map(char::to_uppercase));
        self.sentence.extend(letters.chain(['.']));
        if let Some(outcome) = outcome
            && let Err(place) = self.outcomes.binary_search(&outcome)
        {
            self.outcomes.insert(place, outcome);
        }
    }
}
