//! Gives a rule what its queries return. While one of them fails, the rule is broken and its time stands still.

use std::sync::Arc;

use watchword_engine::Time;
use watchword_engine::sources::of_table;

use super::{Body, Rule, Work};
use crate::source::Outcome;
use crate::trigger::error::Error;

impl Rule {
    /// All that came before `time` has been judged.
    pub fn take_result(
        &mut self,
        (query, outcome): (&Arc<str>, &Outcome),
        time: Time,
        work: &mut Work,
    ) -> Result<(), Error> {
        self.guarded(|rule| {
            rule.pass_to(time + 1, &mut work.commit);
            rule.run((&[], None), (None, false), work)?;
            let Body::Running(detector) = &mut rule.body else { return Ok(()) };
            let taken = match &**outcome {
                Ok(rows) => detector.push_result(query, (time, rows), &mut work.evaluator)?,
                Err(why) => {
                    let name = of_table(query).1.split_once('.').unwrap_or_default().1;
                    Err(format!("the query {name} {why}"))
                }
            };
            match taken {
                Ok(()) => rule.failing.remove(query),
                Err(why) => rule.failing.insert(Arc::clone(query), why),
            };
            rule.take_output(&mut work.commit);
            rule.look_out();
            rule.set_problem(rule.current.as_ref().and_then(|version| version.problem.clone()));
            Ok(())
        })
    }
}
