//! Authenticating and encrypting the wardens' messages, which pass through the job's user.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use fabric_check_contract::config::Warden;

use super::munge::Munge;
use crate::sys::os::files::require_owned_by_root;

const NONCE_BYTES: usize = 24;

pub enum Seal {
    Munge(Munge),
    Key(XChaCha20Poly1305),
}

impl Seal {
    pub fn new(settings: &Warden) -> Result<Self> {
        match &settings.key_file {
            Some(path) => require_owned_by_root(path, 0o077).and_then(|()| Self::from_key_file(path)),
            None => Munge::load(settings.munge_socket.as_deref()).map(Self::Munge),
        }
    }

    fn from_key_file(path: &Path) -> Result<Self> {
        let cipher = XChaCha20Poly1305::new_from_slice(&fs::read(path)?);
        let remedy = "make it with `head -c 32 /dev/urandom`";
        cipher.map(Self::Key).map_err(|_| anyhow!("{} must hold exactly 32 bytes; {remedy}", path.display()))
    }

    pub fn seal(&self, message: &[u8]) -> Result<Vec<u8>> {
        match self {
            Self::Munge(munge) => munge.seal(message),
            Self::Key(cipher) => {
                let mut nonce = [0; NONCE_BYTES];
                getrandom::fill(&mut nonce)?;
                let ciphertext =
                    cipher.encrypt(&XNonce::from(nonce), message).map_err(|_| anyhow!("cannot encrypt"))?;
                Ok([&nonce[..], &ciphertext].concat())
            }
        }
    }

    pub fn open(&self, sealed: &[u8]) -> Result<Vec<u8>> {
        match self {
            Self::Munge(munge) => munge.open(sealed),
            Self::Key(cipher) => {
                let (nonce, ciphertext) =
                    sealed.split_first_chunk::<NONCE_BYTES>().context("it is too short")?;
                cipher
                    .decrypt(&XNonce::from(*nonce), ciphertext)
                    .map_err(|_| anyhow!("it was not made with this key"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_key(key: &[u8]) -> Result<Seal> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, key).unwrap();
        Seal::from_key_file(file.path())
    }

    #[test]
    fn only_the_same_key_opens_only_the_same_bytes() {
        let seal = with_key(&[1; 32]).unwrap();
        let sealed = seal.seal(b"queue pair 17").unwrap();
        assert_eq!(seal.open(&sealed).unwrap(), b"queue pair 17");
        assert!(!sealed.windows(5).any(|window| window == b"queue"));
        assert!(with_key(&[2; 32]).unwrap().open(&sealed).is_err());
        for index in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[index] ^= 1;
            assert!(seal.open(&changed).is_err() && seal.open(&sealed[..index]).is_err());
        }
    }

    #[test]
    fn a_key_of_the_wrong_size_is_explained() {
        assert!(with_key(b"secret").err().unwrap().to_string().contains("exactly 32 bytes"));
    }
}
