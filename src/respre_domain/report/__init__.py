"""Presentation of results: chain summaries, the plot and the HTML report."""
