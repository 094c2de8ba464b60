use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::*;

fn certificates<const COUNT: usize>() -> [rcgen::CertifiedKey<rcgen::KeyPair>; COUNT] {
    std::array::from_fn(|_| rcgen::generate_simple_self_signed(["root.test".into()]).unwrap())
}

fn parsed(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).map(Result::unwrap).collect()
}

#[test]
fn holds_the_sound_certificates_and_nothing_else() {
    let roots = certificates::<5>();
    let [first, second, third, extra, ca] = roots.each_ref().map(|root| &root.cert);
    let key = roots[0].signing_key.serialize_pem();
    let damaged: Vec<_> = ca.pem().lines().map(|line| format!("{line}\n")).collect();
    let host = [
        format!("# a comment\n{key}{}", first.pem().replace('\n', "\r\n")),
        damaged[..3].concat(),
        damaged[..3].concat() + &damaged[4..].concat(),
        second.pem().trim_end().to_owned(),
        third.pem().trim_end().to_owned(),
    ];
    let folder = tempfile::tempdir().unwrap();
    let paths = ["missing", "", "empty", "bundle"].map(|name| folder.path().join(name));
    fs::write(&paths[2], "").unwrap();
    fs::write(&paths[3], host.concat()).unwrap();

    let candidates = paths.iter().map(PathBuf::as_path);
    let extra_pem = format!("\u{feff}{}{key}", extra.pem());
    let added = AddedRoots::new(ca.der(), extra_pem.as_bytes()).unwrap();
    let bundle = TrustBundle::from_candidates(candidates, &added);

    let expected = roots.map(|root| root.cert.der().clone());
    assert_eq!(parsed(&bundle.pem), expected);
    assert_eq!(parsed(&added.pem()), expected[3..]);
    let text = String::from_utf8(bundle.pem).unwrap();
    assert!(!text.contains("PRIVATE") && !text.contains("comment"));
    for der in &expected {
        assert_eq!(memchr::memmem::find_iter(&bundle.java_keystore, der).count(), 1);
    }
}

#[test]
fn a_host_without_a_bundle_gives_the_ca_alone() {
    let [ca] = certificates();
    let added = AddedRoots::new(ca.cert.der(), b"\n").unwrap();
    let bundle = TrustBundle::from_candidates([].into_iter(), &added);
    assert_eq!(bundle.pem, ca.cert.pem().as_bytes());
}

#[test]
fn bad_extra_roots_are_refused() {
    let [ca] = certificates();
    let error = |der, extra| AddedRoots::new(der, extra).err();
    let (der, twice) = (ca.cert.der(), ca.cert.pem().repeat(2).into_bytes());
    assert_eq!(error(der, &twice), None);
    let cut = &twice[..twice.len() - 40];
    assert_eq!(error(der, cut), Some(TrustBundleError::BadExtraCertificate(2)));
    assert_eq!(error(der, der), Some(TrustBundleError::NoExtraCertificate));
    assert_eq!(error(&twice, b""), Some(TrustBundleError::BadAuthority));
}
