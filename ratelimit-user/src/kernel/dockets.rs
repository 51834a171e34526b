//! The maps in which rules keep their strikes and their automatic bans.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use aya::maps::{HashMap, IterableMap, Map, MapData};
use aya_obj::generated::bpf_map_type::{BPF_MAP_TYPE_HASH, BPF_MAP_TYPE_LRU_HASH};
use bytemuck::cast;
use ratelimit_core::protect::breaker::{CAPACITY, Docket, Offender, Record};

use super::Pins;
use super::memory::create_map;

const PINS: [&str; 2] = ["strikes", "automatic-bans"];

/// By [`Docket`].
pub struct Dockets([HashMap<MapData, [u64; 4], [u64; 3]>; 2]);

impl Dockets {
    /// New strikes push old ones out, but a full map of bans takes no more.
    pub fn new() -> Result<Self> {
        let create = |name, kind| {
            create_map(
                name,
                kind,
                size_of::<Offender>(),
                size_of::<Record>(),
                CAPACITY,
                0,
            )
        };
        Self::from_maps(
            create("ratelimit_strik", BPF_MAP_TYPE_LRU_HASH)?,
            create("ratelimit_auto", BPF_MAP_TYPE_HASH)?,
        )
    }

    pub(super) fn open(pins: &Pins) -> Result<Option<Self>> {
        let (Some(strikes), Some(bans)) = (pins.get(PINS[0])?, pins.get(PINS[1])?) else {
            return Ok(None);
        };
        Self::from_maps(MapData::from_fd(strikes)?, MapData::from_fd(bans)?).map(Some)
    }

    fn from_maps(strikes: MapData, bans: MapData) -> Result<Self> {
        Ok(Self([
            Map::LruHashMap(strikes).try_into()?,
            Map::HashMap(bans).try_into()?,
        ]))
    }

    pub(super) fn pin(&self, pins: &Pins) -> Result<()> {
        pins.put(PINS[0], self.fd(Docket::Strikes))?;
        pins.put(PINS[1], self.fd(Docket::Bans))
    }

    pub(super) fn fd(&self, docket: Docket) -> BorrowedFd<'_> {
        self.0[docket as usize].map().fd().as_fd()
    }

    pub fn get(&self, docket: Docket, offender: &Offender) -> Option<Record> {
        self.0[docket as usize]
            .get(&cast(*offender), 0)
            .ok()
            .map(cast)
    }
}
