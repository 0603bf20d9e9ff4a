//! Tests of a real daemon whose engine is a script that stands for an external scheduler.

#![allow(clippy::unwrap_used, reason = "a failed step fails its test")]

mod audit;
mod capabilities;
mod harness;
mod health;
mod http;
mod inventory;
mod owners;
mod reconciliation;
mod scripted_engine;
mod shadow;
