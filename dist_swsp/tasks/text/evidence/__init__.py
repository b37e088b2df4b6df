"""A text model's evidence: a linear classifier and the labels' own names, or the terms that a document shares."""
