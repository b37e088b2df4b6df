"""Writes the HTML page of `swsp report`, which describes one run or compares several."""
