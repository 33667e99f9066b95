mod mounted {
    // block 1
}

mod guarded {
    // block 2
}
