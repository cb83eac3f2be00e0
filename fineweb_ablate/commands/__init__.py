"""The commands. `registry` declares them, and each has a module or a folder."""
