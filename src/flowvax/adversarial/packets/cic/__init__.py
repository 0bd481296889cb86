"""The packet model of CICFlowMeter.

The original meter, which wrote CICIDS2017 and CSE-CIC-IDS2018, differs from the corrected one. It
counts the first packet twice in the overall length statistics, rounds `down_up_ratio` down, takes
the flag counts from the first packet alone, reports the totals as subflow values, and finds no bulk
transfers. The corrected meter divides the totals by the packet count for its subflow values.
"""
