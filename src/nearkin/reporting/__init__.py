"""The report: one HTML file with a map, nearest rows, clusters and what predicts a target.

Start at `nearkin.reporting.api`. The page's templates, styles and scripts are in `assets`.
"""
