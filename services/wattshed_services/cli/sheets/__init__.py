"""The steps of reading a spreadsheet: its rows, its headings, its numbers, and NetBox's forms."""
