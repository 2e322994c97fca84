//! How the stack gets its address.

use crate::Network;
use alloc::{format, string::String};
use core::net::Ipv4Addr;
use smoltcp::iface::SocketHandle;
use smoltcp::socket::dhcpv4::{Event, Socket};
use smoltcp::wire::Ipv4Cidr;

/// Where the stack's address comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    /// A DHCP server.
    Dhcp,
    /// It is this one, with an optional gateway.
    Fixed(Ipv4Cidr, Option<Ipv4Addr>),
}

impl Addressing {
    /// Reads `ip=ADDRESS/PREFIX` and `gateway=ADDRESS` from a command line. Without `ip` it is DHCP.
    pub fn parse(command_line: &str) -> Result<Self, String> {
        let value = |key| command_line.split_whitespace().find_map(|word| word.strip_prefix(key));
        let gateway = value("gateway=").map(|text| {
            let gateway = text.parse().ok().filter(is_host);
            gateway.ok_or_else(|| {
                format!("gateway={text} is no host's address. Write it like gateway=10.0.2.2")
            })
        });
        match (value("ip=").filter(|text| *text != "dhcp"), gateway.transpose()?) {
            (None, None) => Ok(Self::Dhcp),
            (None, Some(_)) => {
                Err("DHCP chooses the gateway. Add ip=, or leave gateway= out".into())
            }
            (Some(text), gateway) => {
                let address = text.parse().ok().filter(|cidr: &Ipv4Cidr| is_host(&cidr.address()));
                let problem = || {
                    format!(
                        "ip={text} is no host's address with a prefix. Write it like ip=10.0.2.15/24"
                    )
                };
                Ok(Self::Fixed(address.ok_or_else(problem)?, gateway))
            }
        }
    }

    /// Returns the socket that asks for a lease, if one is needed.
    pub(crate) fn apply(self, network: &mut Network) -> Option<SocketHandle> {
        let Self::Fixed(address, gateway) = self else {
            return Some(network.sockets.add(Socket::new()));
        };
        set(network, Some(address), gateway);
        None
    }
}

/// smoltcp panics at any other address, be it its own or a gateway's.
fn is_host(address: &Ipv4Addr) -> bool {
    !(address.is_multicast() || address.is_broadcast() || address.is_unspecified())
}

pub(crate) fn follow_lease(network: &mut Network, dhcp: SocketHandle) {
    let (address, gateway) = match network.sockets.get_mut::<Socket>(dhcp).poll() {
        Some(Event::Configured(lease)) => {
            (Some(lease.address).filter(|it| is_host(&it.address())), lease.router.filter(is_host))
        }
        Some(Event::Deconfigured) => (None, None),
        None => return,
    };
    set(network, address, gateway);
}

fn set(
    Network { interface, .. }: &mut Network,
    address: Option<Ipv4Cidr>,
    gateway: Option<Ipv4Addr>,
) {
    interface
        .update_ip_addrs(|addresses| *addresses = address.map(Into::into).into_iter().collect());
    interface.routes_mut().remove_default_ipv4_route();
    // The table has room, as this is its only route.
    let _ = gateway.map(|gateway| interface.routes_mut().add_default_ipv4_route(gateway));
}
