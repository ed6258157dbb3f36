//! The limit on the number of rules.

use super::{Edit, Error};
use crate::store::status;

impl Edit {
    /// Refuses to add this many rules if there is no room for them.
    pub(super) async fn check_room(&mut self, added: usize) -> Result<(), Error> {
        let limit = self.registry.max_rules;
        if added > 0 && status::rule_count(&mut *self.tx).await? + added as i64 > limit.into() {
            return Err(Error::Invalid(format!(
                "this would go over the limit of {limit} rules; delete some, or raise the server's --max-rules"
            )));
        }
        Ok(())
    }
}
