"""Turns work on proxies into graph nodes. The NumPy rules and the passes are written on this, with no builder."""
