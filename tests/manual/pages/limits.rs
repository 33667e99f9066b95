fn checking(id: &str) {
    // block 1
}
