//! A trie of subscription filters, which finds the owners of all filters that match a subject.
//!
//! Each node is one element of a filter. A subject costs one lookup for each of its elements on
//! each path of wildcards that fits it, however many filters there are. A large trie no longer fits
//! the processor's caches, so its results are cached until a filter changes.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::match_cache::MatchCache;

const ROOT: u32 = 0;

/// In a trie with fewer nodes, a search costs no more than a cache lookup.
const MIN_CACHED_NODES: usize = 64;

#[derive(Default)]
struct Node {
    parent: u32,
    element: Box<[u8]>,
    /// The children `*` and `>`, or else the root, which is nobody's child.
    any: u32,
    rest: u32,
    /// How many other children it has.
    literals: u32,
    /// Whose filters end here.
    owners: Vec<u32>,
}

pub struct SubjectTrie {
    nodes: Vec<Node>,
    free: Vec<u32>,
    /// The nodes that are not wildcards, by parent and element.
    literals: HashTable<u32>,
    hasher: RandomState,
    /// Boxed, so that it can be taken out cheaply while the tree is searched.
    cache: Option<Box<MatchCache>>,
}

impl Default for SubjectTrie {
    fn default() -> Self {
        let (nodes, hasher) = (vec![Node::default()], RandomState::default());
        Self { nodes, free: Vec::new(), literals: HashTable::new(), hasher, cache: None }
    }
}

impl SubjectTrie {
    /// How many distinct elements its filters have. Each takes about 100 bytes.
    pub fn elements(&self) -> usize {
        self.nodes.len() - self.free.len() - 1
    }

    /// Adds a valid filter that `owner` does not have yet.
    pub fn insert(&mut self, filter: &str, owner: u32) {
        self.cache.iter_mut().for_each(|cache| cache.clear());
        let elements = filter.split('.').map(str::as_bytes);
        let end =
            elements.fold(ROOT, |at, it| self.child(at, it).unwrap_or_else(|| self.add(at, it)));
        self.nodes[end as usize].owners.reserve_exact(1);
        self.nodes[end as usize].owners.push(owner);
    }

    pub fn remove(&mut self, filter: &str, owner: u32) {
        self.cache.iter_mut().for_each(|cache| cache.clear());
        let end =
            filter.split('.').try_fold(ROOT, |at, element| self.child(at, element.as_bytes()));
        let Some(mut at) = end else { return };
        self.nodes[at as usize].owners.retain(|&other| other != owner);
        while let Node { any: ROOT, rest: ROOT, literals: 0, owners, .. } = &self.nodes[at as usize]
            && owners.is_empty()
            && at != ROOT
        {
            at = self.prune(at);
        }
    }

    /// Calls `found` with the owner of each filter that matches, once for each filter.
    #[inline]
    pub fn visit(&mut self, subject: &[u8], found: &mut impl FnMut(u32)) {
        if self.elements() < MIN_CACHED_NODES {
            return self.descend(ROOT, subject, true, found);
        }
        let mut cache = self.cache.take().unwrap_or_default();
        let search = |all: &mut Vec<u32>| self.descend(ROOT, subject, true, &mut |it| all.push(it));
        cache.owners(subject, search).iter().for_each(|&owner| found(owner));
        self.cache = Some(cache);
    }

    /// As [`Self::visit`], without the filters that begin with a wildcard, and without the cache.
    pub fn visit_literal_start(&self, subject: &[u8], found: &mut impl FnMut(u32)) {
        self.descend(ROOT, subject, false, found);
    }

    fn descend(&self, at: u32, subject: &[u8], wildcards: bool, found: &mut impl FnMut(u32)) {
        let node = &self.nodes[at as usize];
        if wildcards && node.rest != ROOT {
            self.nodes[node.rest as usize].owners.iter().for_each(|&owner| found(owner));
        }
        let any = Some(node.any).filter(|&any| wildcards && any != ROOT);
        if any.is_none() && node.literals == 0 {
            return;
        }
        let dot = subject.iter().position(|&byte| byte == b'.');
        let element = &subject[..dot.unwrap_or(subject.len())];
        for child in [self.literal(at, element), any].into_iter().flatten() {
            match dot {
                Some(dot) => self.descend(child, &subject[dot + 1..], true, found),
                None => self.nodes[child as usize].owners.iter().for_each(|&owner| found(owner)),
            }
        }
    }

