// block 1
