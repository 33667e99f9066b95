//! TLS, under the options that libpq has for it.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::settings::malformed;
use crate::store::{StoreError, StoreErrorKind};

/// The URL's `sslmode`, `sslrootcert`, `sslcert` and `sslkey`.
#[derive(Clone, Default)]
pub(super) struct Tls {
    pub mode: Option<TlsMode>,
    pub roots: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TlsMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl FromStr for TlsMode {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self, StoreError> {
        match text {
            "disable" => Ok(Self::Disable),
            "allow" => Ok(Self::Allow),
            "prefer" => Ok(Self::Prefer),
            "require" => Ok(Self::Require),
            "verify-ca" => Ok(Self::VerifyCa),
            "verify-full" => Ok(Self::VerifyFull),
            _ => Err(malformed(
                "`sslmode` must be disable, allow, prefer, require, verify-ca or verify-full",
            )),
        }
    }
}

impl TlsMode {
    /// How to connect, and how to try again if the server refuses that.
    pub fn attempts(self) -> (SslMode, Option<SslMode>) {
        match self {
            Self::Disable => (SslMode::Disable, None),
            Self::Allow => (SslMode::Disable, Some(SslMode::Prefer)),
            Self::Prefer => (SslMode::Prefer, None),
            Self::Require | Self::VerifyCa | Self::VerifyFull => (SslMode::Require, None),
        }
    }
}

impl Tls {
    /// The mode in force. Anyone can get a certificate from a public authority, so the system's
    /// roots go only with a check of the name.
    pub fn mode(&self) -> Result<TlsMode, StoreError> {
        match (self.mode, self.roots.as_deref()) {
            (None | Some(TlsMode::VerifyFull), Some("system")) => Ok(TlsMode::VerifyFull),
            (_, Some("system")) => Err(malformed("sslrootcert=system needs sslmode=verify-full")),
            (Some(TlsMode::VerifyCa), None) => {
                Err(malformed("sslmode=verify-ca needs `sslrootcert`"))
            }
            (mode, _) => Ok(mode.unwrap_or(TlsMode::Prefer)),
        }
    }

    /// Reads the certificates, and so blocks.
    pub fn load(&self) -> Result<MakeRustlsConnect, StoreError> {
        // Named here, because the host program may have chosen another default or none.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is light to build")]
        let provider = Arc::new(crypto::ring::default_provider());
        let mode = self.mode()?;
        let trust = match (mode, self.roots.as_deref()) {
            (TlsMode::VerifyFull, None | Some("system")) => {
                Some(Trust::new(rustls_native_certs::load_native_certs().certs)?)
            }
            (TlsMode::Disable, _) | (_, None) => None,
            (_, Some(path)) => Some(Trust::new(certificates("sslrootcert", path)?)?),
        };
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { trust, check_name: mode == TlsMode::VerifyFull, algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (&self.certificate, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key)
                    .map_err(|_| unusable(format_args!("sslkey {key} is no readable PEM key")))?;
                let chain = certificates("sslcert", certificate)?;
                builder.with_client_auth_cert(chain, key).map_err(unusable)?
            }
            _ => return Err(malformed("`sslcert` and `sslkey` go together")),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

fn certificates(option: &str, path: &str) -> Result<Vec<CertificateDer<'static>>, StoreError> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| unusable(format_args!("{option} {path} cannot be read: {error}")))
}

fn unusable(reason: impl Display) -> StoreError {
    StoreErrorKind::Unusable.because(format_args!("TLS for PostgreSQL cannot be set up: {reason}"))
}

#[derive(Debug)]
struct Trust {
    roots: RootCertStore,
    /// A self-signed server's certificate is its own root, which is no valid chain to rustls.
    pinned: Vec<CertificateDer<'static>>,
}

impl Trust {
    fn new(pinned: Vec<CertificateDer<'static>>) -> Result<Self, StoreError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(pinned.iter().cloned());
        if roots.is_empty() {
            return Err(unusable("no root certificate was found; name a PEM file as sslrootcert"));
        }
        Ok(Self { roots, pinned })
    }
}

/// Checks as much as the mode asks for. Whatever the mode, the server must hold its key.
#[derive(Debug)]
struct Verifier {
    /// `None` takes any certificate, as libpq does for `prefer` and `require` without roots.
    trust: Option<Trust>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(Trust { roots, pinned }) = &self.trust {
            let parsed = ParsedCertificate::try_from(presented)?;
            if !pinned.contains(presented) {
                let algorithms = self.algorithms.all;
                verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms)?;
            }
            if self.check_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
