//! Which hosts share a network, which are linked, and what each link allows.

use std::collections::BTreeSet;

use tp_proto::subject::Filter;
use tp_runtime::config::forwarding::LinkFilters;

#[derive(Clone, Debug)]
pub struct Route {
    pub ends: [usize; 2],
    pub link_filters: [LinkFilters; 2],
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// Each host's network.
    pub networks: Vec<usize>,
    pub routes: Vec<Route>,
}

pub fn link_filters(import: &str, export: &str) -> LinkFilters {
    let list = |text: &str| text.split_whitespace().map(String::from).collect();
    LinkFilters { import: list(import), export: list(export), ..LinkFilters::default() }
}

pub fn matches(filters: &[String], subject: &str) -> bool {
    filters.iter().any(|it| it.parse::<Filter>().unwrap().matches(subject.as_bytes()))
}

impl Route {
    /// Whether a subject may go from this end to the other.
    pub fn allows(&self, end: usize, subject: &str) -> bool {
        matches(&self.link_filters[end].export, subject)
            && matches(&self.link_filters[1 - end].import, subject)
    }
}

impl Plan {
    /// Every link allows everything.
    pub fn new(networks: &[usize], links: &[[usize; 2]]) -> Self {
        let route = |&ends| Route { ends, link_filters: [(); 2].map(|()| link_filters(">", ">")) };
        Self { networks: networks.to_vec(), routes: links.iter().map(route).collect() }
    }

    /// Two networks of a router and another host each.
    pub fn two_sites() -> Self {
        Self::new(&[0, 0, 1, 1], &[[1, 2]])
    }

    /// The middle network has a router for each side.
    pub fn line() -> Self {
        Self::new(&[0, 0, 1, 1, 1, 2, 2], &[[1, 2], [4, 5]])
    }

    pub fn triangle() -> Self {
        Self::new(&[0, 0, 1, 1, 2, 2], &[[0, 2], [2, 4], [4, 0]])
    }

    pub fn pair() -> Self {
        Self::new(&[0, 0, 0, 1, 1, 1], &[[1, 3], [2, 4]])
    }

    pub fn line_of_pairs() -> Self {
        Self::new(&[0, 0, 0, 1, 1, 2, 2, 2], &[[1, 3], [2, 4], [3, 5], [4, 6]])
    }

    pub fn mesh() -> Self {
        Self::new(&[0, 1, 2, 3, 3], &[[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]])
    }

    /// Whether some path of the routes that are `usable` allows a subject from one host to another.
    pub fn connects(
        &self,
        from: usize,
        to: usize,
        subject: &str,
        usable: impl Fn(usize) -> bool,
    ) -> bool {
        let mut reached = BTreeSet::from([self.networks[from]]);
        for _ in &self.routes {
            for (_, route) in self.routes.iter().enumerate().filter(|(index, _)| usable(*index)) {
                for end in [0, 1].into_iter().filter(|&end| route.allows(end, subject)) {
                    if reached.contains(&self.networks[route.ends[end]]) {
                        reached.insert(self.networks[route.ends[1 - end]]);
                    }
                }
            }
        }
        reached.contains(&self.networks[to])
    }

    /// Whether there is just one path between any two networks.
    pub fn is_tree(&self) -> bool {
        self.networks.iter().max() == Some(&self.routes.len())
    }

    /// Whether each link treats two subjects alike, so that they must stay in order.
    pub fn treats_alike(&self, one: &str, other: &str) -> bool {
        let is_alike = |it: &Route, end| it.allows(end, one) == it.allows(end, other);
        self.routes.iter().all(|it| is_alike(it, 0) && is_alike(it, 1))
    }
}
