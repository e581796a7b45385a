//! PEM bundles of CA certificates.

use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// Ten times the usual system bundle.
pub const LARGEST: usize = 4 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Bundle(Arc<[CertificateDer<'static>]>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadBundle {
    #[error("it holds no certificate")]
    Empty,
    #[error("certificate {0} in it is garbled or cut short")]
    Garbled(usize),
    #[error("it is larger than 4 MiB")]
    TooLarge,
}

impl Bundle {
    /// Comments, CRLF, indentation and a BOM are fine. One bad certificate spoils the bundle, which may be half written.
    pub fn parse(pem: &[u8]) -> Result<Self, BadBundle> {
        if pem.len() > LARGEST {
            return Err(BadBundle::TooLarge);
        }
        // PEM is ASCII, so any other byte is outside the certificates, and its encoding does not matter.
        let text: String = pem.iter().copied().filter(u8::is_ascii).map(char::from).collect();
        let text = text.replace("----------", "-----\n-----");
        let tidy: String = text.lines().flat_map(|line| [line.trim(), "\n"]).collect();
        let mut certificates = Vec::new();
        for found in CertificateDer::pem_slice_iter(tidy.as_bytes()) {
            let usable = found.ok().filter(|der| RootCertStore::empty().add(der.clone()).is_ok());
            certificates.push(usable.ok_or(BadBundle::Garbled(certificates.len() + 1))?);
        }
        if certificates.is_empty() { Err(BadBundle::Empty) } else { Ok(Self(certificates.into())) }
    }

    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn pem() -> String {
        rcgen::generate_simple_self_signed(["ca.test".to_owned()]).unwrap().cert.pem()
    }

    #[test]
    fn bundles_as_people_save_them_read_like_clean_ones() {
        let (a, b) = (pem(), pem());
        let clean = Bundle::parse(format!("{a}{b}").as_bytes()).unwrap();
        assert_eq!(clean.certificates().len(), 2);
        for saved in [
            format!("\u{feff}{a}{b}"),
            format!("\u{feff}{}\u{feff}{b}", a.trim_end()),
            format!("# Société CA\n{a}\nsubject=b\n{b}").replace('\n', "\r\n"),
            format!("{}{}", a.trim_end(), b.trim_end()),
            format!("{a}{b}").replace('\n', " \n  "),
        ] {
            assert_eq!(Bundle::parse(saved.as_bytes()).as_ref(), Ok(&clean), "{saved}");
        }
    }

    #[test]
    fn an_empty_or_half_written_bundle_is_refused() {
        assert_eq!(Bundle::parse(b"# nothing\n"), Err(BadBundle::Empty));
        assert_eq!(
            Bundle::parse(format!("{}{}", pem(), &pem()[..200]).as_bytes()),
            Err(BadBundle::Garbled(2))
        );
        assert_eq!(Bundle::parse(&vec![b'#'; LARGEST + 1]), Err(BadBundle::TooLarge));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn noise_between_pem_markers_is_never_trusted(noise in "[A-Za-z0-9+/=\r\n -]{0,200}|\\PC{0,40}") {
            let text = format!("-----BEGIN CERTIFICATE-----\n{noise}\n-----END CERTIFICATE-----\n");
            prop_assert!(Bundle::parse(text.as_bytes()).is_err());
        }
    }
}
