//! Passes a region's operations through the builder, so that its folding can be tested as a pass.

use crate::ir::*;

impl Region {
    /// Each operation is an instruction of its own.
    pub fn rebuilt(&self) -> Self {
        let (mut ir, mut graph) = (Builder::default(), Graph::default());
        graph.compute(self);
        ir.begin_region(self.entry, self.mode, true);
        for block in &self.blocks {
            let id = ir.new_block(block.pc, block.frequency);
            ir.region[id].first_share = block.first_share;
            ir.region[id].flags_dead_after = block.flags_dead_after;
            ir.region[id].dead_after = block.dead_after;
        }
        for &id in &self.order {
            ir.begin_block(id, graph.is_loop_header(id));
            let mut temps = vec![Value::NONE; self[id].temps.into()];
            for (op, offset) in self.ops_of(id).iter().zip((0..).step_by(4)) {
                ir.begin_instruction(self[id].pc + offset);
                let args = op.args.map(|arg| self.carried_over(&mut ir, &temps, arg));
                if op.has(Effects::CONTROL) {
                    ir.end_instruction();
                    ir.end_block(Op { args, ..*op }, self[id].successors());
                    break;
                }
                let result = add(&mut ir, Op { args, ..*op });
                match op.result.kind() {
                    // These values outlast their instruction, so they cannot stay in a register.
                    ValueKind::Temp(number) if result.as_guest().is_some() => {
                        temps[number] = ir.copy(result)
                    }
                    ValueKind::Temp(number) => temps[number] = result,
                    ValueKind::Guest(reg) if temps.contains(&result) => {
                        let own = ir.copy(result);
                        ir.write(reg, own);
                    }
                    ValueKind::Guest(reg) => ir.write(reg, result),
                    _ => {}
                }
                ir.end_instruction();
            }
        }
        ir.region
    }

    fn carried_over(&self, ir: &mut Builder, temps: &[Value], arg: Value) -> Value {
        match (self.constant(arg), arg.kind()) {
            (Some(Constant::Int(bits)), _) => ir.int(bits),
            (Some(Constant::Address(address)), _) => ir.address(address),
            (Some(Constant::Vector(bits)), _) => ir.vector(bits),
            (_, ValueKind::Guest(reg)) => ir.read(reg),
            (_, ValueKind::Temp(number)) => temps[number],
            _ => arg,
        }
    }
}

fn add(ir: &mut Builder, op: Op) -> Value {
    let [base, index, value] = op.args;
    let address = || match index {
        Value::NONE => builder::Address::Offset(base, op.detail()),
        _ => builder::Address::Indexed(base, index, op.modifier()),
    };
    match op.opcode {
        Opcode::Move => base,
        Opcode::Store => {
            ir.store(op.ty.width(), address(), value);
            Value::NONE
        }
        _ if op.has(Effects::ADDRESSED) => ir.load(op.opcode, op.ty.width(), address()),
        _ => ir.emit(op.opcode, op.ty, op.args, op.detail),
    }
}
