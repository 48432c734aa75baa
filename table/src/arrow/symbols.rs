//! Numbers the distinct texts of a symbol column, for an Arrow dictionary.

use indexmap::IndexSet;
use tp_proto::word;

const RECENT_BITS: u32 = 10;

#[derive(Default)]
pub struct Symbols {
    all: IndexSet<Box<[u8]>, foldhash::fast::RandomState>,
    /// Short texts, each packed into a word, with their numbers. A newer one overwrites an older.
    recent: Vec<(u64, i32)>,
}

impl Symbols {
    #[inline(always)]
    pub fn number(&mut self, text: &[u8]) -> i32 {
        let word = pack(text);
        let slot = (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - RECENT_BITS)) as usize;
        match self.recent.get(slot) {
            Some(&(known, number)) if known == word && word != 0 => number,
            _ => self.look_up(text, word, slot),
        }
    }

    fn look_up(&mut self, text: &[u8], word: u64, slot: usize) -> i32 {
        let known = self.all.get_index_of(text);
        let number = known.unwrap_or_else(|| self.all.insert_full(text.into()).0) as i32;
        self.recent.resize(1 << RECENT_BITS, (0, 0));
        self.recent[slot] = (word, number);
        number
    }

    /// The texts, in the order of their numbers.
    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        self.all.iter().map(|it| &**it)
    }
}

/// A word that only this text has, or 0 if it is empty or too long.
#[inline(always)]
fn pack(text: &[u8]) -> u64 {
    let bytes = word::gather(text, text.len()).filter(|_| text.len() < 8);
    bytes.map_or(0, |it| it | (text.len() as u64) << 56)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_distinct_text_has_one_number() {
        let (mut symbols, mut random) = (Symbols::default(), fastrand::Rng::with_seed(1));
        for _ in 0..100_000 {
            let text = Vec::from_iter((0..random.u8(..10)).map(|_| random.u8(..3)));
            let number = symbols.number(&text);
            assert_eq!(symbols.all.get_index_of(&*text), Some(number as usize));
        }
    }
}
