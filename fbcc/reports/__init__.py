"""A report as HTML, Markdown and LaTeX. Searches, studies and inspections all fill the same `Document`."""
