//! Reads the packets of a pcap or pcapng stream, gzipped or not.

use std::error::Error;
use std::io::{self, Cursor, ErrorKind, Read};
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use pcap_file::pcap::{PcapReader, PcapTsResolution};
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionOption;
use pcap_file::pcapng::blocks::{ENHANCED_PACKET_BLOCK, PACKET_BLOCK, SIMPLE_PACKET_BLOCK};
use pcap_file::pcapng::{Block, PcapNgReader, PcapNgState, RawBlock};

use super::link::Link;
use crate::host::Snapped;

/// Twice the largest packet that Linux builds.
const PCAP_BUFFER_BYTES: usize = 1 << 20;
const READ_BYTES: u64 = 1 << 17;
const MAX_INTERFACES: usize = 4096;

pub struct Record<'a> {
    /// Unix time.
    pub nanos: u64,
    /// Counted from 0, and below [`MAX_INTERFACES`].
    pub interface: usize,
    pub interface_name: Option<&'a str>,
    pub link: Link,
    pub frame: Snapped<'a>,
}

/// Why reading ended early.
#[derive(Debug)]
pub enum Fault {
    NotACapture,
    CutOff,
    Damaged(String),
    /// The capture is sound, but not one to replay.
    Unusable(String),
    Io(io::Error),
}

type Stream<'a> = Box<dyn Read + 'a>;

pub fn read(input: impl Read, visit: impl FnMut(Record)) -> Result<(), Fault> {
    let (mut magic, mut stream) = peek(Box::new(ShortReads(input)))?;
    if magic.starts_with(&[0x1f, 0x8b]) {
        (magic, stream) = peek(Box::new(MultiGzDecoder::new(stream)))?;
    }
    match magic[..] {
        [0x0a, 0x0d, 0x0d, 0x0a] => read_pcapng(stream, visit),
        [0xa1, 0xb2, _, _] | [_, _, 0xb2, 0xa1] => read_pcap(stream, visit),
        _ => Err(Fault::NotACapture),
    }
}

/// The readers would fill their whole buffer at once, and so push the buckets out of the cache.
struct ShortReads<R>(R);

impl<R: Read> Read for ShortReads<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(READ_BYTES).read(buffer)
    }
}

/// The first four bytes, and a stream that still has them.
fn peek(mut stream: Stream) -> Result<(Vec<u8>, Stream), Fault> {
    let mut magic = Vec::new();
    let read = stream.by_ref().take(4).read_to_end(&mut magic);
    read.map_err(|error| Fault::of(&error))?;
    Ok((magic.clone(), Box::new(Cursor::new(magic).chain(stream))))
}

fn read_pcap(stream: Stream, mut visit: impl FnMut(Record)) -> Result<(), Fault> {
    let mut reader =
        PcapReader::with_capacity(stream, PCAP_BUFFER_BYTES).map_err(|error| Fault::of(&error))?;
    let header = reader.header();
    let link = Link::of(header.datalink.into());
    if let Link::Other(kind) = link {
        return Err(Fault::Unusable(Link::refusal(kind)));
    }
    let fraction_nanos = match header.ts_resolution {
        PcapTsResolution::MicroSecond => 1000,
        PcapTsResolution::NanoSecond => 1,
    };
    // Raw packets, because real files hold some that are longer than their stated snap length.
    let error = loop {
        let packet = match reader.next_raw_packet() {
            None => return Ok(()),
            Some(Err(error)) => break error,
            Some(Ok(packet)) => packet,
        };
        if packet.orig_len == 0 || packet.orig_len < packet.incl_len {
            return Err(Fault::Damaged("a packet has an impossible length".into()));
        }
        visit(Record {
            nanos: u64::from(packet.ts_sec) * 1_000_000_000
                + u64::from(packet.ts_frac) * fraction_nanos,
            interface: 0,
            interface_name: None,
            link,
            frame: Snapped {
                bytes: &packet.data,
                length: packet.orig_len as usize,
            },
        });
    };
    Err(Fault::of(&error).given_rest(reader.into_inner()))
}

fn read_pcapng(stream: Stream, mut visit: impl FnMut(Record)) -> Result<(), Fault> {
    let mut reader = PcapNgReader::new(stream).map_err(|error| Fault::of(&error))?;
    // Raw blocks, so that a flaw in one which holds no packet does not matter.
    let error = loop {
        match reader.next_raw_block() {
            None => return Ok(()),
            Some(Err(error)) => break error,
            Some(Ok((block, state))) => visit_block(block, state, &mut visit)?,
        }
    };
    Err(Fault::of(&error).given_rest(reader.into_inner()))
}

fn visit_block(
    block: RawBlock,
    state: &PcapNgState,
    visit: &mut impl FnMut(Record),
) -> Result<(), Fault> {
    if state.interfaces().len() > MAX_INTERFACES {
        let problem = format!("has more than {MAX_INTERFACES} interfaces");
        return Err(Fault::Unusable(problem));
    }
    let block = match block.type_ {
        ENHANCED_PACKET_BLOCK | PACKET_BLOCK | SIMPLE_PACKET_BLOCK => block.try_into_block(state),
        _ => return Ok(()),
    };
    let (index, time, length, bytes) = match block.map_err(|error| Fault::of(&error))? {
        Block::EnhancedPacket(it) => (it.interface_id, it.timestamp, it.original_len, it.data),
        Block::Packet(it) => (
            it.interface_id.into(),
            it.timestamp,
            it.original_len,
            it.data,
        ),
        _ => {
            let problem = "has packets without timestamps, so their rate is unknown";
            return Err(Fault::Unusable(problem.into()));
        }
    };
    let interface = (state.interfaces().get(index as usize))
        .ok_or_else(|| Fault::Damaged("a packet names an unknown interface".into()))?;
    visit(Record {
        nanos: time.min(Duration::from_nanos(u64::MAX)).as_nanos() as u64,
        interface: index as usize,
        interface_name: interface.options.iter().find_map(|option| match option {
            InterfaceDescriptionOption::IfName(name) => Some(name.trim_end_matches('\0')),
            _ => None,
        }),
        link: Link::of(interface.linktype.into()),
        frame: Snapped {
            bytes: &bytes,
            length: length as usize,
        },
    });
    Ok(())
}

impl Fault {
    fn of(error: &(dyn Error + 'static)) -> Self {
        let causes = std::iter::successors(Some(error), |&error| error.source());
        let cause = causes.last().unwrap_or(error);
        match cause.downcast_ref::<io::Error>() {
            Some(error) if error.kind() == ErrorKind::UnexpectedEof => Self::CutOff,
            Some(error) if let Some(code) = error.raw_os_error() => {
                Self::Io(io::Error::from_raw_os_error(code))
            }
            _ => Self::Damaged(cause.to_string()),
        }
    }

    /// The readers also report an early end when a record claims more than their buffer holds.
    fn given_rest(self, mut rest: Stream) -> Self {
        match self {
            Self::CutOff if rest.read_exact(&mut [0]).is_ok() => {
                Self::Damaged("a record has an impossible length".into())
            }
            fault => fault,
        }
    }
}
