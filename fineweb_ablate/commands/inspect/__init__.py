"""The inspect command: what rules remove, before any training.

command.py      chooses the recipes, and answers
inspection.py   computes what is missing, and gathers one recipe's figures as JSON
tally.py        counts what each rule removes; histogram.py bins a signal
forecast.py     forecasts each rule's gain, as it is set and at any threshold
examples.py     picks documents to read; diff.py shows what an edit did to one
copies.py       finds the copy that a deduplication kept
trace.py        follows one document through the rules
tables.py       the tables that terminal.py and page.py both show
"""
