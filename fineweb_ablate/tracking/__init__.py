"""Dashboards in wandb. They are copies of what the store holds, made by a process of their own.

tracker     in the command: starts the publisher, and tells it which runs to send
messages    the two files through which they talk
publisher   that process: reads the runs' logs and scores, and decides what is still to be sent
service     wandb's client, and the receipts for what it has been sent
view        the saved view that compares the variants
"""
