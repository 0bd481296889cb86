"""The command line. Each command parses its options, calls the library and prints the result.

`--help` imports every module here, so they import the rest of flowvax lazily.
"""
