"""Reproductions of four papers.

Each paper has an experiment module, named after its first author, and a module of charts in
`figures`. The experiments use flowvax through its public names. `cicids`, `kdd`, `ugr16` and
`unsw` select each data set's files from those that `discovery` finds.
"""
