"""Bags of features: the text task, which covers all that StarSpace embeds."""
