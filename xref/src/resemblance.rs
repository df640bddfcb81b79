//! Whether a row is the one that had its ID before, where nothing has watched it meanwhile. An equal ID alone never
//! says so.

/// How a row's values compare with all that the former record of its ID has had.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resemblance {
    /// The record has had one of the row's match keys.
    pub shares_key: bool,
    /// Of the row's values outside its match keys.
    pub equal: usize,
    pub different: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Same,
    /// A person must say.
    Perhaps,
    Stranger,
}

/// One equal value, such as a country, may well be chance.
const TELLING: usize = 2;

impl Resemblance {
    pub fn verdict(self) -> Verdict {
        if self.shares_key || (self.different == 0 && self.equal >= TELLING) {
            Verdict::Same
        } else if self.equal >= self.different {
            Verdict::Perhaps
        } else {
            Verdict::Stranger
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_the_same_by_a_former_key_or_by_all_its_other_values() {
        for (shares_key, equal, different, verdict) in [
            (true, 0, 3, Verdict::Same),
            (false, 2, 0, Verdict::Same),
            (false, 1, 0, Verdict::Perhaps),
            (false, 0, 0, Verdict::Perhaps),
            (false, 9, 1, Verdict::Perhaps),
            (false, 1, 2, Verdict::Stranger),
            (false, 0, 1, Verdict::Stranger),
        ] {
            let resemblance = Resemblance { shares_key, equal, different };
            assert_eq!(resemblance.verdict(), verdict, "{resemblance:?}");
        }
    }
}
