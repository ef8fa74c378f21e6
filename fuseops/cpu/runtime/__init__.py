"""The native runtime that serves every program: the launcher, the thread pool and the memory pool."""
