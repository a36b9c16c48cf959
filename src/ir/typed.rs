//! The builder as lifters see it, with a Rust type for each class of operand.
//!
//! The table in `opcode.rs` generates an item in [`op`] for each row: a constant, or for a row with
//! parameters a function of them. Its type states the operands and the result, so an integer where
//! a vector belongs, a missing operand or a wrong parameter does not compile:
//!
//! ```text
//! let (a, b) = (ir.v(1), ir.v(2));
//! let least = ir.apply(op::VectorMin(Sign::Signed), ty, (a, b));
//! ir.set_v(0, least);
//! ```
//!
//! Operations with the same operands and result have the same type, whatever their parameters, so
//! a `match` can choose between them. All of these types are wrappers that cost nothing to run.

use std::marker::PhantomData;

pub use super::opcode::op;
use super::watch::Watch;
use super::{Builder, GuestReg, Mode, Modifier, Op, Opcode, Size, Type, Value, builder};
use crate::address::GuestAddr;

/// An operand whose class is known to the compiler.
pub trait Typed: Copy + Output + Into<Value> {}

macro_rules! classes {
    ($($(#[$doc:meta])* $class:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $class(Value);

        impl Typed for $class {}

        impl From<$class> for Value {
            fn from(operand: $class) -> Self {
                operand.0
            }
        }

        impl From<$class> for Any {
            fn from(operand: $class) -> Self {
                Self(operand.0)
            }
        }

        impl Output for $class {
            fn wrap(value: Value, _: Sealed) -> Self {
                Self(value)
            }
        }
    )*};
}

classes! {
    /// A 64-bit integer: an X register, a temporary or a constant.
    Int;
    /// A 128-bit vector, or a floating-point scalar in its low bits.
    Vector;
}

impl Int {
    pub const ZERO: Self = Self(Value::ZERO);
    pub const ONE: Self = Self(Value::ONE);
}

/// An operand of either class, for the operations that store one. Made by `.into()`.
#[derive(Clone, Copy, Debug)]
pub struct Any(Value);

impl From<Any> for Value {
    fn from(operand: Any) -> Self {
        operand.0
    }
}

/// The memory that a plain load or store names.
#[derive(Clone, Copy, Debug)]
pub enum Address {
    Offset(Int, i32),
    /// The modifier is a left shift or an extension of a word, by at most four bits.
    Indexed(Int, Int, Modifier),
}

impl From<Address> for builder::Address {
    fn from(address: Address) -> Self {
        match address {
            Address::Offset(base, offset) => Self::Offset(base.0, offset),
            Address::Indexed(base, index, modifier) => Self::Indexed(base.0, index.0, modifier),
        }
    }
}

/// The "result" of an operation that ends a block. [`TypedBuilder::apply`] does not take these.
pub enum Control {}

/// Only this module can make one, so no other can give a value a class that it does not have.
pub struct Sealed(());

/// What an operation in the middle of a block gives: an operand, or nothing.
pub trait Output {
    fn wrap(value: Value, sealed: Sealed) -> Self;
}

impl Output for () {
    fn wrap(_: Value, _: Sealed) {}
}

/// An opcode with its parameters, which takes the operands `A` and gives `R`.
pub struct Operation<A, R> {
    opcode: Opcode,
    detail: u32,
    signature: PhantomData<fn(A) -> R>,
}

pub type Unary<T> = Operation<T, T>;
pub type Binary<T> = Operation<(T, T), T>;

impl<A, R> Clone for Operation<A, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, R> Copy for Operation<A, R> {}

impl<A, R> PartialEq for Operation<A, R> {
    fn eq(&self, other: &Self) -> bool {
        (self.opcode, self.detail) == (other.opcode, other.detail)
    }
}

impl<A, R> Operation<A, R> {
    pub(super) const fn new(opcode: Opcode, detail: u32) -> Self {
        Self { opcode, detail, signature: PhantomData }
    }
}

impl<A: Values> Operation<A, Control> {
    /// The operation to hand to [`Builder::end_block`].
    pub fn on(self, ty: Type, operands: A) -> Op {
        Op::new(self.opcode, ty, operands.values(), self.detail)
    }
}

/// Up to three plain operands: none, one alone, or a tuple.
pub trait Values {
    fn values(self) -> [Value; 3];
}

impl Values for () {
    fn values(self) -> [Value; 3] {
        [Value::NONE; 3]
    }
}

impl<A: Into<Value>> Values for A {
    fn values(self) -> [Value; 3] {
        [self.into(), Value::NONE, Value::NONE]
    }
}

impl<A: Typed, B: Into<Value>> Values for (A, B) {
    fn values(self) -> [Value; 3] {
        [self.0.into(), self.1.into(), Value::NONE]
    }
}

impl<A: Typed, B: Typed, C: Typed> Values for (A, B, C) {
    fn values(self) -> [Value; 3] {
        [self.0.into(), self.1.into(), self.2.into()]
    }
}

/// The operands of any operation: [`Values`], or an [`Address`] and perhaps a value to store.
pub trait Operands {
    fn add_to(self, builder: &mut Builder, opcode: Opcode, ty: Type, detail: u32) -> Value;

    fn add_watched(self, builder: &mut Builder, watch: &mut Watch, op: Op) -> Value;
}

impl<A: Values> Operands for A {
    #[inline]
    fn add_to(self, builder: &mut Builder, opcode: Opcode, ty: Type, detail: u32) -> Value {
        builder.emit(opcode, ty, self.values(), detail)
    }

    fn add_watched(self, builder: &mut Builder, watch: &mut Watch, op: Op) -> Value {
        watch.other(builder, Op { args: self.values(), ..op })
    }
}

impl Operands for Address {
    #[inline]
    fn add_to(self, builder: &mut Builder, opcode: Opcode, ty: Type, _: u32) -> Value {
        builder.load(opcode, ty.width(), self.into())
    }

    fn add_watched(self, builder: &mut Builder, watch: &mut Watch, op: Op) -> Value {
        watch.plain(builder, (op.opcode, op.ty.width()), self.into(), Value::NONE)
    }
}

impl Operands for (Address, Any) {
    #[inline]
    fn add_to(self, builder: &mut Builder, _: Opcode, ty: Type, _: u32) -> Value {
        builder.store(ty.width(), self.0.into(), self.1.0);
        Value::NONE
    }

    fn add_watched(self, builder: &mut Builder, watch: &mut Watch, op: Op) -> Value {
        watch.plain(builder, (op.opcode, op.ty.width()), self.0.into(), self.1.0)
    }
}

/// Adds the operations of the current guest instruction to a [`Builder`].
pub struct TypedBuilder<'a> {
    builder: &'a mut Builder,
    /// Present under `--weak-memory`.
    pub watch: Option<Watch>,
}

