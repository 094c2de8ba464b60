//! Gives each name that the guest resolves an address of its own.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use stockade_policy::HostName;

use crate::limits;

pub struct NameTable {
    range: Ipv4Net,
    /// In the order of their addresses.
    names: Vec<HostName>,
    addresses: HashMap<HostName, Ipv4Addr>,
}

impl NameTable {
    pub fn new(range: Ipv4Net) -> Self {
        Self { range, names: Vec::new(), addresses: HashMap::new() }
    }

    pub fn address_of(&self, name: &HostName) -> Option<Ipv4Addr> {
        self.addresses.get(name).copied()
    }

    pub fn name_at(&self, address: Ipv4Addr) -> Option<&HostName> {
        self.names.get(address.to_bits().checked_sub(self.first())? as usize)
    }

    /// The address that the next name will get, unless the table is full.
    pub fn next_address(&self) -> Option<Ipv4Addr> {
        let address = Ipv4Addr::from_bits(self.first().checked_add(self.names.len() as u32)?);
        (self.names.len() < limits::NAMES && address < self.range.broadcast()).then_some(address)
    }

    /// Gives `name` the next address.
    pub fn push(&mut self, name: HostName) {
        if let Some(address) = self.next_address() {
            self.names.push(name.clone());
            self.addresses.insert(name, address);
        }
    }

    fn first(&self) -> u32 {
        self.range.network().to_bits().saturating_add(limits::RESERVED_ADDRESSES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fill_the_range_after_the_reserved_addresses() {
        let mut table = NameTable::new("192.0.2.0/27".parse().unwrap());
        let names: Vec<HostName> =
            (0..16).map(|n| HostName::parse(&format!("n{n}.test")).unwrap()).collect();
        names.iter().for_each(|name| table.push(name.clone()));

        assert_eq!(table.address_of(&names[0]), Some(Ipv4Addr::new(192, 0, 2, 16)));
        assert_eq!(table.name_at(Ipv4Addr::new(192, 0, 2, 30)), Some(&names[14]));
        assert_eq!(table.name_at(Ipv4Addr::new(192, 0, 2, 15)), None);
        assert_eq!((table.address_of(&names[15]), table.next_address()), (None, None));
    }
}