    #[inline(always)]
    fn literal(&self, parent: u32, element: &[u8]) -> Option<u32> {
        let is_it = |&index: &u32| {
            let node = &self.nodes[index as usize];
            node.parent == parent && *node.element == *element
        };
        self.literals.find(self.hasher.hash_one((parent, element)), is_it).copied()
    }

    fn child(&self, parent: u32, element: &[u8]) -> Option<u32> {
        let child = match element {
            b"*" => Some(self.nodes[parent as usize].any),
            b">" => Some(self.nodes[parent as usize].rest),
            _ => self.literal(parent, element),
        };
        child.filter(|&child| child != ROOT)
    }

    fn add(&mut self, parent: u32, element: &[u8]) -> u32 {
        let index = self.free.pop().unwrap_or_else(|| {
            self.nodes.push(Node::default());
            self.nodes.len() as u32 - 1
        });
        self.nodes[index as usize] = Node { parent, element: element.into(), ..Node::default() };
        match element {
            b"*" => self.nodes[parent as usize].any = index,
            b">" => self.nodes[parent as usize].rest = index,
            _ => {
                self.nodes[parent as usize].literals += 1;
                let hash = |&index: &u32| {
                    let node = &self.nodes[index as usize];
                    self.hasher.hash_one((node.parent, &*node.element))
                };
                self.literals.insert_unique(hash(&index), index, hash);
            }
        }
        index
    }

    /// Takes a node away, and returns its parent.
    fn prune(&mut self, index: u32) -> u32 {
        let Node { parent, element, .. } = std::mem::take(&mut self.nodes[index as usize]);
        match &*element {
            b"*" => self.nodes[parent as usize].any = ROOT,
            b">" => self.nodes[parent as usize].rest = ROOT,
            element => {
                self.nodes[parent as usize].literals -= 1;
                let hash = self.hasher.hash_one((parent, element));
                let _ = self.literals.find_entry(hash, |&it| it == index).map(|it| it.remove());
            }
        }
        self.free.push(index);
        parent
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::subject::Filter;

    #[test]
    fn it_agrees_with_trying_each_filter_whatever_came_and_went_before() {
        let (mut trie, mut held) = (SubjectTrie::default(), BTreeSet::new());
        let mut random = fastrand::Rng::with_seed(32);
        let mut draw = |elements: &[&str]| {
            let drawn = (0..random.usize(1..=4)).map(|_| elements[random.usize(..elements.len())]);
            drawn.collect::<Vec<_>>().join(".")
        };
        for step in 0..6000 {
            if let Ok(filter) = draw(&["A", "AB", "_A", "*", ">"]).parse::<Filter>() {
                match held.insert((filter.clone(), step % 3)) {
                    true => trie.insert(filter.as_str(), step % 3),
                    false => {
                        trie.remove(filter.as_str(), step % 3);
                        held.remove(&(filter, step % 3));
                    }
                }
            }
            let subject = draw(&["A", "AB", "_A", "B"]);
            for is_literal_start in [false, true] {
                let (subject, mut found) = (subject.as_bytes(), Vec::new());
                match is_literal_start {
                    true => trie.visit_literal_start(subject, &mut |owner| found.push(owner)),
                    false => trie.visit(subject, &mut |owner| found.push(owner)),
                }
                let matches = |filter: &Filter| {
                    let is_hidden = is_literal_start && filter.as_str().starts_with(['*', '>']);
                    filter.matches(subject) && !is_hidden
                };
                let mut expected: Vec<_> =
                    held.iter().filter(|it| matches(&it.0)).map(|it| it.1).collect();
                found.sort_unstable();
                expected.sort_unstable();
                assert_eq!(found, expected, "{}", subject.escape_ascii());
            }
        }
        held.iter().for_each(|(filter, owner)| trie.remove(filter.as_str(), *owner));
        assert_eq!((trie.elements(), trie.literals.len()), (0, 0));
    }
}
