"""The functions that fill store entries, and the graphs of tasks that call them."""
