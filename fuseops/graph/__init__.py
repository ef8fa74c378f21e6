"""The array graph: nodes, the layouts that views and results have, and the rewrites applied as it is built."""
