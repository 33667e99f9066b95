//! One module for each promise. They share a binary, because linking is slow.

mod backups;
mod bad_disks;
mod bookmarks;
mod console;
mod crashes;
mod derives;
mod embedding;
mod entities;
mod evolution;
#[cfg(feature = "fjall")]
mod fjall;
mod folders;
mod formats;
mod handlers;
mod keys;
#[cfg(feature = "nats")]
mod nats;
mod observability;
#[cfg(feature = "postgres")]
mod postgres;
mod read_models;
mod ring;
mod sagas;
mod simulation;
mod stores;
mod strain;
mod subscriptions;
mod text_forms;
#[cfg(any(feature = "postgres", feature = "nats"))]
mod three_nodes;
mod time_travel;
mod timers;
mod tool;
mod views;
mod web;
mod writes_show_at_once;
