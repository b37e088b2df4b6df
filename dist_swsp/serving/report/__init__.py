"""`swsp report`: one page about some runs."""
