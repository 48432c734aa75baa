//! Remembers which of a sender's recent datagram numbers have arrived, so that a copy is known.

const WORD_BITS: u64 = u64::BITS as u64;
const WORDS: u64 = 32;

/// How far behind the highest number another may come. One word is always partly in the future.
pub(super) const SPAN: u64 = (WORDS - 1) * WORD_BITS;

#[derive(Default)]
pub(super) struct ReplayWindow {
    highest: u64,
    /// A ring of bits, indexed by number.
    seen: [u64; WORDS as usize],
}

impl ReplayWindow {
    /// Records a number. Returns false if it has come before, or is too old to tell.
    pub fn admit(&mut self, number: u64) -> bool {
        if self.highest.saturating_sub(number) > SPAN {
            return false;
        }
        let word = number / WORD_BITS;
        for fresh in (self.highest / WORD_BITS + 1..=word).take(WORDS as usize) {
            self.seen[(fresh % WORDS) as usize] = 0;
        }
        self.highest = self.highest.max(number);
        let (bits, bit) = (&mut self.seen[(word % WORDS) as usize], 1 << (number % WORD_BITS));
        std::mem::replace(bits, *bits | bit) & bit == 0
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_set_of_all_numbers() {
        let (mut window, mut random) = (ReplayWindow::default(), fastrand::Rng::with_seed(1));
        let (mut seen, mut highest) = (HashSet::new(), 0_u64);
        for _ in 0..100_000 {
            let reach = random.choice([3, 70, 2 * SPAN]).unwrap();
            let number = (highest + random.u64(..reach)).saturating_sub(random.u64(..2 * reach));
            let is_new = number + SPAN >= highest && seen.insert(number);
            assert_eq!(window.admit(number), is_new, "{number} after {highest}");
            highest = highest.max(number);
        }
    }
}
