//! The paths of objects within a file.

use super::Hdf5;

const MAX_DEPTH: usize = 8;
const MAX_NAMES: usize = 50_000;
/// NeXus files often keep these groups in another place or file, and link to them.
const LINKED_GROUPS: [&str; 3] = ["instrument", "detector", "sample"];

pub(crate) fn parent(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// The last part of a path.
pub(crate) fn leaf(name: &str) -> &str {
    name.rsplit_once('/').map_or(name, |(_, leaf)| leaf)
}

/// Every name under a group, the shallowest first. Links can go round in circles, so they are
/// followed only at the top, where master files list their entries, and to the usual groups.
pub(crate) fn walk(file: &Hdf5, group: &str) -> Vec<String> {
    let mut names = file.members(group);
    let mut next = 0;
    while next < names.len() && names.len() < MAX_NAMES {
        let name = &names[next];
        let depth = name.matches('/').count();
        if depth < MAX_DEPTH && (depth == 1 || file.is_hard_link(name) || LINKED_GROUPS.contains(&leaf(name)))
        {
            let members = file.members(name);
            names.extend(members);
        }
        next += 1;
    }
    names
}
