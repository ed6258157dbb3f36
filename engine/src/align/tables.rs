//! A stream's messages and slots are rows of two tables of ours, and a rule sees their inserts.

/// The longest name of a stream in bytes, so that its tables' names fit PostgreSQL's 63.
pub const LONGEST_NAME: usize = 55;

/// The column that messages have if their closeness is in seconds. It is their `OCCURS AT`.
pub const OCCURRED_AT: &str = "occurred_at";

/// One of a stream's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    /// What `MESSAGE ON` watches.
    Messages,
    /// What `SLOT ON` watches.
    Slots,
}

impl Listing {
    pub(crate) const BOTH: [Listing; 2] = [Listing::Messages, Listing::Slots];
    pub(crate) const SCHEMA: &str = "watchword";

    pub(crate) fn keyword(self) -> &'static str {
        match self {
            Listing::Messages => "MESSAGE",
            Listing::Slots => "SLOT",
        }
    }

    /// The table's name in our schema, unquoted.
    pub fn table(self, stream: &str) -> String {
        format!("{}:{stream}", self.keyword().to_lowercase())
    }

    /// The stream that a table belongs to, if it does.
    pub fn of<'a>(schema: &str, table: &'a str) -> Option<(Listing, &'a str)> {
        let listings = Self::BOTH.into_iter().filter(|_| schema == Self::SCHEMA);
        listings
            .filter_map(|listing| Some((listing, table.strip_prefix(&listing.table(""))?)))
            .next()
    }
}
