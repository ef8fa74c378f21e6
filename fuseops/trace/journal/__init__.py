"""The journal, through which a trace reads and changes what is outside the call, and its parts."""
