//! Gives usual paths that know different constants their own copies of the code that they share,
//! so that each copy can be folded. Any copy behaves as its original does, so this cannot be wrong.

use super::Known;
use super::fold::State;
use super::graph::Graph;
use super::prune::live_on_entry;

/// These bound the verifier's work.
const COPIES_OF_A_BLOCK: usize = 4;
const COPIED_INSTRUCTIONS: usize = 2500;

pub fn paths(graph: &mut Graph, known: Known) {
    let (is_usual, live) = (
        graph.usual_blocks(),
        live_on_entry(graph, &graph.in_order()),
    );
    let originals = graph.blocks.clone();
    let mut copies: Vec<Vec<(State, usize)>> = vec![Vec::new(); originals.len()];
    let mut budget = COPIED_INSTRUCTIONS;
    let mut pending = vec![(0, State::NOTHING)];
    while let Some((index, mut state)) = pending.pop() {
        graph.blocks[index]
            .body
            .iter()
            .for_each(|&instruction| state.step(instruction, graph, known));
        let end = state.resolve(graph.blocks[index].end).redirected(|next| {
            let (state, cost) = (state.only(live[next]), originals[next].body.len() + 1);
            if let Some((_, copy)) = copies[next].iter().find(|copy| copy.0 == state) {
                return *copy;
            }
            if !is_usual[next] || copies[next].len() == COPIES_OF_A_BLOCK || cost > budget {
                return next;
            }
            budget -= cost;
            let copy = graph.blocks.len();
            graph.blocks.push(originals[next].clone());
            copies[next].push((state.clone(), copy));
            pending.push((copy, state));
            copy
        });
        graph.blocks[index].end = end;
    }
}
