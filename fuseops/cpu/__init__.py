"""The CPU targets: SIMD loop nests, `@vectorize` ufuncs, and the native runtime that launches kernels."""