impl Builder {
    pub fn typed(&mut self) -> TypedBuilder<'_> {
        TypedBuilder { builder: self, watch: None }
    }
}

impl TypedBuilder<'_> {
    /// Adds an operation, or what it folds to, and returns its result.
    #[inline]
    pub fn apply<A: Operands, R: Output>(
        &mut self,
        operation: Operation<A, R>,
        ty: Type,
        operands: A,
    ) -> R {
        let Operation { opcode, detail, .. } = operation;
        let value = match &mut self.watch {
            Some(watch) if Watch::concerns(opcode) => {
                operands.add_watched(self.builder, watch, Op::new(opcode, ty, [], detail))
            }
            _ => operands.add_to(self.builder, opcode, ty, detail),
        };
        R::wrap(value, Sealed(()))
    }

    pub fn untyped(&mut self) -> &mut Builder {
        self.builder
    }

    pub fn load<R: Output>(
        &mut self,
        operation: Operation<Address, R>,
        size: Size,
        address: Address,
    ) -> R {
        self.apply(operation, Type::scalar(size), address)
    }

    pub fn store(&mut self, size: Size, address: Address, value: impl Into<Any>) {
        self.apply(op::Store, Type::scalar(size), (address, value.into()));
    }

    pub fn mark_indivisible(&mut self) {
        self.builder.mark_indivisible();
    }

    /// Checks an address's alignment, and removes its tag, for an atomic or ordered access.
    pub fn aligned_address(&mut self, size: Size, address: Int, write: bool) -> Int {
        Int(self.builder.aligned_address(size, address.0, write))
    }

    pub fn mode(&self) -> Mode {
        self.builder.mode()
    }

    pub fn is_unobserved(&self) -> bool {
        self.builder.is_unobserved
    }

    pub fn int(&mut self, bits: u64) -> Int {
        Int(self.builder.int(bits))
    }

    /// An address that the guest forms from its pc, which moves when the image does.
    pub fn address(&mut self, address: GuestAddr) -> Int {
        Int(self.builder.address(address))
    }

    pub fn vector(&mut self, bits: u128) -> Vector {
        Vector(self.builder.vector(bits))
    }

    /// The value that an X register had before this instruction. Number 31 is sp.
    pub fn x(&mut self, number: u32) -> Int {
        Int(self.builder.read(GuestReg::x(number)))
    }

    /// The value that a V register had before this instruction. Numbers wrap at 32.
    pub fn v(&mut self, number: u32) -> Vector {
        Vector(self.builder.read(GuestReg::v(number)))
    }

    /// Sets all 64 bits of an X register when this instruction ends. Number 31 is sp.
    pub fn set_x(&mut self, number: u32, value: Int) {
        self.builder.write(GuestReg::x(number), value.0);
    }

    /// Sets all 128 bits of a V register when this instruction ends.
    pub fn set_v(&mut self, number: u32, value: Vector) {
        self.builder.write(GuestReg::v(number), value.0);
    }

    /// A temporary that keeps a value beyond this instruction's writes.
    pub fn copy<T: Typed>(&mut self, value: T) -> T {
        T::wrap(self.builder.copy(value.into()), Sealed(()))
    }

    /// The low 32 bits of an integer, or all of it, as `ty` says.
    pub fn truncated(&mut self, ty: Type, value: Int) -> Int {
        Int(self.builder.truncated(ty, value.0))
    }

    /// Fuses two instructions. If the block's last operation is `from`, and it wrote `value` to
    /// V register `number`, which this instruction overwrites, makes it `to` and returns true.
    pub fn amend_last<A>(
        &mut self,
        number: u32,
        value: Vector,
        from: Operation<A, Vector>,
        to: Operation<A, Vector>,
    ) -> bool {
        let last = self.builder.just_wrote(GuestReg::v(number)).filter(|last| {
            last.result == value.0 && (last.opcode, last.detail) == (from.opcode, from.detail)
        });
        last.map(|last| (last.opcode, last.detail) = (to.opcode, to.detail)).is_some()
    }
}
