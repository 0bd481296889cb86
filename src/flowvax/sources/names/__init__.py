"""The names of destinations, from logs and packets, and their join to flows.

A parser gives `records.NameRecords`. An `index.NameIndex` stores them, and looks up flows.
"""
