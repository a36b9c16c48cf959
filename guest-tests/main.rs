//! Tests that run guests under the built dbt, one module per topic. `guest-tests/run` installs what
//! they need.

mod harness;

mod bad_input;
mod binfmt;
mod checking_modes;
mod command_line;
mod core_files;
mod cpu_models;
mod crash_reports;
mod engine;
mod floating_point;
mod fuzzing;
mod gdb;
mod hosts;
mod installing;
mod instructions;
mod limits;
mod linux;
mod looking_inside;
mod module_order;
mod newer_cpus;
mod packaging;
mod page_sizes;
mod promises;
mod qemu_options;
mod recipes;
mod roms;
mod simd;
mod store;
mod strace;
mod stress;
