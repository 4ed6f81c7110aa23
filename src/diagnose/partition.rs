//! Sorts items into blocks that nothing so far has told apart.

use std::hash::Hash;

use rustc_hash::FxHashMap;

pub struct Partition {
    block_of: Vec<u32>,
    blocks: u32,
}

impl Partition {
    /// All in one block.
    pub fn new(items: usize) -> Self {
        Self { block_of: vec![0; items], blocks: 1 }
    }

    /// Parts these items from the others, and from each other by their labels.
    pub fn split<L: Hash + Eq>(&mut self, labelled: impl IntoIterator<Item = (usize, L)>) {
        let mut new = FxHashMap::default();
        for (item, label) in labelled {
            self.block_of[item] = *new.entry((self.block_of[item], label)).or_insert_with(|| {
                self.blocks += 1;
                self.blocks - 1
            });
        }
    }

    /// Each item's block, and each block's first item. Blocks are numbered in the order of those.
    pub fn finish(mut self) -> (Vec<u32>, Vec<usize>) {
        let (mut numbers, mut firsts) = (vec![None; self.blocks as usize], Vec::new());
        for (item, block) in self.block_of.iter_mut().enumerate() {
            *block = *numbers[*block as usize].get_or_insert_with(|| {
                firsts.push(item);
                firsts.len() as u32 - 1
            });
        }
        (self.block_of, firsts)
    }
}
