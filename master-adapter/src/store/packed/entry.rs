//! A packed log entry.

use super::claims::{Run, pack_claims, unpack_claims};
use super::names::{Name, NameList, NameReader, NameWriter};
use super::version::PackedVersion;
use super::{pack, parse, unpack};
use crate::Result;
use crate::rules::claim::Claims;
use crate::rules::record::{Entry, Published};
use morhub_schemas::{Event, Offset, Timestamp};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

#[derive(Serialize, Deserialize)]
struct PackedEntry<'a> {
    previous: i64,
    at: i64,
    #[serde(borrow)]
    won: Vec<Run<'a>>,
    #[serde(borrow)]
    lost: Vec<Run<'a>>,
    withdrawn: Vec<(i64, Name)>,
    restated: bool,
    #[serde(borrow)]
    published: Option<PackedPublished<'a>>,
}

#[derive(Serialize, Deserialize)]
struct PackedPublished<'a> {
    event: Event,
    #[serde(borrow)]
    version: PackedVersion<'a>,
    holders: Vec<(Name, i64)>,
    milestones: Cow<'a, [Offset]>,
}

pub fn pack_entry(entry: &Entry, list: &NameList) -> Vec<u8> {
    let Entry { offset: _, previous, at, won, lost, withdrawn, restated, published } = entry;
    let mut names = NameWriter::new(list);
    let packed = PackedEntry {
        previous: previous.0,
        at: at.0,
        won: pack_own_claims(won, &mut names),
        lost: pack_own_claims(lost, &mut names),
        withdrawn: withdrawn.iter().map(|(holder, slot)| (holder.0, names.name(slot))).collect(),
        restated: *restated,
        published: published.as_ref().map(|Published { event, version, links, holders, milestones }| {
            PackedPublished {
                event: *event,
                version: PackedVersion::of(version, links, won.keys(), &mut names),
                holders: holders.iter().map(|(slot, holder)| (names.name(slot), holder.0)).collect(),
                milestones: milestones.into(),
            }
        }),
    };
    pack(names, packed)
}

/// The entry itself holds these claims, so they name no holder.
fn pack_own_claims<'a>(claims: &'a Claims, names: &mut NameWriter<'a>) -> Vec<Run<'a>> {
    pack_claims(claims.iter().map(|(slot, claim)| (slot, claim, Offset::default())), names)
}

pub fn unpack_entry(bytes: &[u8], list: &NameList, offset: Offset) -> Result<Entry> {
    let (names, packed) = unpack::<PackedEntry>(bytes, list)?;
    let won = unpack_own_claims(packed.won, &names)?;
    let published = match packed.published {
        Some(published) => Some(unpack_published(published, &won, &names)?),
        None => None,
    };
    let withdrawal = |(holder, slot)| Ok((Offset(holder), names.text(slot)?));
    Ok(Entry {
        offset,
        previous: Offset(packed.previous),
        at: Timestamp(packed.at),
        won,
        lost: unpack_own_claims(packed.lost, &names)?,
        withdrawn: packed.withdrawn.into_iter().map(withdrawal).collect::<Result<_>>()?,
        restated: packed.restated,
        published,
    })
}

fn unpack_own_claims(runs: Vec<Run>, names: &NameReader) -> Result<Claims> {
    let mut claims = Claims::new();
    unpack_claims(
        runs,
        names,
        |_, _| true,
        |slot, claim, _| {
            claims.insert(slot, claim);
        },
    )?;
    Ok(claims)
}

fn unpack_published(packed: PackedPublished, won: &Claims, names: &NameReader) -> Result<Published> {
    let (version, links) = packed.version.unpack(won.keys(), names)?;
    let holder = |(slot, holder)| Ok((names.text(slot)?, Offset(holder)));
    let holders = packed.holders.into_iter().map(holder).collect::<Result<_>>()?;
    Ok(Published { event: packed.event, version, links, holders, milestones: packed.milestones.into_owned() })
}

/// The event of the version that an entry has made, if any. That is far quicker to read than the whole entry.
pub fn event_of(bytes: &[u8]) -> Result<Option<Event>> {
    Ok(parse::<PackedEntry>(bytes)?.body.published.map(|published| published.event))
}
