//! Makes a hot jump table a many-way branch inside a region.
//!
//! Every path through an interpreter comes back to its table, and a copy of all the cases for each
//! would be quadratic. So a table gets one region, which starts at its head, and any other region
//! ends there.
//!
//! Nodes have at most two successors, so the cases hang from a chain of forks, which lifting joins
//! into one `Switch`. Each case has its own copy of the guest's sequence, in which the load is a
//! constant, so that the copy folds away. The original serves any index that has no case.

use std::sync::Arc;

use super::jump_tables::{JumpTable, may_be_head};
use super::{BENEFIT_OF_DOUBT, Discovery, Job, Node, NodeId, Role};
use crate::address::GuestAddr;
use crate::guest::branch::{Flow, INSTRUCTION_BYTES};
use crate::guest::decode::Word;

/// A path that has run less often than this is not searched for a table.
const LEAST_RUNS: u32 = 32;
/// The share of the runs that is taken to find no case.
const MISSING_SHARE: f32 = 0.001;

/// The table that a region starts with.
pub struct Switch {
    pub table: Arc<JumpTable>,
    /// For each of the table's cases, its first node and its share of the runs.
    pub ways: Vec<(NodeId, f32)>,
}

impl Discovery {
    pub(super) fn find_switch(&mut self, job: &Job) {
        let table = JumpTable::at(job, &mut self.trial, job.entry);
        self.switch = table.map(|table| Switch { table: table.into(), ways: Vec::new() });
    }

    /// The role of an instruction that is the region's own switch, or the head of another table.
    #[inline]
    pub(super) fn role_in_table(
        &mut self,
        job: &Job,
        (pc, word): (GuestAddr, Word),
        runs: u32,
    ) -> Option<Role> {
        let own = self.switch.as_ref().map(|switch| switch.table.sequence.addresses());
        if let Some(own) = own.filter(|own| own.contains(&pc)) {
            return (pc == own.start).then_some(Role::Switch);
        }
        let is_candidate = runs >= LEAST_RUNS && may_be_head(word) && pc != job.entry;
        (is_candidate && JumpTable::at(job, &mut self.trial, pc).is_some()).then_some(Role::Exit)
    }

    /// Gives a switch's node its forks, its cases and its way for other indices.
    pub(super) fn expand_switch(&mut self, job: &Job, id: NodeId) {
        let Some(table) = self.switch.as_ref().map(|switch| Arc::clone(&switch.table)) else {
            return;
        };
        let (node, sequence) = (*self.node(id), &table.sequence);
        let role = Role::Instruction(sequence.instructions[0], Flow::Next);
        let original = self.add_node(Node { role, starts_block: true, ..node });
        self.expand(job, original, 1);

        // The hottest case is expanded last, so that the walk follows it first.
        let mut ranking = Vec::from_iter(table.cases.iter().enumerate());
        ranking.sort_by_key(|(_, case)| case.runs);
        let mut ways = vec![(0, 0.0); ranking.len()];
        for &(number, case) in &ranking {
            ways[number] = (self.nodes.len() as NodeId, case.runs as f32 + BENEFIT_OF_DOUBT);
            for (position, &instruction) in sequence.instructions.iter().enumerate() {
                let role = if position == sequence.load_position {
                    Role::Loaded(instruction, case.loaded)
                } else if position + 1 == sequence.instructions.len() {
                    Role::Instruction(instruction, Flow::Jump(case.target))
                } else {
                    Role::Instruction(instruction, Flow::Next)
                };
                self.add_node(Node {
                    pc: sequence.address_of(position),
                    role,
                    successors: [self.nodes.len() as NodeId + 1, 0],
                    successor_count: 1,
                    starts_block: position == 0,
                    ..node
                });
            }
            self.expand(job, self.nodes.len() as NodeId - 1, case.runs);
        }

        // The chain ends in the hottest case, which puts that first in reverse postorder.
        let chain = ranking.iter().rev().map(|(number, _)| ways[*number]);
        let join = |(rest, rest_runs), (first, runs): (NodeId, f32)| {
            let mut fork = Node { starts_block: true, ..node };
            fork.make_branch(Role::Fork, [first, rest], runs / (runs + rest_runs));
            (self.add_node(fork), runs + rest_runs)
        };
        let (forks, all_runs) = chain.reduce(join).expect("a hot table has a case");
        self.nodes[id as usize].make_branch(Role::Switch, [forks, original], 1.0 - MISSING_SHARE);
        ways.iter_mut().for_each(|(_, runs)| *runs *= (1.0 - MISSING_SHARE) / all_runs);
        self.switch = Some(Switch { table, ways });
    }

    /// Changing the table, or the landing pad of a case, must invalidate the region.
    pub(super) fn depend_on_table(&mut self) {
        let Some(Switch { table, .. }) = &self.switch else { return };
        let end = (table.bytes.end + (INSTRUCTION_BYTES - 1)).align_down(INSTRUCTION_BYTES);
        self.origin.sources.push(table.bytes.start.align_down(INSTRUCTION_BYTES)..end);
        self.origin.sources.push(table.sequence.addresses());
        table.cases.iter().for_each(|case| self.origin.depend_on(case.target));
    }
}
