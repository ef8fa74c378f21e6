"""Code for whole arrays: views, formulas, the sweeps that compute them, and the queue that tiles those."""
