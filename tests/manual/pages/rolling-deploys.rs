mod first {
    use evenfold::Event;
    use serde::{Deserialize, Serialize};

    // block 1
}

mod second {
    use evenfold::Event;
    use serde::{Deserialize, Serialize};

    // block 2
}
