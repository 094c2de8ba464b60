//! Personal data that has a shape of its own.

mod card;
mod cue;
mod email;
mod groups;
mod iban;
mod ip;
mod phone;
mod ssn;
mod street;

use groups::Groups;
pub(super) use {
    email::email,
    iban::iban,
    ip::ipv6,
    phone::could_be_phone,
    ssn::could_be_ssn,
    street::{has_street_word, street},
};

use super::{DataType, Scan};

/// Reads the number whose first digit is at `at`. Returns the end of what it found, or else `at`.
pub(super) fn number(scan: &mut Scan, at: usize) -> usize {
    let Some(groups) = Groups::read(scan.text, scan.field, at) else { return at };
    // A number that is one thing is no other, even where the first type is not wanted.
    let found = None
        .or_else(|| Some((phone::international(&groups)?, DataType::Phone, "phone")))
        .or_else(|| Some((ip::ipv4(&groups)?, DataType::IpAddress, "ipv4")))
        .or_else(|| Some((card::find(&groups)?, DataType::CreditCard, "card")))
        .or_else(|| Some((ssn::find(&groups)?, DataType::Ssn, "ssn")))
        .or_else(|| Some((phone::national(&groups)?, DataType::Phone, "phone")));
    let Some((range, kind, rule)) = found else { return at };
    let end = range.end;
    scan.add(range, kind, rule);
    end
}
