"""Show what a lab has stored: its runs analysed again, plots, and the HTML report."""
