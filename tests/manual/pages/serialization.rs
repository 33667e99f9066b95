use evenfold::Event;
use serde::{Deserialize, Serialize};

// block 1
