//! A root filesystem in memory, to which layers are applied. File contents stay on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

/// Over all layers. With `MAX_NAME_BYTES`, this bounds the memory that flattening takes.
const MAX_NODES: usize = 2_000_000;
const MAX_NAME_BYTES: usize = 256 << 20;
/// Squashfs numbers its owners in a small table.
const MAX_OWNERS: usize = 4096;
/// The tree is walked recursively.
const MAX_DEPTH: usize = 256;
// Linux's own limits: an image beyond them could not be unpacked.
const MAX_COMPONENT_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 4095;
const MAX_LINKS_FOLLOWED: usize = 40;

pub(super) const WHITEOUT_PREFIX: &[u8] = b".wh.";
const ROOT: NodeId = 0;

type NodeId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Attributes {
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub modified: u32,
}

impl Attributes {
    const IMPLICIT_FOLDER: Self = Self { mode: 0o755, uid: 0, gid: 0, modified: 0 };
}

/// Where a file's bytes are. No two files share an offset unless they are hard links.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Extent {
    pub source: Source,
    pub offset: u64,
    pub length: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Source {
    /// The archive of a stored image.
    Base,
    /// The scratch file that new layers' contents are copied to.
    Spool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Kind {
    Folder,
    File(Extent),
    Symlink(Vec<u8>),
    Fifo,
}

pub(super) struct Node {
    pub kind: Kind,
    pub attributes: Attributes,
    children: BTreeMap<Vec<u8>, NodeId>,
    /// The last layer that wrote this node or something below it. A whiteout spares its own layer.
    layer: u32,
}

pub(super) struct Tree {
    nodes: Vec<Node>,
    layer: u32,
    name_bytes: usize,
    owners: BTreeSet<u32>,
}

/// Where a path leads: the nodes that exist along it, then the names that do not.
struct Route {
    found: Vec<(NodeId, usize)>,
    missing: Vec<Vec<u8>>,
}

impl Route {
    fn last(&self) -> NodeId {
        self.found.last().map_or(ROOT, |(id, _)| *id)
    }

    fn existing(&self) -> Option<NodeId> {
        self.missing.is_empty().then(|| self.last())
    }

    fn has_room_for(&self, name: &[u8]) -> bool {
        let found = self.found.iter().map(|(_, name_bytes)| *name_bytes);
        let lengths = found.chain(self.missing.iter().map(Vec::len));
        self.found.len() + self.missing.len() < MAX_DEPTH
            && lengths.map(|length| length + 1).sum::<usize>() + name.len() <= MAX_PATH_BYTES
    }
}

impl Tree {
    pub fn new() -> Self {
        let root = Node {
            kind: Kind::Folder,
            attributes: Attributes::IMPLICIT_FOLDER,
            children: BTreeMap::new(),
            layer: 0,
        };
        Self { nodes: vec![root], layer: 0, name_bytes: 0, owners: BTreeSet::new() }
    }

    pub fn begin_layer(&mut self) {
        self.layer += 1;
    }

    /// Replaces what is there, except that a folder put on a folder keeps its contents.
    pub fn put(
        &mut self,
        parent: &[u8],
        name: &[u8],
        kind: Kind,
        attributes: Attributes,
    ) -> io::Result<()> {
        let route = self.follow(parent)?;
        if !route.has_room_for(name) {
            return Err(invalid("its path is too long or too deep"));
        }
        let mut folder = route.last();
        if self.nodes[folder].kind != Kind::Folder {
            return Err(invalid("its parent is not a folder"));
        }
        self.owners.extend([attributes.uid, attributes.gid]);
        if self.owners.len() > MAX_OWNERS {
            return Err(invalid(format!("the image has over {MAX_OWNERS} owners")));
        }
        for (id, _) in &route.found {
            self.nodes[*id].layer = self.layer;
        }
        for name in &route.missing {
            folder = self.attach(folder, name, Kind::Folder, Attributes::IMPLICIT_FOLDER)?;
        }
        match self.child(folder, name) {
            Some(old) if kind == Kind::Folder && self.nodes[old].kind == Kind::Folder => {
                self.nodes[old].attributes = attributes;
                self.nodes[old].layer = self.layer;
                Ok(())
            }
            _ => self.attach(folder, name, kind, attributes).map(drop),
        }
    }

    /// Hides what lower layers put at `name`, or with no name everything they put in `parent`.
    pub fn white_out(&mut self, parent: &[u8], name: Option<&[u8]>) -> io::Result<()> {
        match (self.follow(parent)?.existing(), name) {
            (Some(folder), Some(name)) => self.hide_lower(folder, name),
            (Some(folder), None) => self.hide_lower_children(folder),
            (None, _) => {}
        }
        Ok(())
    }

    /// The entry itself, even if it is a symbolic link.
    pub fn entry(&self, parent: &[u8], name: &[u8]) -> Option<&Node> {
        let folder = self.follow(parent).ok()?.existing()?;
        Some(&self.nodes[self.child(folder, name)?])
    }

    /// What `path` leads to in the end.
    pub fn target(&self, path: &[u8]) -> Option<&Node> {
        Some(&self.nodes[self.follow(path).ok()?.existing()?])
    }

    pub fn names_in(&self, path: &[u8]) -> impl Iterator<Item = &[u8]> {
        self.target(path).into_iter().flat_map(|node| node.children.keys()).map(Vec::as_slice)
    }

    /// Visits all but the root, sorted, with parents before their children.
    pub fn walk(&self, mut visit: impl FnMut(&[u8], &Node) -> io::Result<()>) -> io::Result<()> {
        self.walk_below(ROOT, &mut Vec::new(), &mut visit)
    }

    fn walk_below(
        &self,
        folder: NodeId,
        path: &mut Vec<u8>,
        visit: &mut impl FnMut(&[u8], &Node) -> io::Result<()>,
    ) -> io::Result<()> {
        let prefix_length = path.len();
        for (name, &id) in &self.nodes[folder].children {
            path.extend_from_slice(name);
            visit(path, &self.nodes[id])?;
            path.push(b'/');
            self.walk_below(id, path, visit)?;
            path.truncate(prefix_length);
        }
        Ok(())
    }

    /// Resolves as the kernel would after `chroot`: neither `..` nor a link leaves the root.
    fn follow(&self, path: &[u8]) -> io::Result<Route> {
        let mut route = Route { found: Vec::new(), missing: Vec::new() };
        let mut pending: Vec<&[u8]> = components(path).rev().collect();
        let mut links_followed = 0;
        while let Some(name) = pending.pop() {
            if name == b".." {
                if route.missing.pop().is_none() {
                    route.found.pop();
                }
                continue;
            }
            let Some(id) = route.existing().and_then(|folder| self.child(folder, name)) else {
                route.missing.push(name.to_vec());
                continue;
            };
            let Kind::Symlink(target) = &self.nodes[id].kind else {
                route.found.push((id, name.len()));
                continue;
            };
            links_followed += 1;
            if links_followed > MAX_LINKS_FOLLOWED {
                return Err(invalid("its path has a loop of symbolic links"));
            }
            if target.starts_with(b"/") {
                route.found.clear();
            }
            pending.extend(components(target).rev());
        }
        Ok(route)
    }

    fn child(&self, folder: NodeId, name: &[u8]) -> Option<NodeId> {
        self.nodes[folder].children.get(name).copied()
    }

    fn attach(
        &mut self,
        folder: NodeId,
        name: &[u8],
        kind: Kind,
        attributes: Attributes,
    ) -> io::Result<NodeId> {
        if name.len() > MAX_COMPONENT_BYTES
            || name.contains(&0)
            || name.starts_with(WHITEOUT_PREFIX)
        {
            return Err(invalid("its path has a name that no file in an image can have"));
        }
        if let Kind::Symlink(target) = &kind {
            if target.is_empty() || target.len() > MAX_PATH_BYTES || target.contains(&0) {
                return Err(invalid("its target is empty, too long or has a zero byte"));
            }
            self.name_bytes += target.len();
        }
        self.name_bytes += name.len();
        if self.nodes.len() >= MAX_NODES || self.name_bytes > MAX_NAME_BYTES {
            return Err(invalid("the image has too many files"));
        }
        let id = self.nodes.len();
        self.nodes.push(Node { kind, attributes, children: BTreeMap::new(), layer: self.layer });
        self.nodes[folder].children.insert(name.to_vec(), id);
        Ok(id)
    }

    fn hide_lower(&mut self, folder: NodeId, name: &[u8]) {
        match self.child(folder, name) {
            Some(id) if self.nodes[id].layer == self.layer => self.hide_lower_children(id),
            _ => drop(self.nodes[folder].children.remove(name)),
        }
    }

    fn hide_lower_children(&mut self, folder: NodeId) {
        let mut children = std::mem::take(&mut self.nodes[folder].children);
        children.retain(|_, id| self.nodes[*id].layer == self.layer);
        children.values().for_each(|id| self.hide_lower_children(*id));
        self.nodes[folder].children = children;
    }
}

pub(super) fn components(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
}

pub(super) fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}
