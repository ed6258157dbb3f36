//! Which of an action's settings are secret, and what is shown in their place.

use url::{Position, Url};

use super::{Action, Kind, template};
use crate::keyring::Secrets;
use crate::setting::{MASK, Setting};

/// A part of a path that is shorter than this is too easily guessed to be a credential.
const SHORTEST_CREDENTIAL: usize = 12;
/// Of any other secret, a piece this long is masked in a reply. That leaves `Bearer` alone.
const SHORTEST_SECRET: usize = 7;
const LONGEST_WORD: usize = 15;

/// Who is shown a definition. They differ in what they get of a URL's path and query.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    Admin,
    /// An admin's export, which goes to git. It has a path of plain words, and so works elsewhere.
    File,
    Other,
}

impl Secrets for Action {
    fn secrets(&mut self) -> Vec<&mut Setting> {
        let (url, secrets, headers) = self.kind.secrets();
        let secrets = secrets.into_iter().filter_map(|(_, secret)| secret.as_mut());
        url.into_iter().chain(secrets).chain(headers.into_iter().map(|(_, value)| value)).collect()
    }

    fn other_variables(&self) -> Vec<String> {
        let headers = self.kind.clone().headers().map(std::mem::take).unwrap_or_default();
        let of_headers = headers.0.into_values().filter_map(|value| match value {
            Setting::Env { env } => Some(env),
            _ => None,
        });
        let templates = self.kind.templates().into_iter();
        of_headers.chain(templates.flat_map(|(_, text)| template::variables(text))).collect()
    }
}

impl Action {
    /// Takes out every secret that was given outright, and names the members that held one.
    pub fn hide_secrets(&mut self, reader: Reader) -> Vec<String> {
        let ((url, secrets, headers), mut hidden) = (self.kind.secrets(), Vec::new());
        if let Some(url) = url
            && let Some(masked) = masked(url, reader)
        {
            *url = Setting::Text(masked);
            hidden.push("url".into());
        }
        for (name, secret) in secrets {
            hidden.extend(secret.take_if(|it| it.is_given_outright()).map(|_| name.into()));
        }
        for (name, value) in headers.into_iter().filter(|(_, value)| value.is_given_outright()) {
            *value = Setting::Text(MASK.into());
            hidden.push(format!("headers.{name}"));
        }
        hidden
    }

    /// A receiver's words, without any of this opened action's secrets that it has repeated.
    pub fn mask_secrets(&self, text: String) -> String {
        let of_templates = self.other_variables().into_iter().map(|env| Setting::Env { env });
        let settings = Vec::from_iter(
            self.clone().secrets().into_iter().map(|it| it.clone()).chain(of_templates),
        );
        let secrets =
            settings.iter().filter_map(|setting| setting.resolve("", crate::setting::text).ok());
        secrets.fold(text, |text, secret| {
            let (secret, shortest) = match Url::parse(&secret).ok().filter(Url::has_host) {
                Some(url) => (url[Position::BeforePath..].to_owned(), SHORTEST_CREDENTIAL),
                None => (secret, SHORTEST_SECRET),
            };
            let pieces =
                [secret.as_str()].into_iter().chain(secret.split([' ', '/', '?', '&', '=']));
            pieces.filter(|it| it.len() >= shortest).fold(text, |text, it| text.replace(it, MASK))
        })
    }

    /// Undoes the masking of its URL.
    pub(super) fn restore_url(&mut self, before: Option<&Action>) -> Result<(), String> {
        let Some(url) = self.kind.secrets().0 else { return Ok(()) };
        let Setting::Text(given) = &*url else { return Ok(()) };
        if given != MASK && !given.ends_with(&format!("/{MASK}")) {
            return Ok(());
        }
        let kept = before.cloned().and_then(|mut before| before.kind.secrets().0.cloned());
        // One that this process cannot open cannot be compared either.
        let fits = |kept: &Setting| {
            given == MASK || kept.is_sealed() || masked(kept, Reader::Other).as_ref() == Some(given)
        };
        *url = kept.filter(fits).ok_or(format!(
            "url: {MASK} keeps a stored URL at the same address, and there is none; give it whole"
        ))?;
        Ok(())
    }
}

/// The URL, the members that are left out of replies, and the headers that are masked in them.
type Places<'a> = (
    Option<&'a mut Setting>,
    Vec<(&'static str, &'a mut Option<Setting>)>,
    Vec<(&'a String, &'a mut Setting)>,
);

impl Kind {
    fn secrets(&mut self) -> Places<'_> {
        match self {
            Kind::Webhook(it) => {
                let secrets =
                    vec![("secret", &mut it.secret), ("previous_secret", &mut it.previous_secret)];
                (Some(&mut it.url), secrets, it.headers.secrets())
            }
            Kind::Slack(it) => (Some(&mut it.url), vec![], vec![]),
            Kind::PagerDuty(it) => {
                (Some(&mut it.url), vec![("routing_key", &mut it.routing_key)], vec![])
            }
            Kind::Alertmanager(it) => (Some(&mut it.url), vec![], it.headers.secrets()),
            Kind::Email(it) => (Some(&mut it.url), vec![("password", &mut it.password)], vec![]),
            Kind::Nats(it) => {
                let secrets =
                    vec![("password", &mut it.password), ("credentials", &mut it.credentials)];
                (Some(&mut it.url), secrets, vec![])
            }
            Kind::Sql(_) | Kind::Query(_) => (None, vec![], vec![]),
        }
    }
}

/// What stands for a URL, unless the reader gets it as it is.
fn masked(url: &Setting, reader: Reader) -> Option<String> {
    let url = match url {
        Setting::Env { .. } => return None,
        Setting::Sealed { .. } => return Some(MASK.into()),
        Setting::Text(text) => Url::parse(text).ok()?,
    };
    let rest = &url[Position::BeforePath..];
    let is_shown = match reader {
        Reader::Admin => true,
        Reader::File => rest == url.path() && rest.split('/').all(is_plain_words),
        Reader::Other => matches!(rest, "" | "/"),
    };
    (!is_shown).then(|| format!("{}/{MASK}", &url[..Position::BeforePath]))
}

fn is_plain_words(part: &str) -> bool {
    let is_word =
        |word: &str| word.len() <= LONGEST_WORD && word.bytes().all(|it| it.is_ascii_lowercase());
    part.len() < SHORTEST_CREDENTIAL || part.split(['-', '_', '.']).all(is_word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_gets_a_path_of_words_and_others_get_none() {
        for (rest, in_file, for_others) in [
            ("", true, true),
            ("/", true, true),
            ("/v2/enqueue", true, false),
            ("/api/webhooks/order-notifications/42", true, false),
            ("/services/T024BE7LD/B024BE7LH/q8Zr3kT0vYw1mN5xLp7sD2fG", false, false),
            ("/webhook/0b1c9f6e-52aa-4c1d-9e0f-3f7a1b2c4d5e", false, false),
            ("/qzrktvywmnxlpsdfgh", false, false),
            ("/?token=a", false, false),
            ("/hook#a", false, false),
        ] {
            let url = Setting::Text(format!("https://example.com:8443{rest}"));
            let shown =
                [(Reader::Admin, true), (Reader::File, in_file), (Reader::Other, for_others)];
            for (reader, is_shown) in shown {
                let expected = (!is_shown).then_some("https://example.com:8443/********");
                assert_eq!(masked(&url, reader).as_deref(), expected, "{rest}");
            }
        }
    }
}
