//! Tells from a connection's first bytes what the guest is speaking. No I/O.

use bytes::Bytes;
use rustls::server::Acceptor;

use crate::authority::HTTP_PROTOCOLS;
use crate::limits;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tls(Hello),
    Http1,
    Http2,
    Other,
}

/// What a TLS ClientHello asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub server_name: Option<String>,
    /// It names application protocols, and HTTP is not among them.
    pub rules_out_http: bool,
}

/// Collects the opening of a connection until it is recognised.
#[derive(Default)]
pub struct Sniffer {
    seen: Vec<u8>,
    tls: Option<Box<Acceptor>>,
}

impl Sniffer {
    /// Takes the next bytes; `None` means that more are needed.
    pub fn push(&mut self, bytes: &[u8]) -> Option<Protocol> {
        self.seen.extend_from_slice(bytes);
        if *self.seen.first()? == TLS_HANDSHAKE_RECORD {
            self.client_hello(bytes)
        } else {
            request_line(&self.seen)
        }
    }

    pub fn starts_with(&self, prefix: &[u8]) -> bool {
        self.seen.starts_with(prefix)
    }

    /// Whether what came so far is unmistakably the start of a TLS record.
    pub fn is_within_tls(&self) -> bool {
        self.seen.starts_with(&[TLS_HANDSHAKE_RECORD, TLS_MAJOR_VERSION])
    }

    pub fn is_empty(&self) -> bool {
        self.seen.is_empty()
    }

    pub fn into_bytes(self) -> Bytes {
        self.seen.into()
    }

    /// rustls does the reading, so a hello spread over many records is put together as an origin would.
    fn client_hello(&mut self, mut fresh: &[u8]) -> Option<Protocol> {
        let acceptor = self.tls.get_or_insert_default();
        while !fresh.is_empty() {
            if acceptor.read_tls(&mut fresh).is_err() {
                return Some(Protocol::Other);
            }
            match acceptor.accept() {
                Ok(None) => {}
                Ok(Some(accepted)) => {
                    let hello = accepted.client_hello();
                    return Some(Protocol::Tls(Hello {
                        server_name: hello.server_name().map(str::to_owned),
                        rules_out_http: hello.alpn().is_some_and(|mut names| {
                            !names.any(|name| HTTP_PROTOCOLS.contains(&name))
                        }),
                    }));
                }
                Err(_) => return Some(Protocol::Other),
            }
        }
        (self.seen.len() > limits::CLIENT_HELLO_BYTES).then_some(Protocol::Other)
    }
}

pub const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

fn request_line(seen: &[u8]) -> Option<Protocol> {
    if seen.starts_with(HTTP2_PREFACE) {
        return Some(Protocol::Http2);
    }
    if HTTP2_PREFACE.starts_with(seen) {
        return None;
    }
    let mut request = httparse::Request::new(&mut []);
    let outcome = request.parse(seen);
    match outcome {
        // Whatever is wrong after the version is for the HTTP server to refuse.
        _ if request.version.is_some() => Some(Protocol::Http1),
        Err(_) => Some(Protocol::Other),
        Ok(_) if seen.len() < limits::REQUEST_LINE_SNIFF_BYTES => None,
        Ok(_) if request.method.is_some() => Some(Protocol::Http1),
        Ok(_) => Some(Protocol::Other),
    }
}

const TLS_HANDSHAKE_RECORD: u8 = 0x16;
const TLS_MAJOR_VERSION: u8 = 3;

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn client_hello(name: &'static str, alpn: &[&[u8]]) -> Vec<u8> {
        let mut config = rustls::ClientConfig::builder_with_provider(crate::crypto::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(rustls::RootCertStore::empty())
            .with_no_client_auth();
        config.alpn_protocols = alpn.iter().map(|name| name.to_vec()).collect();
        let mut client =
            rustls::ClientConnection::new(Arc::new(config), name.try_into().unwrap()).unwrap();
        let mut bytes = Vec::new();
        client.write_tls(&mut bytes).unwrap();
        bytes
    }

    fn tls(name: Option<&str>, rules_out_http: bool) -> Option<Protocol> {
        Some(Protocol::Tls(Hello { server_name: name.map(str::to_owned), rules_out_http }))
    }

    fn bytewise(bytes: &[u8]) -> Option<Protocol> {
        let mut sniffer = Sniffer::default();
        bytes.iter().find_map(|byte| sniffer.push(&[*byte]))
    }

    #[test]
    fn a_hello_is_read_at_every_split() {
        let hello = client_hello("a.test", &[b"h2"]);
        for split in 0..hello.len() {
            let mut sniffer = Sniffer::default();
            assert_eq!(sniffer.push(&hello[..split]), None);
            assert_eq!(sniffer.push(&hello[split..]), tls(Some("a.test"), false));
            assert_eq!(sniffer.into_bytes(), hello);
        }
    }

    #[test]
    fn a_hello_may_span_records() {
        let hello = client_hello("a.test", &[]);
        for size in [1, 7, 100] {
            let records: Vec<u8> = hello[5..]
                .chunks(size)
                .flat_map(|part| [&[0x16, 3, 1, 0, part.len() as u8], part].concat())
                .collect();
            assert_eq!(bytewise(&records), tls(Some("a.test"), false), "records of {size}");
        }
    }

    #[test]
    fn a_hello_reports_a_foreign_protocol_and_a_missing_name() {
        assert_eq!(bytewise(&client_hello("192.0.2.1", &[b"postgresql"])), tls(None, true));
    }

    #[test]
    fn cleartext_openings_are_told_apart() {
        let cases: [(&[u8], Option<Protocol>); 9] = [
            (b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", Some(Protocol::Http1)),
            (b"\r\nPROPFIND /x HTTP/1.0\r\n", Some(Protocol::Http1)),
            (b"PRI /x HTTP/1.1\r\n", Some(Protocol::Http1)),
            (HTTP2_PREFACE, Some(Protocol::Http2)),
            (b"SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n", Some(Protocol::Other)),
            (b"\0\0\0\x08\x04\xd2\x16\x2f", Some(Protocol::Other)),
            (b"GET key\r\n", Some(Protocol::Other)),
            (b"\x16not tls at all", Some(Protocol::Other)),
            (b"GET /unfinished", None),
        ];
        for (bytes, expected) in cases {
            assert_eq!(bytewise(bytes), expected, "{}", bytes.escape_ascii());
            assert_eq!(Sniffer::default().push(bytes), expected, "{}", bytes.escape_ascii());
        }
    }

    #[test]
    fn an_endless_opening_is_decided_at_the_limit() {
        let filler = vec![b'a'; limits::REQUEST_LINE_SNIFF_BYTES];
        assert_eq!(Sniffer::default().push(&filler), Some(Protocol::Other));
        assert_eq!(
            Sniffer::default().push(&[b"GET /", &filler[..]].concat()),
            Some(Protocol::Http1)
        );
    }
}
