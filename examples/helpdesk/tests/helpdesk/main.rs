//! The helpdesk's tests: its rules alone, the whole app, its routes, and forgetting a person.

mod app;
mod desk;
mod forgetting;
mod routes;
mod rules;
