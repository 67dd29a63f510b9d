"""The report: one HTML file with a map, nearest rows, clusters and what predicts a target.

Start at `nearkin.reporting.api`. It reads the table as `ReportData`, has the library's estimators
compute the `results`, and makes a `page` of them. `sample` holds the rows for the page's scripts,
and `sections` the values for its templates. Templates, styles and scripts are in `assets`.
"""
