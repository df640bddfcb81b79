//! Scripts of steps that are made from a seed, and cut down when they fail.

use super::trace::Played;
use fastrand::Rng;
use std::ops::Range;

/// Each step has a seed of its own, so that it does much the same when others are left out.
pub type Script<Action> = Vec<(Action, u64)>;

pub fn pick<T: Clone>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())].clone()
}

/// Each item about as often as its weight says. The weights are shaken, so that every seed stresses something else.
pub fn bag<T: Clone>(random: &mut Rng, weights: &[(T, usize)]) -> Vec<T> {
    let mut bag = Vec::new();
    for (item, weight) in weights {
        bag.extend(vec![item.clone(); weight * pick(random, &[1, 3, 3, 9])]);
    }
    bag
}

pub fn invent<Action: Clone>(random: &mut Rng, weights: &[(Action, usize)]) -> Script<Action> {
    let bag = bag(random, weights);
    (0..pick(random, &[40, 120, 250])).map(|_| (pick(random, &bag), random.u64(..))).collect()
}

/// The seeds that the environment asks for, or else the first `count`.
pub fn seeds(count: u64) -> Range<u64> {
    let number = |text: &str| text.parse::<u64>().expect("a seed is a number");
    if let Ok(seed) = std::env::var("MORHUB_SEED") {
        return number(&seed)..number(&seed) + 1;
    }
    let Ok(range) = std::env::var("MORHUB_SEEDS") else { return 0..count };
    let (from, to) = range.split_once("..").expect("MORHUB_SEEDS is a range like 0..1000");
    number(from)..number(to)
}

/// Fails the test if the script breaks a promise, and shows the shortest part of it that still does.
pub fn check<Action: Clone>(seed: u64, script: Script<Action>, play: impl Fn(&Script<Action>) -> Played) {
    let Err(failure) = play(&script) else { return };
    let fails_alike =
        |script: &Script<Action>| play(script).is_err_and(|other| gist(&other) == gist(&failure));
    let failure = play(&shrink(script, fails_alike)).unwrap_err();
    panic!("{failure}\nReplay it with MORHUB_SEED={seed}");
}

/// The first words of the broken promise, without the numbers, which change when steps are left out.
fn gist(failure: &str) -> String {
    failure.lines().last().unwrap_or_default().chars().filter(|c| c.is_alphabetic()).take(40).collect()
}

fn shrink<Action: Clone>(
    mut script: Script<Action>,
    fails: impl Fn(&Script<Action>) -> bool,
) -> Script<Action> {
    for size in [64, 16, 4, 1, 1] {
        for start in (0..script.len()).step_by(size).rev() {
            let shorter = [&script[..start], &script[script.len().min(start + size)..]].concat();
            if fails(&shorter) {
                script = shorter;
            }
        }
    }
    script
}
