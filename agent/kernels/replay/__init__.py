"""Runs plain torch code again and again without its Python, which is most of its cost at our sizes.

`record` notes what a call does, `loops` turns the small operations into loops that a backend runs back to
back, `watch` notices when the Python would have done something else, and `replay` joins the three.
A *run* here is a stretch of loops and kernel launches with no call to torch between them.
"""
