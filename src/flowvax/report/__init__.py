"""Presentation of results.

The builders in `sections` convert each type of result to the `blocks` of one document model.
`terminal` and `html` render those blocks, and know nothing of the results.

To add a section of your own, build it from `blocks` and `charts`, and pass it to
`flowvax.write_report`.
"""
