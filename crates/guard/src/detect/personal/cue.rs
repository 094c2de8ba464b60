//! What the words before a number say that it is.

use crate::detect::text::{WordList, after_escape, in_lower_case, run_start, words};

const MAX_LEAD_BYTES: usize = 56;
/// How many words may stand between a cue and its number, as in `call me back today on`.
const MAX_DISTANCE: usize = 5;
/// `my number` is a phone number.
static OWNERS: WordList = WordList::new("my his her our their your new");

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cue {
    None,
    Phone,
    Card,
    Ssn,
    Host,
    Version,
    /// It could be a person's id, or anything else's.
    Id,
    /// An order, a time, an amount and so on.
    Other,
}

/// The search stops at another number. At the start of the text it goes on into the field's name.
pub fn before(text: &[u8], field: &[u8], at: usize) -> Cue {
    let start = run_start(text, at, MAX_LEAD_BYTES, |byte| !byte.is_ascii_digit());
    let field = if start == 0 { &field[field.len().saturating_sub(MAX_LEAD_BYTES)..] } else { &[] };
    let lead = &text[after_escape(text, start).min(at)..at];
    let (mut cue, mut distance) = (Cue::None, 0);
    let pieces = lead.split(|&byte| byte == b'\\').enumerate();
    let unescaped = pieces.map(|(index, piece)| piece.get(index.min(1)..).unwrap_or_default());
    let mut previous: &[u8] = b"";
    for word in words(field).chain(unescaped.flat_map(words)) {
        let is_own_number = word == b"number" && OWNERS.has(previous);
        previous = word;
        match if is_own_number { Some(Cue::Phone) } else { in_lower_case(word, of_word) } {
            // `caller id` and `social security id` keep their meaning.
            Some(Cue::Id) if distance == 0 && matches!(cue, Cue::Phone | Cue::Ssn) => {}
            Some(Cue::None) => distance += 1,
            Some(found) => (cue, distance) = (found, 0),
            None => {}
        }
    }
    // `order` speaks only of what comes straight after it.
    let reach = if matches!(cue, Cue::Id | Cue::Other) { 0 } else { MAX_DISTANCE };
    if distance <= reach { cue } else { Cue::None }
}

/// None for a word that does not even count as distance.
fn of_word(word: &[u8]) -> Option<Cue> {
    Some(match word {
        b"number" | b"no" | b"nr" | b"num" | b"is" | b"was" => return None,
        b"phone" | b"phones" | b"telephone" | b"tel" | b"mobile" | b"mob" | b"cell"
        | b"cellphone" | b"fax" | b"call" | b"called" | b"caller" | b"calling" | b"ring"
        | b"dial" | b"sms" | b"whatsapp" | b"msisdn" | b"hotline" | b"landline" | b"contact"
        | b"reach" | b"reached" | b"telefon" | b"telefono" | b"handy" | b"phonenumber"
        | b"voicemail" => Cue::Phone,
        b"card" | b"cards" | b"cc" | b"ccn" | b"pan" | b"visa" | b"mastercard" | b"amex"
        | b"maestro" | b"credit" | b"debit" | b"creditcard" | b"cardnumber" | b"paid"
        | b"charged" => Cue::Card,
        b"ssn" | b"ssns" | b"social" | b"itin" | b"tin" | b"taxpayer" => Cue::Ssn,
        b"ip" | b"ips" | b"addr" | b"address" | b"host" | b"server" | b"dns" | b"nameserver"
        | b"gateway" | b"ping" | b"ssh" | b"http" | b"https" | b"inet" | b"client" | b"src"
        | b"dst" | b"proxy" => Cue::Host,
        b"version" | b"ver" | b"release" | b"build" | b"firmware" | b"section" | b"sections"
        | b"chapter" | b"clause" | b"oid" | b"identifier" | b"rfc" => Cue::Version,
        b"id" | b"uid" | b"account" | b"acct" => Cue::Id,
        b"order" | b"invoice" | b"ref" | b"reference" | b"tracking" | b"sku" | b"serial"
        | b"isbn" | b"imei" | b"ticket" | b"trace" | b"txn" | b"transaction" | b"timestamp"
        | b"ts" | b"time" | b"seq" | b"seed" | b"nonce" | b"hash" | b"size" | b"bytes"
        | b"amount" | b"total" | b"count" | b"part" | b"ean" | b"upc" | b"offset" => Cue::Other,
        _ => Cue::None,
    })
}
