"""The patch core: match, gather, shrink or code, and put back. It runs on the CPU."""
