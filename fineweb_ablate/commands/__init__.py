"""The commands. `registry` declares them, `dispatch` carries one out, and each has a module or a folder."""
