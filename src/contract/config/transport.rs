//! The `transport` key.

use serde::Deserialize;

const MAX_PROVIDER_NAME: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum TransportChoice {
    Auto,
    Verbs,
    /// `None` takes the provider that belongs to the NIC.
    Libfabric(Option<String>),
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("give \"auto\", \"verbs\", \"libfabric\", or that with one provider, such as \"libfabric:tcp\"")]
pub struct InvalidTransport;

impl TryFrom<toml::Value> for TransportChoice {
    type Error = InvalidTransport;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let text = value.as_str().unwrap_or_default().to_ascii_lowercase();
        let is_name = |name: &str| {
            (1..=MAX_PROVIDER_NAME).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        match text.split(':').map(str::trim).collect::<Vec<_>>()[..] {
            ["auto"] => Ok(Self::Auto),
            ["verbs"] => Ok(Self::Verbs),
            ["libfabric"] => Ok(Self::Libfabric(None)),
            ["libfabric", provider] if is_name(provider) => Ok(Self::Libfabric(Some(provider.into()))),
            _ => Err(InvalidTransport),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_provider_is_one_plain_name() {
        let read = |text: &str| TransportChoice::try_from(toml::Value::from(text));
        assert_eq!(read("LibFabric: CXI"), Ok(TransportChoice::Libfabric(Some("cxi".into()))));
        for wrong in
            ["", "tcp", "verbs:rxm", "libfabric:", "libfabric:^shm", "libfabric:tcp;ofi_rxm", "libfabric:a:b"]
        {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }
}
