//! What the tests and the programs that they run have in common.

pub mod bank;
pub mod damage;
pub mod disk;
pub mod faults;
pub mod http;
pub mod members;
#[cfg(feature = "nats")]
pub mod nats;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "servers")]
pub mod proxy;
pub mod relay;
pub mod reverse_proxy;
pub mod smallbank;
pub mod stores;
pub mod transfers;
pub mod wait;
