//! One module for each promise. They share a binary, because linking is slow.

mod abandoned_reads;
mod authorization;
mod backups;
mod bad_disks;
mod bookmarks;
mod console;
mod crashes;
mod deletion;
mod derived;
mod derives;
mod embedding;
mod entities;
mod evolution;
#[cfg(feature = "fjall")]
mod fjall;
mod folders;
mod formats;
mod gaps;
mod handlers;
mod imported_history;
mod keys;
#[cfg(any(feature = "postgres", feature = "nats"))]
mod loads;
#[cfg(feature = "nats")]
mod nats;
mod observability;
#[cfg(feature = "opentelemetry")]
mod opentelemetry;
mod personal;
#[cfg(feature = "postgres")]
mod postgres;
mod processors;
mod program;
mod propagation;
#[cfg(all(feature = "postgres", feature = "nats"))]
mod purged_space;
mod purges;
mod read_models;
mod releases;
mod ring;
mod sagas;
mod segments;
mod settled;
mod simulation;
#[cfg(feature = "sqlx")]
mod sqlx;
mod stores;
mod strain;
mod subscriptions;
mod text_forms;
#[cfg(any(feature = "postgres", feature = "nats"))]
mod three_nodes;
mod time_travel;
mod timers;
mod tool;
mod transactions;
mod values;
mod vault;
mod views;
mod web;
mod writes_show_at_once;
