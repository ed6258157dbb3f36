//! Which names are those of credentials.

/// Each marks a credential wherever it stands.
const MARKS: &[&str] = &[
    "authorization",
    "bearer",
    "credential",
    "credentials",
    "cvc",
    "cvv",
    "jwt",
    "otp",
    "passcode",
    "passphrase",
    "pwd",
    "salt",
    "secrets",
    "tokens",
    "totp",
];

/// The same, also with other words glued on in front, as PostgreSQL folds `resetToken`.
const ENDINGS: &[&str] = &["passwd", "password", "passwords", "secret", "token"];

/// Words that mark a credential only after certain others. They may be plural, or glued on.
const PAIRS: &[(&[&str], &str)] = &[
    (
        &[
            "access",
            "activation",
            "api",
            "app",
            "auth",
            "encryption",
            "hmac",
            "licence",
            "license",
            "master",
            "priv",
            "private",
            "recovery",
            "secret",
            "session",
            "signing",
            "ssh",
        ],
        "key",
    ),
    (&["access", "auth", "backup", "recovery", "reset", "security", "verification"], "code"),
    (&["activation", "confirmation", "password", "remember", "reset", "token"], "digest"),
    (&["key", "pass", "passwd", "password", "pw", "secret", "token"], "hash"),
    (&["admin", "auth", "db", "smtp", "user"], "pass"),
    (&["password"], "salt"),
    (&["auth", "session", "set"], "cookie"),
];

/// A name that ends in one of these says something about a credential, and holds none.
const FACTS: &[&str] = &[
    "algorithm",
    "at",
    "count",
    "date",
    "enabled",
    "expiration",
    "expires",
    "expiry",
    "id",
    "kind",
    "length",
    "limit",
    "method",
    "name",
    "on",
    "policy",
    "required",
    "scope",
    "scopes",
    "state",
    "status",
    "strength",
    "symbol",
    "time",
    "ttl",
    "type",
    "usage",
    "used",
    "version",
];

/// Whether a column or a JSON key of this name holds a credential, by its whole words in any case style.
pub fn is_credential(name: &str) -> bool {
    let (mut is_marked, mut last) = (false, "");
    for word in words(name) {
        is_marked = is_marked || is_mark(last, word);
        last = word;
    }
    is_marked && !is_among(last, FACTS)
}

fn is_mark(before: &str, word: &str) -> bool {
    let singular = without(word, "s").unwrap_or(word);
    is_among(word, MARKS)
        || ENDINGS.iter().any(|ending| without(word, ending).is_some())
        || PAIRS.iter().any(|(firsts, second)| {
            let front = without(word, second).or_else(|| without(singular, second));
            front.is_some_and(|it| is_among(if it.is_empty() { before } else { it }, firsts))
        })
}

fn is_among(word: &str, all: &[&str]) -> bool {
    all.iter().any(|other| other.eq_ignore_ascii_case(word))
}

fn without<'w>(word: &'w str, ending: &str) -> Option<&'w str> {
    let (front, end) = word.split_at_checked(word.len().checked_sub(ending.len())?)?;
    end.eq_ignore_ascii_case(ending).then_some(front)
}

/// Runs of letters, cut where the case changes: `userAPIKey2` is `user`, `API` and `Key`.
fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_alphabetic()).flat_map(|mut run| {
        std::iter::from_fn(move || {
            let bytes = run.as_bytes();
            let is_lower = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_lowercase);
            let starts = |at: &usize| {
                bytes[*at].is_ascii_uppercase() && (is_lower(at - 1) || is_lower(at + 1))
            };
            let word;
            (word, run) = run.split_at((1..run.len()).find(starts).unwrap_or(run.len()));
            Some(word).filter(|word| !word.is_empty())
        })
    })
}

#[cfg(test)]
mod tests {
    use super::is_credential;

    #[test]
    fn a_name_is_judged_by_its_whole_words() {
        let hidden = "encrypted_password passwordHash passwordhash PASSWORD password2 api_key APIKey \
            apikey X-Api-Key reset_token resettoken reset_password_token otp_secret salt \
            otp_backup_codes remember_digest user_pass secretAccessKey private_key_pem Authorization";
        let shown = "tokens_used token_count sort_key secretary password_changed_at salty key \
            public_key idempotency_key api_key_id tokenType passwordless boarding_pass email_digest \
            zip_code monkey asphalt hotpot ÉtéÀParis";
        for name in hidden.split_whitespace() {
            assert!(is_credential(name), "{name}");
        }
        for name in shown.split_whitespace().chain([""]) {
            assert!(!is_credential(name), "{name}");
        }
    }
}
