//! The keys that stored secrets are encrypted under, with AES-256-GCM.
//!
//! Each secret is sealed by itself and names its key, so the rest of a definition can be read with
//! no key at all, and a process that lacks one knows what to leave alone.

mod given;

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::pbkdf2;
use base64::prelude::{BASE64_STANDARD, Engine};

pub use given::Given;

use crate::setting::{self, Setting};

/// What ends the wait of a secret that is under another key.
pub const REMEDY: &str = "start every process with the same WATCHWORD_KEY, and with the earlier key \
    or admin token in WATCHWORD_OLD_KEY; if that is lost, put each again with its URL and secrets";

/// How a key's id starts, and no variable's name does.
const ID: &str = "key-";
/// A text this long is taken to be beyond guessing. A shorter one makes each guess slow.
const LONG: usize = 32;
const ROUNDS: NonZeroU32 = NonZeroU32::new(210_000).unwrap();

/// A definition with settings that are stored encrypted.
pub trait Secrets: Clone {
    fn secrets(&mut self) -> Vec<&mut Setting>;

    /// The variables that it reads besides those of its settings.
    fn other_variables(&self) -> Vec<String> {
        Vec::new()
    }

    /// What a process must have to use it: variables by name, and keys by id.
    fn needs(&self) -> Vec<String> {
        let mut needs = BTreeSet::from_iter(self.other_variables());
        needs.extend(self.clone().secrets().into_iter().filter_map(|setting| match setting {
            Setting::Text(_) => None,
            Setting::Env { env } => Some(env.clone()),
            Setting::Sealed { key, .. } => Some(key.clone()),
        }));
        needs.into_iter().collect()
    }

    /// Refuses a sealed secret that does not come from `before`, as one copied from a dump would
    /// be opened for whoever put it.
    fn refuse_sealed(&self, before: Option<&Self>) -> Result<(), String> {
        let (mut new, mut before) = (self.clone(), before.cloned());
        let kept = before.as_mut().map(Self::secrets).unwrap_or_default();
        match new.secrets().iter().any(|it| it.is_sealed() && !kept.contains(it)) {
            true => Err(r#"an encrypted value cannot be put; give its text, or {"env": …}"#.into()),
            false => Ok(()),
        }
    }
}

/// Whether one of [`Secrets::needs`] is a key.
pub fn is_key(need: &str) -> bool {
    need.starts_with(ID)
}

/// The first key seals, and all open. The default has none.
#[derive(Clone, Default)]
pub struct Keyring(Arc<Vec<Key>>);

struct Key {
    id: String,
    cipher: RandomizedNonceKey,
}

impl Keyring {
    /// Turns the secrets that are under one of these keys into text, and leaves the others.
    pub fn open<T: Secrets>(&self, mut definition: T) -> T {
        for setting in definition.secrets() {
            if let Setting::Sealed { key, sealed } = setting
                && let Some(text) = self.key(key).and_then(|key| key.open(sealed))
            {
                *setting = Setting::Text(text);
            }
        }
        definition
    }

    /// Brings all that is given outright, or is under another of these keys, under the first.
    pub fn seal<T: Secrets>(&self, mut definition: T) -> std::io::Result<T> {
        let failed = || std::io::Error::other("a secret cannot be encrypted");
        let own = self.0.first().ok_or_else(failed)?;
        for setting in definition.secrets() {
            let text = match &*setting {
                Setting::Text(text) => Some(text.clone()),
                Setting::Sealed { key, sealed } if *key != own.id => {
                    self.key(key).and_then(|key| key.open(sealed))
                }
                Setting::Sealed { .. } | Setting::Env { .. } => None,
            };
            if let Some(text) = text {
                *setting = own.seal(text).map_err(|_| failed())?;
            }
        }
        Ok(definition)
    }

    /// The [needs](Secrets::needs) that this process meets.
    pub fn holdings(&self) -> Vec<String> {
        self.0.iter().map(|key| key.id.clone()).chain(setting::variables()).collect()
    }

    fn key(&self, id: &str) -> Option<&Key> {
        self.0.iter().find(|key| key.id == id)
    }
}

impl Key {
    fn derive(text: &str, salt: &str) -> Result<Key, Unspecified> {
        let (rounds, mut bytes) =
            (if text.len() < LONG { ROUNDS } else { NonZeroU32::MIN }, [0; 40]);
        let (salt, text) = (salt.as_bytes(), text.as_bytes());
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA512, rounds, salt, text, &mut bytes);
        let (key, id) = bytes.split_at(32);
        let id = id.iter().fold(ID.into(), |id: String, byte| format!("{id}{byte:02x}"));
        Ok(Key { id, cipher: RandomizedNonceKey::new(&AES_256_GCM, key)? })
    }

    fn seal(&self, text: String) -> Result<Setting, Unspecified> {
        let mut bytes = text.into_bytes();
        let nonce = self.cipher.seal_in_place_append_tag(Aad::empty(), &mut bytes)?;
        let sealed = BASE64_STANDARD.encode([&nonce.as_ref()[..], &bytes[..]].concat());
        Ok(Setting::Sealed { key: self.id.clone(), sealed })
    }

    fn open(&self, sealed: &str) -> Option<String> {
        let mut bytes = BASE64_STANDARD.decode(sealed).ok()?;
        let (nonce, rest) = bytes.split_at_mut_checked(NONCE_LEN)?;
        let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
        let text = self.cipher.open_in_place(nonce, Aad::empty(), rest).ok()?;
        String::from_utf8(text.to_vec()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Secrets for Setting {
        fn secrets(&mut self) -> Vec<&mut Setting> {
            vec![self]
        }
    }

    fn keyring(text: &str, salt: &str) -> Keyring {
        Keyring(Arc::new(vec![Key::derive(text, salt).unwrap()]))
    }

    /// Another implementation made these. What a release has sealed must always open.
    #[test]
    fn what_was_stored_opens() {
        for (text, key, sealed) in [
            ("short", "key-f4db711e9a482e37", "dRe4klcNDvS5wgN1ltvV4DO/uJUy0oJuJ9516JMbMw4n6KQ="),
            (
                "long enough that nobody would guess it",
                "key-4d49a853232b35d3",
                "3jQOO35rInRHUF1WktOpAjfId5iZQ/zm7H39OZ7pk3PwsMs=",
            ),
        ] {
            let stored = Setting::Sealed { key: key.into(), sealed: sealed.into() };
            assert!(keyring(text, "salt").open(stored) == Setting::Text("hunter2".into()));
        }
    }

    #[test]
    fn only_the_same_key_opens_a_secret_and_only_if_it_is_whole() {
        let [text, other] = ["a", "b"].map(|letter| letter.repeat(LONG));
        let (ours, plain) = (keyring(&text, "salt"), Setting::Text("hunter2".into()));
        let stored = ours.seal(plain.clone()).unwrap();
        assert!(stored != ours.seal(plain.clone()).unwrap(), "equal secrets must not show");
        assert!(ours.seal(stored.clone()).unwrap() == stored && ours.open(stored.clone()) == plain);
        for theirs in [keyring(&other, "salt"), keyring(&text, "pepper")] {
            assert!(theirs.open(stored.clone()) == stored);
            assert!(theirs.seal(stored.clone()).unwrap() == stored);
        }
        let Setting::Sealed { key, sealed } = stored else { panic!("it is not sealed") };
        for sealed in [format!("AAAA{}", &sealed[4..]), sealed[..8].into(), "?".into()] {
            assert!(ours.open(Setting::Sealed { key: key.clone(), sealed }).is_sealed());
        }
    }
}
