//! The addresses that a model may fetch from: public ones, and those of the hosts that its agent lists.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use reqwest::Url;
use sprag_core::value::preview;
use sprag_core::{Code, Error, Value};

use crate::arguments::invalid;

/// Networks, with the length of their prefix, that are not the public internet.
const NOT_PUBLIC_V4: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure's platform address, which looks public.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

/// A URL's host, in one spelling.
#[derive(Debug, PartialEq)]
enum Host {
    Name(String),
    Address(IpAddr),
}

pub struct Allowed(Vec<Host>);

impl Host {
    fn of(url: &Url) -> Option<Self> {
        let host = url.host_str()?;
        Some(match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => Self::Address(address.to_canonical()),
            Err(_) => Self::Name(host.trim_end_matches('.').into()),
        })
    }

    fn listed(entry: &str) -> Option<Self> {
        match entry.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => Some(Self::Address(address.to_canonical())),
            Err(_) if entry.contains([':', '/', '\\', '*', '@', '?', '#']) => None,
            Err(_) => Self::of(&Url::parse(&format!("http://{entry}")).ok()?),
        }
    }
}

impl Allowed {
    /// From an agent's `private_hosts`.
    pub fn new(list: Option<&Value>) -> Result<Self, Error> {
        let host = |entry: &Value| {
            entry.as_str().and_then(Host::listed).ok_or_else(|| {
                invalid(format!("`private_hosts` holds {}, which is no host name or address", preview(entry)))
                    .hint("write it without a scheme, a port or a wildcard")
            })
        };
        list.and_then(Value::as_list).unwrap_or(&[]).iter().map(host).collect::<Result<_, _>>().map(Self)
    }

    /// The addresses that a request for `url` may connect to. There is at least one.
    pub async fn addresses(&self, url: &Url) -> Result<Vec<SocketAddr>, Error> {
        let failed = |why: String| Error::new(Code::HttpFailed, format!("nothing was sent: {why}"));
        let (Some(host), Some(port)) = (Host::of(url), url.port_or_known_default()) else {
            return Err(failed("the URL has no host".into()));
        };
        let name = url.host_str().unwrap_or("");
        let found = match &host {
            Host::Address(address) => vec![SocketAddr::new(*address, port)],
            Host::Name(_) => {
                let found = tokio::net::lookup_host((name, port)).await;
                found.map_err(|error| failed(format!("cannot find `{name}`: {error}")))?.collect()
            }
        };
        let allowed: Vec<SocketAddr> = found.into_iter().filter(|it| self.allows(&host, it.ip())).collect();
        if allowed.is_empty() {
            let message = format!("nothing was sent to `{name}`: its address is private, loopback or reserved");
            return Err(Error::new(Code::Denied, message).hint("only the agent's `private_hosts` can allow it"));
        }
        Ok(allowed)
    }

    fn allows(&self, host: &Host, address: IpAddr) -> bool {
        is_public(address) || self.0.contains(host) || self.0.contains(&Host::Address(address.to_canonical()))
    }
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let is_in =
        |(network, prefix): &([u8; 4], u32)| (address.to_bits() ^ u32::from_be_bytes(*network)) >> (32 - prefix) == 0;
    !NOT_PUBLIC_V4.iter().any(is_in)
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let within = |high: u16, low: u16| is_public_v4(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)));
    match address.segments() {
        // NAT64 and 6to4 lead to the IPv4 address inside them.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => within(high, low),
        // Teredo and other protocols, and the two ranges for documentation.
        [0x2001, 0..0x200 | 0xdb8, ..] | [0x3fff, 0..0x1000, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Judges the address in a URL. Nothing is looked up or sent.
    fn allows(list: &[&str], host: &str) -> bool {
        let list: Value = list.iter().map(|entry| Value::from(*entry)).collect();
        let host = Host::of(&Url::parse(&format!("http://{host}/")).unwrap()).unwrap();
        let Host::Address(address) = host else { panic!("{host:?} is no address") };
        Allowed::new(Some(&list)).unwrap().allows(&host, address)
    }

    #[test]
    fn only_public_addresses_pass_however_they_are_spelled() {
        let refused = "0.0.0.0 0 127.0.0.1 127.1 2130706433 0x7f.0.0.1 0177.0.0.1 127.0.0.1. 10.255.255.255 100.64.0.0 \
            100.127.255.255 169.254.0.1 172.16.0.0 172.31.255.255 192.168.0.1 198.19.0.1 224.0.0.1 255.255.255.255 [::] \
            [::1] [::127.0.0.1] [::ffff:10.0.0.1] [64:ff9b::a00:1] [64:ff9b:1::1] [2002:7f00:1::] [2001::1] \
            [2001:db8::1] [fc00::1] [fd12::1] [fe80::1] [fec0::1] [ff02::1]";
        refused.split(' ').for_each(|host| assert!(!allows(&[], host), "{host}"));
        let public = "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255 \
            [::ffff:11.0.0.1] [64:ff9b::b00:1] [2001:200::1] [2a00::1]";
        public.split(' ').for_each(|host| assert!(allows(&[], host), "{host}"));
    }

    #[test]
    fn an_entry_allows_its_own_host_and_no_other() {
        assert!(allows(&["10.0.0.1"], "10.0.0.1:8080") && allows(&["10.0.0.1"], "[::ffff:10.0.0.1]"));
        assert!(allows(&["::1"], "[::1]") && allows(&["[::1]"], "[0:0::1]"));
        assert!(!allows(&["10.0.0.1", "localhost"], "10.0.0.10") && !allows(&["localhost"], "127.0.0.1"));

        let allowed = Allowed::new(Some(&vec![Value::from("Wiki.Example.")].into())).unwrap();
        let private = IpAddr::from([10, 0, 0, 1]);
        assert!(allowed.allows(&Host::Name("wiki.example".into()), private));
        assert!(!allowed.allows(&Host::Name("x.wiki.example".into()), private));
    }

    #[test]
    fn an_entry_that_could_never_match_is_refused() {
        for entry in ["", "localhost:80", "http://localhost", "*.example", "10.0.0.0/8"] {
            assert!(Allowed::new(Some(&vec![Value::from(entry)].into())).is_err(), "{entry}");
        }
    }
}
