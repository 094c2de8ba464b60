//! Reads a DNS query and writes its answer. No I/O and no policy.

use std::net::Ipv4Addr;

use hickory_proto::op::{Message, MessageType, OpCode, ResponseCode};
use hickory_proto::rr::{DNSClass, RData, Record, RecordType};

use crate::limits;

pub struct Question {
    /// Without the final dot. A byte that no host name has is spelled `\DDD`, so it cannot pass for another name.
    pub name: String,
    pub record_type: RecordType,
}

pub enum Answer {
    Address(Ipv4Addr),
    /// The name exists and has no record of this type.
    Empty,
    NoSuchName,
    Failure,
}

/// The reply to `packet`, or `None` for bytes that are not a query.
pub fn reply(packet: &[u8], decide: impl FnOnce(&Question) -> Answer) -> Option<Vec<u8>> {
    let request = Message::from_vec(packet)
        .ok()
        .filter(|query| query.metadata.message_type == MessageType::Query)?;
    let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
    reply.metadata.recursion_desired = request.metadata.recursion_desired;
    reply.metadata.recursion_available = true;
    reply.metadata.authoritative = true;
    reply.metadata.response_code = match &request.queries[..] {
        _ if request.metadata.op_code != OpCode::Query => ResponseCode::NotImp,
        [query] if query.query_class() == DNSClass::IN => {
            reply.add_query(query.clone());
            let labels: Vec<String> = query.name().iter().map(spell).collect();
            match decide(&Question { name: labels.join("."), record_type: query.query_type() }) {
                Answer::Address(address) => {
                    let data = RData::A(address.into());
                    reply.add_answer(Record::from_rdata(
                        query.name().clone(),
                        limits::DNS_TTL_SECONDS,
                        data,
                    ));
                    ResponseCode::NoError
                }
                Answer::Empty => ResponseCode::NoError,
                Answer::NoSuchName => ResponseCode::NXDomain,
                Answer::Failure => ResponseCode::ServFail,
            }
        }
        [query] => {
            reply.add_query(query.clone());
            ResponseCode::NotImp
        }
        _ => ResponseCode::FormErr,
    };
    reply.to_vec().ok()
}

fn spell(label: &[u8]) -> String {
    let mut text = String::with_capacity(label.len());
    for &byte in label {
        match byte {
            b'-' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => text.push(byte.into()),
            _ => text.push_str(&format!("\\{byte:03}")),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(labels: &[&[u8]]) -> Vec<u8> {
        let name = labels.iter().flat_map(|label| [&[label.len() as u8], *label].concat());
        [0, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0]
            .into_iter()
            .chain(name)
            .chain([0, 0, 1, 0, 1])
            .collect()
    }

    #[test]
    fn an_answer_repeats_the_question_in_its_own_case() {
        let address = Ipv4Addr::new(192, 0, 2, 16);
        let answer = Message::from_vec(
            &reply(&query(&[b"A", b"tEst"]), |_| Answer::Address(address)).unwrap(),
        )
        .unwrap();
        assert_eq!((answer.metadata.id, answer.metadata.response_code), (7, ResponseCode::NoError));
        assert_eq!(answer.queries[0].name().to_ascii(), "A.tEst.");
        assert_eq!(answer.answers[0].data, RData::A(address.into()));
    }

    #[test]
    fn odd_bytes_in_a_label_cannot_spell_another_name() {
        let mut asked = String::new();
        reply(&query(&[b"a.b\0 ", b"test"]), |question| {
            asked.clone_from(&question.name);
            Answer::NoSuchName
        });
        assert_eq!(asked, r"a\046b\000\032.test");
    }

    #[test]
    fn a_cut_query_or_a_response_gets_no_reply() {
        let whole = query(&[b"a", b"test"]);
        for length in 0..whole.len() {
            assert_eq!(reply(&whole[..length], |_| Answer::Empty), None);
        }
        let response = reply(&whole, |_| Answer::Empty).unwrap();
        assert_eq!(reply(&response, |_| Answer::Empty), None);
    }
}
