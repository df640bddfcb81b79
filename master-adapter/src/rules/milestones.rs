//! Short cuts into a long history, so that finding an old version does not take a step for each newer one. Pure.
//!
//! The entry of every 32nd version is a **milestone**. A record lists a few, oldest first, and each of those lists a few
//! of the ones between itself and its neighbour, as the nodes of a Fenwick tree do. Any of them may have left the log.

use morhub_schemas::Offset;

const SPACING: u64 = 32;

/// Notes in a record's list that the entry at `offset` makes the version `number`. Returns what that entry is to list.
pub fn pass(listed: &mut Vec<Offset>, number: u64, offset: Offset) -> Vec<Offset> {
    if !number.is_multiple_of(SPACING) {
        return Vec::new();
    }
    let covered = (number / SPACING).trailing_zeros() as usize;
    let handed_on = listed.split_off(listed.len().saturating_sub(covered));
    listed.push(offset);
    handed_on
}

/// The oldest milestone that is still too new, if any is. For one that is, `list_of` gives its own list.
pub fn oldest_too_new<E>(
    mut listed: Vec<Offset>,
    mut list_of: impl FnMut(Offset) -> Result<Option<Vec<Offset>>, E>,
) -> Result<Option<Offset>, E> {
    let mut oldest = None;
    loop {
        let mut below = None;
        for milestone in listed.into_iter().rev() {
            let Some(list) = list_of(milestone)? else { break };
            oldest = Some(milestone);
            below = Some(list);
        }
        let Some(list) = below else { return Ok(oldest) };
        listed = list;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_milestone_after_any_version_is_found_in_a_few_steps() {
        let mut listed = Vec::new();
        let lists = Vec::from_iter((1..=100_000).map(|n| pass(&mut listed, n, Offset(n.cast_signed()))));
        assert!(listed.len() <= 12, "{listed:?}");
        for wanted in (0..=100_000).step_by(97).chain([31, 32, 99_999, 100_000]) {
            let mut steps = 0;
            let found = oldest_too_new(listed.clone(), |Offset(n)| {
                steps += 1;
                Ok::<_, ()>((n > wanted).then(|| lists[n as usize - 1].clone()))
            });
            let next = Some((wanted / 32 + 1) * 32).filter(|next| *next <= 100_000);
            assert_eq!((found, steps <= 80), (Ok(next.map(Offset)), true), "{wanted}: {steps} steps");
        }
    }
}
