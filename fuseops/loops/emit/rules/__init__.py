"""The functions that a loop may call. A rule takes the site and the arguments, and emits the result."""
