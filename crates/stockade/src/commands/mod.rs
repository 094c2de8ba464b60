//! One module for each command.

pub mod arena;
pub mod audit;
pub mod control;
pub mod demo;
pub mod doctor;
pub mod engage;
pub mod eval;
pub mod image;
pub mod key;
pub mod manual;
pub mod mcp;
pub mod policy;
pub mod ps;
pub mod review;
pub mod run;
pub mod scan;
pub mod secret;
pub mod serve;
pub mod setup;
pub mod snapshot;
pub mod worldview;
