//! Blocking rtnetlink requests about links.

use std::io;

use anyhow::{Context, Result};
use netlink_packet_core::{
    DecodeError, DefaultNla, ErrorBuffer, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_ALIGNTO,
    NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkMessage, NlasIterator, ParseableParametrized,
    parse_string,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::link::{LinkAttribute, LinkHeader, LinkMessage, LinkXdp};
use netlink_sys::protocols::NETLINK_ROUTE;
use netlink_sys::{Socket, SocketAddr};

const ALTIFNAMSIZ: usize = 128;
const NLMSGERR_ATTR_MSG: u16 = 1;

/// A subscription to changes of links.
pub struct Changes(Socket);

impl Changes {
    pub fn subscribe() -> Result<Self> {
        let subscribe = || {
            let mut socket = Socket::new(NETLINK_ROUTE)?;
            socket.bind(&SocketAddr::new(0, libc::RTMGRP_LINK as u32))?;
            io::Result::Ok(Self(socket))
        };
        subscribe().context("cannot subscribe to interface changes")
    }

    /// Blocks until a link appears, goes or changes. It does not say which: look again.
    pub fn wait(&mut self) -> Result<()> {
        // A notice is a datagram, so reading none of its bytes still consumes it.
        let mut nothing: &mut [u8] = &mut [];
        let mut changed = false;
        loop {
            // Notices that are already queued count as the same change.
            let flags = if changed { libc::MSG_DONTWAIT } else { 0 };
            match self.0.recv(&mut nothing, flags) {
                Ok(_) => changed = true,
                Err(error) => match error.raw_os_error() {
                    // Notices were lost, so there were some.
                    Some(libc::ENOBUFS) => changed = true,
                    Some(libc::EINTR) => {}
                    Some(libc::EAGAIN) => return Ok(()),
                    _ => return Err(error).context("cannot follow interface changes"),
                },
            }
        }
    }
}

/// A failed request, with the kernel's own words if it had any.
#[derive(Debug)]
pub(super) struct Failure {
    pub error: io::Error,
    pub message: Option<String>,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self {
            error,
            message: None,
        }
    }
}

impl From<DecodeError> for Failure {
    fn from(error: DecodeError) -> Self {
        io::Error::other(error).into()
    }
}

pub(super) fn link(name: &str) -> io::Result<Option<LinkMessage>> {
    if name.len() >= ALTIFNAMSIZ || name.contains('\0') {
        return Ok(None);
    }
    // This attribute matches main names too.
    let name = DefaultNla::new(libc::IFLA_ALT_IFNAME, [name.as_bytes(), b"\0"].concat());
    let mut query = LinkMessage::default();
    query.attributes.push(LinkAttribute::Other(name));
    match request(RouteNetlinkMessage::GetLink(query), NLM_F_ACK) {
        Ok(mut links) => Ok(links.pop()),
        Err(Failure { error, .. }) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
        Err(Failure { error, .. }) => Err(error),
    }
}

pub(super) fn links() -> io::Result<Vec<LinkMessage>> {
    let query = RouteNetlinkMessage::GetLink(LinkMessage::default());
    request(query, NLM_F_DUMP).map_err(|failure| failure.error)
}

pub(super) fn set_xdp(index: u32, settings: Vec<LinkXdp>) -> Result<(), Failure> {
    let mut change = LinkMessage::default();
    change.header.index = index;
    change.attributes.push(LinkAttribute::Xdp(settings));
    request(RouteNetlinkMessage::SetLink(change), NLM_F_ACK).map(drop)
}

/// Sends one request and collects the links in its answer, up to the acknowledgement or the end.
fn request(message: RouteNetlinkMessage, flags: u16) -> Result<Vec<LinkMessage>, Failure> {
    let mut message = NetlinkMessage::from(message);
    message.header.flags = NLM_F_REQUEST | flags;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);

    let socket = Socket::new(NETLINK_ROUTE)?;
    socket.set_ext_ack(true)?;
    socket.set_cap_ack(true)?;
    socket.send(&bytes, 0)?;

    let mut links = Vec::new();
    loop {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = datagram.as_slice();
        while !rest.is_empty() {
            let reply = NetlinkBuffer::new_checked(rest)?;
            match reply.message_type() {
                NLMSG_DONE => return Ok(links),
                NLMSG_ERROR => return read_acknowledgement(reply.payload()).map(|()| links),
                _ => links.push(read_link(reply.payload())?),
            }
            let length = reply.length().next_multiple_of(NLMSG_ALIGNTO.into());
            rest = rest.get(length as usize..).unwrap_or_default();
        }
    }
}

/// Skips attributes that do not parse: new kernels lengthen some, and an alias may be any bytes.
fn read_link(payload: &[u8]) -> Result<LinkMessage, DecodeError> {
    let mut link = LinkMessage::default();
    link.header = LinkHeader::parse(payload)?;
    for attribute in NlasIterator::new(&payload[size_of::<libc::ifinfomsg>()..]) {
        let parsed = LinkAttribute::parse_with_param(&attribute?, link.header.interface_family);
        link.attributes.extend(parsed.ok());
    }
    Ok(link)
}

fn read_acknowledgement(payload: &[u8]) -> Result<(), Failure> {
    let acknowledgement = ErrorBuffer::new_checked(payload)?;
    let Some(code) = acknowledgement.code() else {
        return Ok(());
    };
    // A capped acknowledgement repeats only the request's header before its attributes.
    let attributes = acknowledgement.payload().get(size_of::<libc::nlmsghdr>()..);
    let message = NlasIterator::new(attributes.unwrap_or_default())
        .flatten()
        .find(|attribute| attribute.kind() == NLMSGERR_ATTR_MSG)
        .and_then(|attribute| parse_string(attribute.value()).ok());
    Err(Failure {
        error: io::Error::from_raw_os_error(-code.get()),
        message,
    })
}
