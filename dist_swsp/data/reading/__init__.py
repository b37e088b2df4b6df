"""Reads every table that the program takes: training files, queries, labels, types and records to score.

`reader` joins the steps, each of which has its own module:

1. `location` finds a file and opens its bytes.
2. `formats` picks a format by the name's ending, which gives a `table.Table` of raw rows.
3. For `delimited` text, `dialect` first works out the delimiter and the quoting. `layouts` opens text that is no table.
4. `columns` chooses the column of each role, by the titles that `roles` lists. `edges` finds graphs of one relation.
5. `meaning` leaves out or questions rows that are marked as false, and `labels` reads lists of labels.
6. `cells` cleans and checks the chosen cells.
7. `summary` says what was understood.
"""
