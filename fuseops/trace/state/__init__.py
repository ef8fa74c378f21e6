"""State outside the function: what untraced code may do to it, and how a change is deferred or taken back."""
