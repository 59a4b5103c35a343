//! The Node.js binding. It converts values between JavaScript and the core, and contains no agent logic.
//!
//! It retains no JavaScript values. A callback is a numeric id that JavaScript resolves, and all messages to JavaScript
//! are sent as JSON through one queue per environment.

pub mod bindings;
pub mod bridge;
