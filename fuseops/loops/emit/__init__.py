"""From instructions to LLVM IR, for the types that a loop's variables have."""
