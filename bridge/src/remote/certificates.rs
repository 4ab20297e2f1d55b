use crate::Error;
use eoj_protocol::types::Printable;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use std::path::Path;

pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let text = eoj_disk::text::read(path, "read the CA file", 16).map_err(Error::config)?;
    let found = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    found.filter(|found| !found.is_empty()).ok_or_else(|| {
        Error::config(format!(
            "{} must hold certificates in PEM, each from a BEGIN CERTIFICATE line",
            Printable::path(path)
        ))
    })
}
