//! Which addresses webhooks may reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::LazyLock;

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

/// Link-local networks, which hold most clouds' metadata services, and those that lie elsewhere.
static DENIED: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let networks = [
        "169.254.0.0/16",
        "fe80::/10",
        "100.100.100.200",    // Alibaba
        "fd00:ec2::/32",      // AWS
        "168.63.129.16",      // Azure
        "fd20:ce::254",       // Google
        "fd00:a9fe:a9fe::1",  // Linode
        "192.0.0.192",        // Oracle
        "fd00:c1::a9fe:a9fe", // Oracle
        "fd00:42::42",        // Scaleway
    ];
    networks.into_iter().flat_map(network).collect()
});

#[derive(Clone, Default, clap::Args)]
pub struct Guard {
    /// Networks that webhooks may reach though a wider one is denied
    #[arg(long = "webhook-allow", env = "WATCHWORD_WEBHOOK_ALLOW", value_name = "CIDR", value_delimiter = ',', value_parser = network)]
    allow: Vec<IpNet>,

    /// Networks that webhooks may not reach, besides link-local and cloud metadata addresses
    #[arg(long = "webhook-deny", env = "WATCHWORD_WEBHOOK_DENY", value_name = "CIDR", value_delimiter = ',', value_parser = network)]
    deny: Vec<IpNet>,
}

impl Guard {
    /// Judges a URL whose host is an address. A name is judged when it is resolved.
    pub fn check(&self, url: &Url) -> Result<(), String> {
        match url.host() {
            Some(Host::Ipv4(address)) => self.judge(address.into()),
            Some(Host::Ipv6(address)) => self.judge(address.into()),
            Some(Host::Domain(_)) | None => Ok(()),
        }
    }

    /// The narrowest network that holds the address decides, and `allow` wins a tie.
    fn judge(&self, address: IpAddr) -> Result<(), String> {
        let reached = destination(address);
        let holds = |network: &&IpNet| network.contains(&reached);
        let allowed = self.allow.iter().filter(holds).map(IpNet::prefix_len).max();
        match self
            .deny
            .iter()
            .chain(&*DENIED)
            .filter(holds)
            .max_by_key(|network| network.prefix_len())
        {
            Some(denied) if Some(denied.prefix_len()) > allowed => Err(format!(
                "leads to {reached}, and webhooks may not reach {denied}; --webhook-allow can open it"
            )),
            _ => Ok(()),
        }
    }

    /// Those of a name's addresses that may be tried, or why there is none.
    fn sift(&self, mut addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, String> {
        let refusal = addresses.iter().find_map(|address| self.judge(address.ip()).err());
        addresses.retain(|address| self.judge(address.ip()).is_ok());
        match refusal {
            Some(refusal) if addresses.is_empty() => Err(format!("its name {refusal}")),
            _ => Ok(addresses),
        }
    }
}

/// The client connects to the very addresses that were judged, so a name cannot change in between.
impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            Ok(Box::new(guard.sift(found)?.into_iter()) as Addrs)
        })
    }
}

/// Where packets for an address end up: IPv6 has several ways to spell an IPv4 address.
fn destination(address: IpAddr) -> IpAddr {
    let v4 = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into();
    match address {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED | Ipv6Addr::LOCALHOST) => Ipv6Addr::LOCALHOST.into(),
        IpAddr::V6(v6) => match v6.segments() {
            // Mapped or compatible, NAT64, and 6to4.
            [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
            | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => destination(v4(high, low)),
            _ => address,
        },
        IpAddr::V4(_) => address,
    }
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
    network.ok_or("expected an address or a network, such as 10.0.0.0/8")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(allow: &str, deny: &str, allowed: &str, refused: &str) {
        let networks =
            |list: &str| list.split_whitespace().map(|text| network(text).unwrap()).collect();
        let guard = Guard { allow: networks(allow), deny: networks(deny) };
        for (hosts, verdict) in [(allowed, true), (refused, false)] {
            for host in hosts.split_whitespace() {
                let url = Url::parse(&format!("http://{host}/")).unwrap();
                assert_eq!(guard.check(&url).is_ok(), verdict, "{host}");
            }
        }
    }

    #[test]
    fn link_local_and_metadata_addresses_are_refused_however_they_are_spelled() {
        check(
            "",
            "",
            "127.0.0.1 [::1] 10.0.0.1 192.168.1.1 169.253.255.255 169.255.0.0 [fd00::1] [2001:db8::1]",
            "169.254.169.254 169.254.0.0 2852039166 0xa9.254.43518 0251.0376.0.1 [fe80::1] [febf::1] \
             [::ffff:169.254.169.254] [::a9fe:a9fe] [64:ff9b::a9fe:a9fe] [2002:a9fe:a9fe::1] \
             100.100.100.200 [fd00:ec2::254] 168.63.129.16 [fd20:ce::254] [fd00:a9fe:a9fe::1] \
             192.0.0.192 [fd00:c1::a9fe:a9fe] [fd00:42::42]",
        );
    }

    #[test]
    fn an_operator_can_widen_and_narrow() {
        check("169.254.7.0/24", "", "169.254.7.1", "169.254.8.1");
        check("169.254.0.0/16", "", "169.254.8.1", "[fe80::1]");
        check("0.0.0.0/0", "", "10.0.0.1", "169.254.8.1");
        check("10.1.0.0/16", "0.0.0.0/0 ::/0 10.1.0.9", "10.1.0.1", "10.2.0.1 10.1.0.9 [::1]");
        check(
            "",
            "127.0.0.0/8 ::1",
            "10.0.0.1",
            "127.1 0.0.0.0 [::] [::ffff:127.0.0.1] [::ffff:0.0.0.0]",
        );
    }

    #[test]
    fn only_the_allowed_addresses_of_a_name_are_tried() {
        let [refused, fine] = ["169.254.0.1:0", "10.0.0.1:0"].map(|text| text.parse().unwrap());
        assert_eq!(Guard::default().sift(vec![refused, fine]), Ok(vec![fine]));
        assert!(Guard::default().sift(vec![refused]).unwrap_err().contains("169.254.0.0/16"));
    }
}
