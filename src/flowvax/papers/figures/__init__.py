"""The report blocks of each paper, built from the results and tables of its `Reproduction`.

Each paper's module has `build_headline_blocks`, `build_summary_tables` and `build_chart_sections`.
"""
