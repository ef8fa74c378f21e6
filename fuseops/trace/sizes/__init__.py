"""Makes symbols of the sizes that change from one trace to the next, so that one replay serves them all."""
